-- name: add_to_outbox
with added as (insert into outbox (events) values (%(events)s) returning id)
select id, pg_notify(current_schema(), '') from added

-- name: read_outbox
-- Id order is safe. If one transaction saw another's changes, it took its own id later.
select id, events from outbox order by id limit %(limit)s

-- name: mark_published
-- This deletes the listed ids and not a range, because a row with a lower id may commit later.
with deleted as (delete from outbox where id = any(%(ids)s::bigint[]))
insert into offsets (topic, partition, next_offset)
select topics.key, partitions.key::int, partitions.value::bigint
from json_each(%(reached)s::json) as topics, json_each_text(topics.value) as partitions
on conflict (topic, partition) do update set next_offset = greatest(offsets.next_offset, excluded.next_offset)

-- name: try_lead
select pg_try_advisory_lock(hashtext(current_schema()), 1)

-- name: open
select pg_advisory_lock(hashtext(current_schema()), 3)

-- name: positions
select partition, next_offset from offsets where topic = %(topic)s

-- name: add_partitions
insert into offsets (topic, partition, next_offset)
select %(topic)s, unnest(%(partitions)s::int[]), 0
on conflict do nothing

-- name: advance
-- This is a compare-and-set. It skips a partition whose offset another copy or a restore has changed.
update offsets set next_offset = (%(reached)s::json ->> partition::text)::bigint
where topic = %(topic)s and next_offset = (%(expected)s::json ->> partition::text)::bigint
