-- Every query that locks payments takes them in id order, or skips those that are locked.
--
-- The busiest queries look each id up by itself. Given a whole list of ids, Postgres 18 often reads all of
-- `payments_by_age` instead of using the primary key.

-- name: lock
select snapshot::text
from (select unnest(%(ids)s::uuid[]) order by 1) as wanted (id),
     lateral (select snapshot from payments where payment_id = id for update) as locked

-- name: lock_for_evidence
select snapshot::text, array_to_json(history)::text as history
from (select unnest(%(ids)s::uuid[]) order by 1) as wanted (id),
     lateral (select snapshot, history from payments where payment_id = id for update) as locked

-- name: histories
select id::text as payment_id, array_to_json(history)::text as history
from (select unnest(%(ids)s::uuid[]) order by 1) as wanted (id),
     lateral (select history from payments where payment_id = id for update) as locked

-- name: replace_histories
-- `histories` has a line for each payment: its id and its steps, separated by tabs.
update payments set history = parts[2:]::json[]
from (select string_to_array(string_to_table(%(histories)s, E'\n'), E'\t')) as given (parts)
where payment_id = parts[1]::uuid

-- name: add
-- Both this query and the next take a line for each payment, with tabs between its fields. `_row` in store.py
-- lists them. If an id already has a row, another copy admitted it first, and the caller starts again.
insert into payments (
    payment_id, version, status, reason, provider_reference, receipt, proven, claim_at, wake_at, snapshot, history,
    merchant_id, wallet_id, batch_id, kind, currency, amount_minor, account, reference, refund_of,
    provider, provider_account, receipt_scope, created_at
)
select field[1]::uuid, field[2]::int, field[3], field[4], field[5], field[6], field[7]::boolean,
       field[8]::timestamptz, field[9]::timestamptz, snapshot, field[11:]::json[],
       "merchantId", "walletId", "batchId", kind, currency, "amountMinor", counterparty ->> 'account', reference,
       "refundOf", provider, coalesce("providerAccount", 'unrecorded'), "receiptScope", "createdAt"
from string_to_table(%(rows)s, E'\n') as line, string_to_array(line, E'\t', '') as field,
     cast(field[10] as json) as snapshot,
     json_to_record(snapshot) as terms (
         "merchantId" text, "walletId" text, "batchId" uuid, kind text, currency text, "amountMinor" bigint,
         counterparty json, reference text, "refundOf" uuid, provider text, "providerAccount" text,
         "receiptScope" text, "createdAt" timestamptz
     )
on conflict (payment_id) do nothing

-- name: update
-- With a plain `=`, the planner could choose a hash join, which reads the whole table.
update payments set
    version = field[2]::int, status = field[3], reason = field[4], provider_reference = field[5], receipt = field[6],
    proven = field[7]::boolean, claim_at = field[8]::timestamptz, wake_at = field[9]::timestamptz,
    snapshot = field[10]::json, history = history || field[11:]::json[]
from (select string_to_array(string_to_table(%(rows)s, E'\n'), E'\t', '')) as given (field)
where payment_id = any(array[field[1]::uuid])

-- name: lock_receipts
-- A unique index stops two proven payments from sharing a receipt. It does not cover a receipt that an
-- operator typed, so such a receipt takes this lock alone.
select case when %(alone)s then pg_advisory_xact_lock(hashtext('receipts'), 0)
            else pg_advisory_xact_lock_shared(hashtext('receipts'), 0) end

-- name: receipts_held
select coalesce(receipt_scope, provider) as scope, kind = 'collection' as incoming, receipt, payment_id::text
from payments
where receipt = any(array(select jsonb_array_elements_text(%(receipts)s::jsonb)))

-- name: quiet_by_reference
-- It includes payments that an operator decided, because the provider may still pay or reject them.
select snapshot::text from payments
where (status in ('pending', 'unknown', 'escalated') or reason = 'decided_by_operator')
  and provider_reference = any(%(references)s)

-- name: overdue
select exists (select from payments where wake_at <= %(now)s) as timers,
       exists (select from payments where wake_at <= %(now)s and status = 'submitting') as leases,
       exists (select from cancels where sweep_from is not null) as cancels,
       exists (select from providers.unsent_holds) as holds

-- name: lock_to_wake
select snapshot::text from payments
where wake_at <= %(now)s and (status <> 'submitting' or wake_at <= %(replies_read_to)s)
order by wake_at limit %(limit)s
for update skip locked

-- name: unresolved
select status, provider as connector, provider_account as account, count(*),
       extract(epoch from now() - min(created_at))::float as oldest_seconds
from payments where status not in ('succeeded', 'failed', 'cancelled') group by 1, 2, 3
