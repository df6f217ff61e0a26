-- Merchants' keys in the ingest schema, and operators' in the recovery schema.
create table if not exists keys (
    digest     text primary key,
    holder     text not null,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);

create or replace view live_keys as select digest, holder from keys where revoked_at is null;

do $$
begin
    execute format('grant select, insert, update (revoked_at) on keys to %I', 'payonce_' || current_schema());
    execute format('grant select on live_keys to %I', 'payonce_' || current_schema());
end $$;
