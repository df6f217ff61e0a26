-- The column `provider` holds the connector's name. Each new column is a copy from the snapshot.
alter table payments
    add column if not exists provider_account text not null default 'unrecorded',
    add column if not exists receipt_scope text; -- null if it is the connector's name

-- A merchant's collections go first, then its single payouts and refunds, and then its batches.
create or replace function priority(kind text, batch_id uuid) returns int language sql immutable
return case when kind = 'collection' then 0 when batch_id is null then 1 else 2 end;

-- Both indexes keep their names, so that running the first migration again does not build the old ones.
do $$
begin
    if pg_get_indexdef('payments_to_claim'::regclass) not like '%merchant_id%' then
        drop index payments_to_claim, payments_by_receipt;
    end if;
end $$;

create index if not exists payments_to_claim on payments (provider, merchant_id, priority(kind, batch_id), claim_at)
    where claim_at is not null;

-- A receipt is booked once in its scope, and once in each direction. The index leaves out a receipt that only
-- an operator gave: it can pass to another payment, and a catch-up may meet the two in either order.
create unique index if not exists payments_by_receipt
    on payments (receipt, coalesce(receipt_scope, provider), (kind = 'collection'),
                 (case when not proven then payment_id end)) nulls not distinct
    where receipt is not null;

-- What other services need of a payment's changing state, without reading its snapshot or its history.
-- Postgres works out only the columns that a query selects.
create or replace view payment_facts as
select payment_id, merchant_id, wallet_id, batch_id, kind, currency, amount_minor, account, reference, refund_of,
       provider as connector, provider_account, coalesce(receipt_scope, provider) as receipt_scope,
       created_at, version, status, reason, provider_reference, receipt, proven,
       (snapshot #>> '{step,at}')::timestamptz as updated_at,
       json_array_length(snapshot -> 'openAttempts') > 0 as has_open_attempts
from payments where require_open();

-- A payment's history, with a row for each step.
create or replace view payment_steps as
select payment_id, position, (step ->> 'version')::int as version, (step ->> 'at')::timestamptz as at,
       step ->> 'event' as event, step ->> 'status' as status, step ->> 'evidenceId' as evidence_id
from payments, unnest(history) with ordinality as steps (step, position) where require_open();

grant select on payment_facts, payment_steps to payonce_ingest, payonce_recovery, payonce_ledger;
