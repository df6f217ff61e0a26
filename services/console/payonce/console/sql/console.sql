-- name: open_cases
select reason, currency, count(*), sum(amount_minor) as amount_minor, min(opened_at) as oldest,
       count(proposed_by) as awaiting, count(*) filter (where owner is null) as unassigned,
       width_bucket(now() - opened_at, %(ages)s::interval[]) as age
from cases where status = 'open' group by reason, currency, age

-- name: connectors_with_open_cases
select distinct provider as connector from cases where status = 'open'

-- name: unresolved
select status, currency, count(*), sum(amount_minor) as amount_minor from processor.payment_view
where status not in ('succeeded', 'failed', 'cancelled') group by status, currency

-- name: oldest_unsent
select oldest.* from unnest(array['funding', 'ready']) as unsent, lateral (
    select payment_id::text, status, created_at from processor.payment_view
    where status = unsent and status not in ('succeeded', 'failed', 'cancelled') order by created_at limit 1
) as oldest order by created_at limit 1

-- name: payment
select snapshot::text, history::text from processor.payment_view where payment_id = %(payment_id)s

-- name: conflicts
select merchant_id, fields, at from processor.conflict_view where payment_id = %(payment_id)s order by at limit 20

-- name: refunds
select payment_id::text, status from processor.payment_view where refund_of = %(payment_id)s limit 20

-- name: payment_of_case
select payment_id::text from cases where case_id = %(id)s or payment_id = %(id)s limit 1

-- name: page_of_id
select '/payments/' || payment_id as address from processor.payment_view where payment_id = %(id)s
union all (select '/batches/' || merchant_id || '/' || batch_id from processor.payment_view where batch_id = %(id)s
           order by payment_id limit 1)
limit 1

-- name: search
-- Each branch uses an index and reads few rows, so the search is fast even if an account has a million payments.
select (select snapshot::text from processor.payment_view where payment_id = found.payment_id) as snapshot
from (
    select * from (
        (select payment_id, created_at from processor.payment_view where receipt in (%(text)s, upper(%(text)s)))
        union (select payment_id, created_at from processor.payment_view where reference = %(text)s limit 5000)
        union (select payment_id, created_at from processor.payment_view
               where account = any(%(accounts)s::text[]) order by account limit 5000)
        union (select payment_id, created_at from processor.payment_view where provider_reference = %(text)s)
    ) as matches order by created_at desc, payment_id limit %(limit)s
) as found order by created_at desc, payment_id

-- name: merchants
-- Skips through the index from one merchant to the next. The merchant with the latest payment comes first.
with recursive hop as (
    (select merchant_id, created_at from processor.payment_view order by merchant_id desc, created_at desc limit 1)
    union all
    select next.* from hop, lateral (
        select merchant_id, created_at from processor.payment_view where merchant_id < hop.merchant_id
        order by merchant_id desc, created_at desc limit 1
    ) as next
)
select merchant_id from hop order by created_at desc

-- name: recent_batches
-- An index of batches by time would slow every write, so there is none. This reads the merchant's latest
-- `run` payments instead. `read` is how many it read, and `reached` is the time of the oldest.
with latest as (
    select batch_id, wallet_id, created_at from processor.payment_view
    where merchant_id = %(merchant_id)s and created_at <= %(before)s
    order by created_at desc limit %(run)s
), batches as (
    select batch_id, min(wallet_id) as wallet_id, max(created_at) as latest_at,
           sum(count(*)) over () as read, min(min(created_at)) over () as reached
    from latest group by batch_id
)
select batch_id::text, wallet_id, latest_at, read, reached from batches
where batch_id is null or (latest_at, batch_id) <= (%(before)s, %(from_id)s::uuid)
order by batches.batch_id is null, latest_at desc, batches.batch_id desc limit %(limit)s

-- name: batch_progress
-- The size is counted from an index. The other figures need only the few payments that are not final.
with open as (
    select batch_id, count(*) as unresolved, count(*) filter (where status = 'escalated') as escalated
    from processor.payment_view
    where status not in ('succeeded', 'failed', 'cancelled') and batch_id = any(%(ids)s::uuid[]) group by batch_id
)
select id::text, (select count(*) from processor.payment_view where batch_id = id) as size,
       coalesce(unresolved, 0) as unresolved, coalesce(escalated, 0) as escalated
from unnest(%(ids)s::uuid[]) as id left join open on batch_id = id

-- name: batch_figures
select status, currency, count(*), sum(amount_minor) as amount_minor from processor.payment_view
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s group by status, currency

-- name: batch_payments
select snapshot::text from processor.payment_view
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s and payment_id >= %(from_id)s::uuid
  and (%(status)s::text is null or status = %(status)s)
order by payment_id limit %(limit)s

-- name: end_abandoned_uploads
update uploads set stage = null, failure = 'It was interrupted. Uploading the statement again is safe.'
where stage is not null and alive_at < now() - interval '1 minute'

-- name: start_upload
insert into uploads (operator, name, applying) values (%(operator)s, %(name)s, %(applying)s)
on conflict do nothing returning id

-- name: advance_upload
update uploads set stage = %(stage)s, alive_at = now() where id = %(id)s and stage is not null

-- name: end_upload
update uploads set stage = null, failure = %(failure)s, report = %(report)s::jsonb,
                   differences = (%(report)s::jsonb ->> 'differenceCount')::int
where id = %(id)s

-- name: uploads
select id, at, operator, name, applying, stage, failure, differences from uploads order by id desc limit 20

-- name: upload
select id, at, operator, name, applying, stage, failure, differences, report::text from uploads where id = %(id)s
