-- name: versions
-- The top of payments.sql says why each id is looked up by itself.
select id::text as payment_id, version
from (select unnest(%(ids)s::uuid[]) order by 1) as wanted (id),
     lateral (select version from payments where payment_id = id for update) as locked

-- name: first_that_differs
-- Finds a snapshot whose version is in the stored history, but with a different time.
select payment_id::text, told.version
from jsonb_to_recordset(%(snapshots)s::jsonb) as told ("paymentId" uuid, version int, step jsonb)
join payments on payment_id = "paymentId"
cross join to_jsonb(history) as steps
where steps @> jsonb_build_array(jsonb_build_object('version', told.version))
  and not steps @> jsonb_build_array(jsonb_build_object('version', told.version, 'at', told.step -> 'at'))
limit 1

-- name: is_from_before
-- Whether this database is from before the rebuild. An empty database is not: it has read no request, so it
-- can catch up from any topics.
select exists (select from offsets where topic = 'payment-requested' and next_offset > 0)
       and not exists (select from rebuilds where rebuild_id = %(rebuild_id)s)

-- name: remember_rebuild
insert into rebuilds (rebuild_id) values (%(rebuild_id)s) on conflict do nothing
