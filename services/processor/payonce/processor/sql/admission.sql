-- name: lock_merchants
-- Only one transaction at a time admits a merchant's requests and cancels, whichever partitions they came
-- from. This ensures that an order has only one collection, that a collection has only one refund, and that a
-- request always sees a cancel that was admitted before it.
select pg_advisory_xact_lock(hashtext('admission'), lock)
from (select distinct hashtext(merchant) as lock from unnest(%(merchants)s::text[]) as merchant order by 1) as sorted

-- name: cancels
select merchant_id, target, target_id::text from cancels where target_id = any(%(ids)s::uuid[])

-- name: rights_taken
select merchant_id, kind, reference as subject from payments
where reference = any(%(references)s) and kind = 'collection' and status not in ('failed', 'cancelled')
union all
select merchant_id, kind, refund_of::text from payments
where refund_of = any(%(originals)s::uuid[]) and status not in ('failed', 'cancelled')

-- name: remember_cancels
insert into cancels (merchant_id, target, target_id, sweep_from)
select item ->> 0, item ->> 1, (item ->> 2)::uuid,
       case when item ->> 1 = 'batch' then '00000000-0000-0000-0000-000000000000'::uuid end
from jsonb_array_elements(%(cancels)s::jsonb) as item
on conflict do nothing

-- name: remember_conflicts
insert into conflicts (payment_id, merchant_id, fingerprint, batch_id, fields, at)
select payment_id, merchant_id, md5(request), batch_id, fields, at
from jsonb_to_recordset(%(conflicts)s::jsonb)
    as conflict (payment_id uuid, merchant_id text, request text, batch_id uuid, fields text[], at timestamptz)
on conflict do nothing

-- name: lock_sweep
select merchant_id, target_id::text as batch_id, sweep_from::text from cancels
where sweep_from is not null limit 1 for update skip locked

-- name: lock_batch_page
select snapshot::text from payments
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s and payment_id >= %(sweep_from)s
order by payment_id limit %(limit)s for update

-- name: advance_sweep
update cancels set sweep_from = %(sweep_from)s
where (target_id, target, merchant_id) = (%(batch_id)s, 'batch', %(merchant_id)s)
