-- Keys are in the directory now. An earlier release's command must fail, and not seem to revoke a key.
revoke insert, update on keys from payonce_ingest;

-- The secret of an endpoint that came back from the directory is null until it has been decrypted.
alter table webhook_endpoints alter secret drop not null;

-- Encrypts the secrets that go on the directory's topic, unless PAYONCE_WEBHOOKS__ENCRYPTION_KEY is set.
create table if not exists webhook_encryption_key (
    only_row boolean primary key default true check (only_row),
    key      text not null
);
insert into webhook_encryption_key (key) values (gen_random_uuid()::text || gen_random_uuid()) on conflict do nothing;

grant select on webhook_encryption_key to payonce_ingest;
