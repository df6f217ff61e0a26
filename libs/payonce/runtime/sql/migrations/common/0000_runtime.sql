-- What the runtime keeps in each service's schema.

-- The Kafka that this schema's offsets belong to.
create table if not exists deployment (
    only_row   boolean primary key default true check (only_row),
    cluster_id text not null,
    prefix     text not null
);

-- Where each consumer stands, and how much of the service's own changelog this database reflects.
create table if not exists offsets (
    topic       text   not null,
    partition   int    not null,
    next_offset bigint not null,
    primary key (topic, partition)
) with (fillfactor = 20);

create or replace view positions as select topic, partition, next_offset from offsets;

-- One row holds all the events of one transaction, so none can be published without the rest.
create table if not exists outbox (
    id     bigint generated always as identity primary key,
    events text compression lz4 not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

alter table outbox alter events set statistics 0;

create or replace view unpublished as select id from outbox;

create table if not exists idempotency (
    caller       text not null,
    key          text not null,
    fingerprint  text not null,
    leased_until timestamptz not null,
    status       int,
    body         text,
    primary key (caller, key)
);

-- The publisher holds lock 2 only once it has caught up. Locks do not survive a restore or a
-- failover, so a rewound database refuses work until it knows all that Kafka knows.
create or replace function require_open() returns boolean
language plpgsql stable set search_path from current as $$
begin
    if pg_try_advisory_xact_lock_shared(hashtext(current_schema()), 2) then
        raise exception 'the % service is not running, or is catching up', current_schema()
            using errcode = 'object_not_in_prerequisite_state';
    end if;
    return true;
end $$;

do $$
begin
    execute format('grant usage on schema %I to payonce_ingest, payonce_processor, payonce_recovery, payonce_ledger',
                   current_schema());
    execute format('grant select, insert on deployment to %I', 'payonce_' || current_schema());
    execute format('grant select, insert, update on offsets, idempotency to %I', 'payonce_' || current_schema());
    execute format('grant select, insert, delete on outbox to %I', 'payonce_' || current_schema());
end $$;
grant select on unpublished to payonce_ingest, payonce_processor, payonce_recovery, payonce_ledger;
grant select on positions to payonce_recovery;
