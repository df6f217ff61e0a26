-- name: remember
-- This stores rows only during a database's first catch-up in format 2. When that catch-up ends, the database
-- has an offset on payment-notes.
insert into judged_through as known (payment_id, version, evidence_id, until)
select distinct on (payment_id) payment_id, version, evidence_id, least(at + interval '1 minute', now())
from json_to_recordset(%(steps)s::json) as step (payment_id uuid, version int, evidence_id text, at timestamptz)
where not exists (select from offsets where topic = 'payment-notes')
order by payment_id, version desc
on conflict (payment_id) do update
set version = excluded.version, evidence_id = excluded.evidence_id, until = excluded.until
where excluded.version > known.version

-- name: find
select payment_id::text, evidence_id, until from judged_through where payment_id = any(%(ids)s::uuid[])

-- name: forget
delete from judged_through where payment_id = any(%(ids)s::uuid[])
