-- `{schema}` is the name of a service's schema.

-- name: lock_service
-- This is the publisher's lock. While we hold it, the service cannot open and so cannot change anything.
select pg_try_advisory_lock(hashtext(%(schema)s), 1)

-- name: unfinished
select rebuild_id::text, filling from processor.rebuilds where filling is not null

-- name: begin
insert into processor.rebuilds (rebuild_id, filling) values (%(rebuild_id)s, %(filling)s)
on conflict (rebuild_id) do update set filling = excluded.filling

-- name: finish
update processor.rebuilds set filling = null

-- name: forget_cluster
delete from {schema}.cluster

-- name: remember_cluster
insert into {schema}.cluster (cluster_id, prefix) values (%(cluster_id)s, %(prefix)s)

-- name: remember_topics
insert into {schema}.topics select * from json_each_text(%(ids)s::json)
on conflict (topic) do update set topic_id = excluded.topic_id

-- name: forget_positions
delete from {schema}.offsets where topic = any(%(topics)s)

-- name: remember_positions
insert into {schema}.offsets (topic, partition, next_offset)
select %(topic)s, key::int, value::bigint from json_each_text(%(positions)s::json)

-- name: summary
select max(created_at) as last_request_at,
       count(*) filter (where status in ('submitting', 'pending', 'unknown')) as in_flight,
       count(*) filter (where status in ('funding', 'ready')) as waiting
from processor.payments

-- name: payments
select snapshot::text, array_to_json(history)::text as history from processor.payments order by created_at

-- name: unanswered_payments
-- A pending payment with a timer is handed to recovery when that fires.
select snapshot::text from processor.payments where status = 'unknown' or (status = 'pending' and wake_at is null)

-- name: cancels
select merchant_id, target, target_id::text from processor.cancels

-- name: dead_letters
select letter from processor.refusals order by at

-- name: cases
select snapshot::text from recovery.cases order by opened_at

-- name: approved_cases
select snapshot::text from recovery.cases where status = 'open' and snapshot -> 'proposal' ->> 'approvedBy' is not null

-- name: wallets
select merchant_id, wallet_id, currency, pool, opened_at as at from ledger.wallets

-- name: wallet_status_changes
select merchant_id, wallet_id, currency, version, status, sequence, at, actor from ledger.wallet_status_changes
order by at

-- name: journals
select merchant_id, wallet_id, currency, sequence, at, kind, amount_minor, to_json(entries) as entries,
       to_json(balances) as balances, description, payment_id::text, payment_version, standing, journal_id::text,
       actor, releases::text, receipt, encode(hash, 'hex') as hash
from ledger.journals order by at, sequence

-- name: unbooked
select merchant_id, wallet_id, currency, created_at as at, payment_id::text, payment_version, standing, refusal
from ledger.unbooked join processor.payments using (payment_id) order by created_at, payment_version

-- name: directory
select record::text from directory.records order by at
