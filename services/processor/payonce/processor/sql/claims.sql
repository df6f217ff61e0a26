-- name: conditions
select exists (select from providers.unsent_holds where provider = %(connector)s) as held,
       not exists (select from checked_starts
                   where provider in (%(connector)s, '') and database_start = database_start()) as restarted

-- name: waiting_merchants
-- Jumps through the index from one merchant to the next, and stops at each one's first payment that may go.
-- A suspended merchant's payments wait.
with recursive queued (merchant_id) as (
    select %(after)s::text
    union all
    select (select merchant_id from payments
            where provider = %(connector)s and claim_at is not null and merchant_id > queued.merchant_id
            order by merchant_id limit 1)
    from queued where merchant_id is not null
)
select merchant_id from queued
where merchant_id > %(after)s and merchant_id not in (select merchant_id from directory.suspended_merchants) and (
    select true from payments
    where provider = %(connector)s and payments.merchant_id = queued.merchant_id and claim_at <= %(now)s
      and priority(kind, batch_id) between %(first_priority)s and %(last_priority)s
      and kind = any(%(kinds)s) and provider_account = any(%(accounts)s)
    order by priority(kind, batch_id), claim_at limit 1
)
limit %(limit)s

-- name: lock
-- The sweep of a cancelled batch may not have reached these payments yet.
select snapshot::text,
       (select true from cancels
        where (target_id, target, cancels.merchant_id) = (batch_id, 'batch', share.merchant_id)) as cancelled
from unnest(%(merchants)s::text[], %(shares)s::int[]) as share (merchant_id, size), lateral (
    select snapshot, batch_id from payments
    where provider = %(connector)s and merchant_id = share.merchant_id and claim_at <= %(now)s
      and priority(kind, batch_id) between %(first_priority)s and %(last_priority)s
      and kind = any(%(kinds)s) and provider_account = any(%(accounts)s)
    order by priority(kind, batch_id), claim_at limit share.size
    for update skip locked
) as next

-- name: any_stopped
select exists (select from directory.suspended_merchants where merchant_id = any(%(merchants)s))
       or exists (select from cancels where target = 'batch' and target_id = any(%(batches)s::uuid[]))
