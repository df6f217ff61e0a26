-- name: lock_merchant
select pg_advisory_xact_lock(hashtextextended('webhook endpoints ' || %(merchant_id)s, 0))

-- name: add_endpoint
insert into webhook_endpoints (endpoint_id, merchant_id, url, secret, created_at)
values (%(endpoint_id)s, %(merchant_id)s, %(url)s, %(secret)s, %(created_at)s)
returning directory.scheme_and_host(url)

-- name: was_removed
select removed from directory.endpoints where endpoint_id = %(endpoint_id)s

-- name: endpoints
-- If the URL cannot be decrypted, its scheme and host help the merchant to recognise the endpoint.
select endpoint_id::text, coalesce(url, scheme_and_host) as url, secret, own.created_at
from webhook_endpoints as own left join directory.endpoints using (endpoint_id)
where own.merchant_id = %(merchant_id)s order by own.created_at

-- name: remove_endpoint
delete from webhook_endpoints where endpoint_id = %(endpoint_id)s and merchant_id = %(merchant_id)s

-- name: owns_endpoint
select true from webhook_endpoints where endpoint_id = %(endpoint_id)s and merchant_id = %(merchant_id)s

-- name: deliveries
select delivery_id::text, payment_id::text, type, status, created_at, next_attempt_at, attempts
from webhook_deliveries
where endpoint_id = %(endpoint_id)s
  and (%(status)s::text is null or status = %(status)s)
  and (%(payment_id)s::uuid is null or payment_id = %(payment_id)s)
  and (%(after_id)s::uuid is null or (created_at, delivery_id) < (%(after_time)s::timestamptz, %(after_id)s))
order by created_at desc, delivery_id desc limit %(limit)s

-- name: redeliver
-- With a delivery id, this queues that delivery in any status. Without one, it queues all that were abandoned.
update webhook_deliveries set status = 'pending', next_attempt_at = now(), failures = 0
where endpoint_id = %(endpoint_id)s
  and (delivery_id = %(delivery_id)s::uuid or %(delivery_id)s::uuid is null and status = 'abandoned')

-- name: listeners
-- The lock keeps an endpoint from being removed before its deliveries are queued.
-- The time is compared with Kafka's, which drops what is finer than a millisecond.
select endpoint_id::text, merchant_id, date_trunc('milliseconds', created_at) as created_at from webhook_endpoints
where merchant_id = any(%(merchant_ids)s::text[]) for key share

-- name: last_queued
select distinct on (payment_id, endpoint_id) payment_id::text, endpoint_id::text, version, type
from webhook_deliveries where payment_id = any(%(payment_ids)s::uuid[])
order by payment_id, endpoint_id, version desc

-- name: queue
insert into webhook_deliveries (delivery_id, endpoint_id, payment_id, version, type, body)
select * from json_to_recordset(%(deliveries)s::json)
    as new ("deliveryId" uuid, "endpointId" uuid, "paymentId" uuid, version int, type text, body text)
on conflict do nothing

-- name: claim
-- Each endpoint gets its own share, so that one endpoint's backlog cannot delay the others.
-- Until the directory has caught up, the table may hold endpoints that were removed after the backup.
update webhook_deliveries as delivery set next_attempt_at = now() + make_interval(secs => %(lease_seconds)s)
from webhook_endpoints as endpoint
where directory.require_current() and endpoint.endpoint_id = delivery.endpoint_id and delivery.delivery_id = any(array(
    select due.delivery_id from webhook_endpoints as each, lateral (
        select delivery_id from webhook_deliveries
        where endpoint_id = each.endpoint_id and each.secret is not null and next_attempt_at <= now()
        order by next_attempt_at
        limit coalesce((%(room)s::jsonb ->> each.endpoint_id::text)::int, %(most)s)
        for update skip locked
    ) as due
))
returning delivery_id::text, delivery.endpoint_id::text, payment_id::text, url, secret, body, failures

-- name: record
-- The log keeps a delivery's last 50 attempts.
update webhook_deliveries as delivery
set status = done.status,
    next_attempt_at = now() + make_interval(secs => done."retrySeconds"),
    failures = failures + (done.status <> 'delivered')::int,
    attempts = jsonb_path_query_array(attempts || done.attempt, '$[last - 49 to last]')
from jsonb_to_recordset(%(results)s::jsonb)
    as done ("deliveryId" uuid, status text, "retrySeconds" float, attempt jsonb)
where delivery.delivery_id = done."deliveryId" and (delivery.status = 'pending' or done.status = 'delivered')

-- name: forget
delete from webhook_deliveries where delivery_id = any(array(
    select old.delivery_id from webhook_endpoints as each, lateral (
        select delivery_id from webhook_deliveries
        where endpoint_id = each.endpoint_id and status <> 'pending'
          and created_at < now() - make_interval(days => %(days)s)
        limit %(limit)s
        for update skip locked
    ) as old
    limit %(limit)s
))
