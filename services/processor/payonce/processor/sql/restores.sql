-- name: to_hold
-- The next two queries read from this one. It includes a case that allows a resend, because that resend may
-- have happened in the lost time. Each payment is held only once, so that an operator can then resend it.
-- It leaves out a collection that was requested after the hold, because that cannot be an old prompt.
select payment_id, provider, status, wake_at, hold.requested_by
from payments join providers.unsent_holds as hold using (provider)
where status not in ('succeeded', 'failed', 'cancelled') and reason is distinct from 'held_after_restore'
  and created_at <= coalesce(hold.covers_until, 'infinity')
  and case status
      when 'scheduled' then wake_at <= hold.covers_until
      when 'escalated' then json_array_length(snapshot -> 'openAttempts') + json_array_length(snapshot -> 'disputes') = 0
      else status in ('funding', 'ready')
  end
  and (kind <> 'collection' or (snapshot ->> 'expiresAt')::timestamptz <= hold.requested_at + %(expiry)s)
  and not exists (select from unnest(history) as step
                  where step ->> 'event' = 'held' and (step ->> 'at')::timestamptz >= hold.requested_at)

-- name: lock_to_hold
select snapshot::text, requested_by from to_hold join payments using (payment_id)
where payments.status in ('ready', 'escalated') and payments.status = to_hold.status
limit %(limit)s for update of payments skip locked

-- name: end_holds
-- A hold lasts until the ledger has answered for every payment that it covers.
delete from providers.unsent_holds as hold
where covers_until is not null and not exists (select from to_hold where provider = hold.provider)
returning provider

-- name: holds
select provider, requested_by from providers.unsent_holds

-- name: mark_paused
update providers.unsent_holds set paused_at = %(now)s, covers_until = null where provider = %(connector)s

-- name: mark_read
update providers.unsent_holds set covers_until = %(now)s where covers_until is null and paused_at < %(read_to)s

-- name: first_to_send
-- These must be the payouts that claims.sql would take first, because those went first in any lost time too.
-- A suspended merchant's are included, because it may have been reinstated in that time.
-- The index gives payments that have the same `claim_at` in order of `ctid`.
select snapshot::text, suspended, database_start() from payments join (
    select payment_id, merchant_id in (select merchant_id from directory.suspended_merchants) as suspended,
           row_number() over (partition by merchant_id order by priority(kind, batch_id), claim_at, ctid) as place
    from payments
    where provider = %(connector)s and claim_at is not null and kind = any(%(kinds)s)
      and provider_account = any(%(accounts)s)
) as queued using (payment_id)
order by place, suspended, merchant_id <= %(last_merchant)s, merchant_id limit %(limit)s

-- name: unanswered
select snapshot::text from payments
where payment_id = any(%(ids)s::uuid[]) and status = 'ready' and not exists (
    select from unnest(history) as step
    where step ->> 'event' = 'query' and (step ->> 'at')::timestamptz >= %(since)s
      and (step ->> 'attempt')::int > (snapshot ->> 'attempt')::int
)

-- name: mark_checked
insert into checked_starts (provider, database_start) values (%(connector)s, %(database_start)s)
on conflict (provider) do update set database_start = excluded.database_start
