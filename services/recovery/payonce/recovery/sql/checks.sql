-- name: schedule
-- A later version of the payment restarts the schedule. A duplicate record changes nothing.
insert into checks (payment_id, provider, version, attempt, due_at)
select distinct on ("paymentId") "paymentId", provider, version, attempt, "askAt"
from jsonb_to_recordset(%(needed)s::jsonb)
    as needed ("paymentId" uuid, provider text, version int, attempt int, "askAt" timestamptz)
order by "paymentId", version desc
on conflict (payment_id) do update
set version = excluded.version, attempt = excluded.attempt, due_at = excluded.due_at, done = 0
where excluded.version > checks.version

-- name: request_extra_query
insert into checks (payment_id, provider, prompted_at)
select payment_id, provider, clock_timestamp() from processor.payment_view
where payment_id = any(%(ids)s::uuid[]) order by payment_id
on conflict (payment_id) do update set prompted_at = excluded.prompted_at

-- name: escalated_payments
select payment_id::text from cases where status = 'open' and payment_status = 'escalated' and provider = %(connector)s

-- name: anything_due
select true from checks where provider = %(connector)s and next_at <= %(now)s limit 1

-- name: lock_due
-- Scheduled checks come first, and then the extra queries, newest first. So a recheck of all the cases from
-- an outage does not delay current payments. While the breaker is probing, the payments take turns. Otherwise
-- one payment whose query always fails could use up every probe.
select payment_id::text, version, attempt, done, due_at, prompted_at,
       (select snapshot::text from processor.payment_view as payment
        where payment.payment_id = checks.payment_id) as snapshot
from checks where provider = %(connector)s and next_at <= %(now)s
order by case when %(probing)s then leased_until end,
         case when due_at <= %(now)s then greatest(due_at, leased_until) end, leased_until, prompted_at desc
limit %(limit)s
for update skip locked

-- name: reset_impossible_times
-- No lease or wait is this long, so a wrong clock wrote the time. Release such a lease, and make such a check
-- due after the schedule's first wait.
update checks set
    leased_until = case when leased_until > %(furthest)s then '-infinity' else leased_until end,
    due_at = case when due_at > %(furthest)s then %(soon)s else due_at end
where payment_id in (select payment_id from checks where provider = %(connector)s and next_at > %(furthest)s
                     for update skip locked)

-- name: lease
update checks set leased_until = %(until)s where payment_id = any(%(ids)s::uuid[])

-- name: update_checks
-- If the schedule was restarted while the query ran, keep the new schedule. Also keep a request for an extra
-- query that arrived in that time.
update checks set
    leased_until = coalesce(move.not_before, '-infinity'),
    prompted_at = nullif(checks.prompted_at, move.served),
    done = case when checks.version = move.version then move.done else checks.done end,
    due_at = case when checks.version = move.version then move.due_at else checks.due_at end
from jsonb_to_recordset(%(updates)s::jsonb)
    as move (payment_id uuid, version int, done int, due_at timestamptz, served timestamptz, not_before timestamptz)
where checks.payment_id = move.payment_id

-- name: forget_finished
delete from checks where payment_id = any(%(ids)s::uuid[]) and due_at is null and prompted_at is null
