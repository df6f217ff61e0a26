-- `snapshot` is the latest record on payment-status. The columns before it are copies, for indexes.
create table if not exists payments (
    payment_id   uuid primary key,
    merchant_id  text not null,
    wallet_id    text not null,
    batch_id     uuid,
    kind         text not null,
    currency     text not null,
    amount_minor bigint not null check (amount_minor > 0),
    account      text not null,
    reference    text,
    refund_of    uuid,
    provider     text not null,
    created_at   timestamptz not null,

    version            int  not null,
    status             text not null,
    reason             text,
    provider_reference text,
    receipt            text,
    proven             boolean not null,
    claim_at           timestamptz, -- when a ready payment may be claimed
    wake_at            timestamptz, -- when its timer fires

    -- Not jsonb: both are written and read whole, and converting them would be a third of each write.
    snapshot json   not null,
    history  json[] not null
) with (toast_tuple_target = 4080, autovacuum_vacuum_scale_factor = 0.05);

-- No query filters on these, and sampling them would be most of the cost of each analyze.
alter table payments alter snapshot set statistics 0, alter history set statistics 0;

create index if not exists payments_to_claim on payments (provider, (kind <> 'collection'), claim_at)
    where claim_at is not null;
create index if not exists payments_to_wake on payments (wake_at) where wake_at is not null;
create index if not exists payments_unresolved on payments (status, created_at)
    where status not in ('succeeded', 'failed', 'cancelled');
create index if not exists payments_by_provider_reference on payments (provider_reference)
    where provider_reference is not null;
-- A receipt is credited once, whichever way it arrives. One that an operator gave is left to the rules: it can
-- pass to another payment, and a catch-up may meet the two in either order.
create unique index if not exists payments_by_receipt
    on payments (receipt, provider, (case when not proven then payment_id end)) nulls not distinct
    where receipt is not null;
create index if not exists payments_by_age on payments (merchant_id, created_at, payment_id);
create index if not exists payments_unpaid on payments (merchant_id, created_at, payment_id)
    where status in ('failed', 'cancelled');
create index if not exists payments_by_batch on payments (batch_id, payment_id) where batch_id is not null;
create index if not exists payments_by_reference on payments (reference) where reference is not null;
create index if not exists payments_by_original on payments (refund_of) where refund_of is not null;
create index if not exists payments_by_account on payments (account);

-- These two are not in the changelog: after a restore, rereading payment-requested fills them again.
create table if not exists cancels (
    merchant_id text not null,
    target      text not null check (target in ('payment', 'batch')),
    target_id   uuid not null,
    sweep_from  uuid, -- a batch is cancelled a page at a time; null once that is done
    primary key (target_id, target, merchant_id)
);
create index if not exists cancels_to_sweep on cancels (target_id) where sweep_from is not null;

create table if not exists conflicts (
    payment_id  uuid not null,
    merchant_id text not null, -- the sender of the refused request
    fingerprint text not null,
    batch_id    uuid,
    fields      text[] not null, -- what differs; empty if the id is another merchant's
    at          timestamptz not null,
    primary key (payment_id, merchant_id, fingerprint)
);
create index if not exists conflicts_by_batch on conflicts (batch_id) where batch_id is not null;

-- What the other services may read.
create or replace view payment_view as
select payment_id, merchant_id, wallet_id, batch_id, kind, currency, amount_minor, account, reference, refund_of,
       provider, created_at, version, status, provider_reference, receipt, proven, snapshot,
       array_to_json(history) as history
from payments where require_open();

create or replace view conflict_view as
select payment_id, merchant_id, batch_id, fields, at from conflicts where require_open();

grant select, insert, update on payments, cancels to payonce_processor;
grant select, insert on conflicts to payonce_processor;
grant select on payment_view, conflict_view to payonce_ingest, payonce_recovery;
