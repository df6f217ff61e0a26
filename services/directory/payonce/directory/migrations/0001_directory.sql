-- The directory has no process and no role of its own. The processor and recovery run its publisher.

-- The publisher needs these tables and require_format() in every schema that it serves.
create table if not exists cluster (
    only_row   boolean primary key default true check (only_row),
    cluster_id text not null,
    prefix     text not null
);
create table if not exists topics (
    topic    text primary key,
    topic_id text not null
);
create table if not exists offsets (
    topic       text   not null,
    partition   int    not null,
    next_offset bigint not null,
    primary key (topic, partition)
);
create table if not exists outbox (
    id     bigint generated always as identity primary key,
    events text compression lz4 not null
);
create or replace view positions as select topic, partition, next_offset from offsets;
create or replace view unpublished as select id from outbox;

-- No release before format 2 uses this schema, so there is no older session to refuse yet.
create or replace function require_format() returns boolean language sql stable return true;

-- The winning record for each fact. payonce/schemas/directory.py describes the records.
create table if not exists records (
    type       text collate "C" not null,
    id         text collate "C" not null check (id !~ '[\t\n]'), -- these characters separate an outbox row's parts
    at         timestamptz not null,
    adopted_at timestamptz,
    rank       numeric not null, -- the record with the higher rank wins
    record     jsonb compression lz4 not null,
    primary key (type, id)
);
create index if not exists audit_by_age on records (at, id) where type = 'audit.entry';
create index if not exists audit_by_operator on records ((record ->> 'operator'), at, id) where type = 'audit.entry';

-- Pauses and suspensions that were made before the catch-up. See repeat_early_stops().
create table if not exists early_stops (
    type   text collate "C" not null,
    id     text collate "C" not null,
    record jsonb not null,
    primary key (type, id)
);

-- The value changes when Postgres restarts, and when the database is restored into a running server.
create or replace function database_start() returns text language sql stable
return concat_ws('/', extract(epoch from pg_postmaster_start_time()), to_regclass('directory.records')::oid,
                 (select oid from pg_database where datname = current_database()));

-- The start of the database after which the directory last caught up. A service shows this with a lock, but
-- then keys would stop working whenever no publisher was running.
create table if not exists caught_up (
    only_row       boolean primary key default true check (only_row),
    database_start text
);
insert into caught_up default values on conflict do nothing;

create or replace function is_current() returns boolean language sql stable
return exists (select from caught_up where database_start = database_start());

create or replace function require_current() returns boolean language plpgsql stable as $$
begin
    if not directory.is_current() then
        raise exception 'the directory has not caught up since Postgres started; it needs Kafka, and the processor or recovery'
            using errcode = 'object_not_in_prerequisite_state';
    end if;
    return true;
end $$;

-- Stores each record that beats the stored one, and returns those. The order of the calls does not matter.
create or replace function keep_winners(given jsonb) returns setof records
language sql security definer set search_path = directory, pg_temp as $$
    insert into records as stored (type, id, at, adopted_at, rank, record)
    select distinct on (type, id) type, id, at, "adoptedAt",
           coalesce(-extract(epoch from "adoptedAt"), extract(epoch from at)) as rank, record
    from jsonb_array_elements(given) as record,
         jsonb_to_record(record) as fields (type text, id text, at timestamptz, "adoptedAt" timestamptz)
    order by type, id, rank desc, record desc
    on conflict (type, id) do update
    set at = excluded.at, adopted_at = excluded.adopted_at, rank = excluded.rank, record = excluded.record
    where (excluded.rank, excluded.record) > (stored.rank, stored.record)
    returning *
$$;

-- Stores new records and queues them for Kafka.
create or replace function store_and_queue(given jsonb) returns void
language sql set search_path = directory, pg_temp as $$
    insert into outbox (events)
    select string_agg(concat_ws(E'\t', 'directory', id, record), E'\n')
    from (select id, record, row_number() over () / 500 as part from keep_winners(given)) as kept
    group by part order by part;
    select pg_notify('directory', '');
$$;

-- The time to put on a new record. It is later than the record that the new one must beat, even if the clock
-- has been set back.
create or replace function time_after(type text, id text) returns timestamptz
language sql security definer set search_path = directory, pg_temp as $$
    select greatest(clock_timestamp(), (select at + interval '1 microsecond' from records
                                        where (records.type, records.id) = (time_after.type, time_after.id)))
$$;

-- A restored server's clock may be behind the old server's. Then an older resume on the topic would beat a pause
-- that was made after the restore. Such a pause, or suspension, is made again with a later time.
create or replace function repeat_early_stops() returns void
language sql security definer set search_path = directory, pg_temp as $$
    select store_and_queue(jsonb_agg(early.record || jsonb_build_object('at', time_after(type, id))))
    from early_stops as early join records using (type, id) where early.record <> records.record;
    delete from early_stops;
$$;

create or replace view holders as
select split_part(type, '.', 1) as role, id as name from records
where type in ('merchant.added', 'operator.added');

-- This view answers before the catch-up too, so that a new suspension takes effect at once.
create or replace view suspended_merchants as
select id as merchant_id from records
where type = 'merchant.status_set' and record ->> 'status' = 'suspended';

create or replace view revocations as
select split_part(type, '.', 1) as role, record ->> 'holder' as holder, record ->> 'keyId' as key_id, at from records
where type in ('merchant.keys_revoked', 'operator.keys_revoked');

create or replace function revokes(revocation revocations, digest text, created_at timestamptz) returns boolean
language sql immutable
return coalesce(starts_with(digest, revocation.key_id), created_at <= revocation.at);

-- Before the catch-up, this view may lack a revocation. Admit a caller only by live_keys.
create or replace view keys as
select issued.role, issued.holder, digest, created_at, min(revocations.at) as revoked_at
from (select split_part(type, '.', 1) as role, record ->> 'holder' as holder, id as digest, at as created_at
      from records where type in ('merchant.key_issued', 'operator.key_issued')) as issued
left join revocations on (revocations.role, revocations.holder) = (issued.role, issued.holder)
                     and revokes(revocations, digest, created_at)
group by issued.role, issued.holder, digest, created_at;

create or replace view live_keys as
select role, holder, digest, created_at from keys where revoked_at is null and require_current();

create or replace view pauses as
select id as connector, record ->> 'pausedBy' as paused_by, record ->> 'restoreHoldBy' as restore_hold_by, at
from records where type = 'connector.pause_set';

create or replace view refused_passwords as
select id as connector, jsonb_array_elements_text(record -> 'digests') as digest
from records where type = 'connector.passwords_refused';

create or replace view first_seen as
select id, record ->> 'value' as value from records where type = 'connector.first_seen';

-- The only part of an endpoint's URL that may go on the topic in clear. The rest may hold a token.
create or replace function scheme_and_host(url text) returns text language sql immutable
return substring(url from '^https?://(?:\[[^]]+\]|[^:/?#]+)');

create or replace view endpoints as
select id::uuid as endpoint_id, record ->> 'merchantId' as merchant_id,
       record ->> 'schemeAndHost' as scheme_and_host, at as created_at,
       exists (select from records where type = 'endpoint.removed' and id = added.id)
       or exists (select from records where type = 'adoption.finished' and adopted_at < added.adopted_at) as removed
from records as added where type = 'endpoint.added';

create or replace view endpoint_secrets as
select (record ->> 'endpointId')::uuid as endpoint_id, record ->> 'encryptionKeyId' as encryption_key_id,
       record ->> 'ciphertext' as ciphertext
from records where type = 'endpoint.secrets_stored';

create or replace view audit as
select id as entry_id, at, record ->> 'operator' as operator, record ->> 'action' as action,
       record -> 'subjects' as subjects, record ->> 'detail' as detail
from records where type = 'audit.entry';

-- Makes the table that the webhooks process works from agree with the directory. An endpoint comes back
-- without its URL and signing secret, and that process decrypts them.
create or replace function restore_endpoints() returns void
language plpgsql security definer set search_path = directory, pg_temp as $$
begin
    if exists (select from endpoints) then
        -- Without the lock, this could put back an endpoint that is being removed.
        lock table ingest.webhook_endpoints in share row exclusive mode;
        delete from ingest.webhook_endpoints where endpoint_id in (select endpoint_id from endpoints where removed);
        insert into ingest.webhook_endpoints (endpoint_id, merchant_id, created_at)
        select endpoint_id, merchant_id, created_at from endpoints where not removed on conflict do nothing;
    end if;
end $$;

-- A merchant that has a wallet exists too. The ledger's catch-up can bring back a wallet that an earlier release
-- opened after the backup, and the directory never had a record of that wallet's merchant.
create or replace view merchants as
select name as merchant_id from holders where role = 'merchant' union select merchant_id from ledger.wallets;

revoke execute on function keep_winners, store_and_queue, repeat_early_stops, restore_endpoints from public;
grant usage on schema directory to payonce_ingest, payonce_processor, payonce_recovery, payonce_ledger;
grant select on caught_up, unpublished, suspended_merchants
    to payonce_ingest, payonce_processor, payonce_recovery, payonce_ledger;
grant select on holders, merchants, keys, live_keys, revocations to payonce_ingest, payonce_recovery, payonce_ledger;
grant select on endpoints, endpoint_secrets to payonce_ingest;
grant select on audit to payonce_recovery;

-- The publisher's rights.
grant select on positions, pauses, refused_passwords to payonce_processor, payonce_recovery;
grant select on first_seen to payonce_processor, payonce_recovery;
grant select, insert on cluster to payonce_processor, payonce_recovery;
grant select, insert, update on topics, offsets to payonce_processor, payonce_recovery;
grant select, delete on outbox to payonce_processor, payonce_recovery;
grant update on caught_up to payonce_processor, payonce_recovery;
grant execute on function keep_winners, repeat_early_stops, restore_endpoints to payonce_processor, payonce_recovery;

-- This is in the same transaction as the tables above, so that nothing can use the directory before it is filled.
-- Copies into the directory what an earlier release kept in the services' own tables.
--
-- The database may be a restored backup, and the topic may already hold newer records. So every record here has
-- `adoptedAt`, which ranks it below them, and an id that comes out the same each time.
do $$
declare
    adopted constant jsonb := jsonb_build_object('schemaVersion', 1, 'at', now(), 'adoptedAt', now());
    source record;
    found_records jsonb;
begin
    if exists (select from records) then
        return;
    end if;
    -- Each query gives the fields of its records. A table is missing if only some services have been migrated.
    for source in
        with key_tables (role, name) as (values ('merchant', 'ingest.keys'), ('operator', 'recovery.keys'))
        select name, format($q$select distinct '%s.added' as type, holder as id from %s$q$, role, name) as query
        from key_tables
        union all
        select name, format($q$select '%s.key_issued' as type, digest as id, holder, created_at as at
                               from %s$q$, role, name)
        from key_tables
        union all
        select name, format($q$select '%s.keys_revoked' as type, holder || '/' || left(digest, 12) as id, holder,
                                      left(digest, 12) as "keyId", revoked_at as at
                               from %s where revoked_at is not null$q$, role, name)
        from key_tables
        union all
        select name, format($q$select distinct 'merchant.added' as type, merchant_id as id from %s$q$, name)
        from unnest(array['ledger.wallets', 'processor.payments', 'ingest.webhook_endpoints']) as name
        union all
        -- A connector that is not paused gets a record too, so that an older backup's pause does not return.
        select 'providers.gates', $q$select 'connector.pause_set' as type, provider as id,
                                            state ->> 'heldBy' as "pausedBy" from providers.gates$q$
        union all
        -- SQL cannot encrypt the URLs and signing secrets. The webhooks process adds them when it starts.
        select 'ingest.webhook_endpoints', $q$select 'endpoint.added' as type, endpoint_id as id,
                                                     scheme_and_host(url) as "schemeAndHost",
                                                     merchant_id as "merchantId", created_at as at
                                              from ingest.webhook_endpoints$q$
        union all
        -- The old table has a row for each subject of an action.
        select 'recovery.audit', $q$
            select 'audit.entry' as type, at, operator, action, detail, array_agg(subject order by id) as subjects,
                   encode(substr(sha256(convert_to(concat_ws(' ', min(id), extract(epoch from at)), 'UTF8')), 1, 16),
                          'hex')::uuid as id
            from (select *, (row_number() over (partition by at, operator, action, detail order by id) - 1) / 5000
                         as part from recovery.audit) as numbered
            group by at, operator, action, detail, part$q$
    loop
        if to_regclass(source.name) is not null then
            for found_records in execute format(
                'select jsonb_agg($1 || jsonb_strip_nulls(fields))
                 from (select to_jsonb(one) as fields, row_number() over () / 500 as part from (%s) as one) as numbered
                 group by part', source.query) using adopted
            loop
                perform store_and_queue(found_records);
            end loop;
        end if;
    end loop;
    if exists (select from records) then
        perform store_and_queue(jsonb_build_array(adopted || '{"type": "adoption.finished", "id": "format-1"}'));
    end if;
end $$;
