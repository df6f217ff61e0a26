-- Every query that locks payments takes them in id order, or skips those that are locked.

-- name: lock
select snapshot::text from payments where payment_id = any(%(ids)s::uuid[]) order by payment_id for update

-- name: lock_for_evidence
select snapshot::text, array_to_json(history)::text as history
from payments where payment_id = any(%(ids)s::uuid[]) order by payment_id for update

-- name: histories
select payment_id::text, array_to_json(history)::text as history
from payments where payment_id = any(%(ids)s::uuid[]) order by payment_id for update

-- name: replace_histories
-- `histories` has a line for each payment: its id and its steps, separated by tabs.
update payments set history = parts[2:]::json[]
from (select string_to_array(string_to_table(%(histories)s, E'\n'), E'\t')) as given (parts)
where payment_id = parts[1]::uuid

-- name: store
-- If a new payment's id already has a row, another copy admitted it first. Nothing changes, and the caller
-- starts again. Both parameters have one line for each payment, with tabs between its steps. That is safe,
-- because compact JSON contains no raw tab or line feed.
insert into payments as stored (
    payment_id, merchant_id, wallet_id, batch_id, kind, currency, amount_minor, account, reference, refund_of,
    provider, provider_account, receipt_scope, created_at, version, status, reason, provider_reference, receipt, proven,
    claim_at, wake_at, snapshot, history
)
select "paymentId", "merchantId", "walletId", "batchId", kind, currency, "amountMinor",
       counterparty ->> 'account', reference, "refundOf", provider, coalesce("providerAccount", 'unrecorded'),
       "receiptScope", "createdAt", version, status, reason, "providerReference", receipt, proven,
       case when status = 'ready' then "dueAt" end,
       case when status = 'ready' then "expiresAt" else "dueAt" end,
       snapshot, string_to_array(steps, E'\t')::json[]
from (select string_to_table(%(snapshots)s, E'\n')::json, string_to_table(%(steps)s, E'\n')) as change (snapshot, steps),
     json_to_record(snapshot) as payment (
         "paymentId" uuid, "merchantId" text, "walletId" text, "batchId" uuid, kind text, currency text,
         "amountMinor" bigint, counterparty json, reference text, "refundOf" uuid, provider text,
         "providerAccount" text, "receiptScope" text,
         "createdAt" timestamptz, version int, status text, reason text, "providerReference" text, receipt text,
         proven boolean, "dueAt" timestamptz, "expiresAt" timestamptz
     )
on conflict (payment_id) do update set
    version = excluded.version, status = excluded.status, reason = excluded.reason,
    provider_reference = excluded.provider_reference, receipt = excluded.receipt, proven = excluded.proven,
    claim_at = excluded.claim_at, wake_at = excluded.wake_at,
    snapshot = excluded.snapshot, history = stored.history || excluded.history
where excluded.history[1] ->> 'event' <> 'requested'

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
