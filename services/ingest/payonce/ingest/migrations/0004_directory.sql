-- Keys are in the directory now. An earlier release's command must fail, and not seem to revoke a key.
revoke insert, update on keys from payonce_ingest;

-- If an endpoint came back from the directory, its URL and secret are null until they have been decrypted.
alter table webhook_endpoints alter url drop not null, alter secret drop not null;

-- Encrypts the URLs and secrets on the directory's topic, unless PAYONCE_WEBHOOKS__ENCRYPTION_KEY is set.
create table if not exists webhook_encryption_key (
    only_row boolean primary key default true check (only_row),
    key      text not null
);
insert into webhook_encryption_key (key) values (gen_random_uuid()::text || gen_random_uuid()) on conflict do nothing;

grant select on webhook_encryption_key to payonce_ingest;
