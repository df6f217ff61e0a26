-- Compares the providers' lists and statements with the payments.

-- name: find_changed_accounts
-- `accounts` has each connector's digests. The part after a dot is the source account, which only sending needs.
insert into pg_temp.account_changed
select payment_id
from processor.payment_facts join jsonb_each(%(accounts)s::jsonb) as own (connector, accounts) using (connector)
where not own.accounts ? split_part(provider_account, '.', 1)

-- name: count_changed_accounts
select connector, count(*) from pg_temp.account_changed join pg_temp.payments using (payment_id)
where in_range group by connector

-- name: earliest_sendable
-- A provider lists a transfer by when it was made. One that we believe has failed may have been completed since.
select min(created_at) from pg_temp.payments
where connector = %(connector)s and in_range and status not in ('scheduled', 'funding')

-- name: find_in_flight
-- The money of these payments may have moved before our copy could show it. Each was admitted or changed after
-- the copy, has a success waiting on provider-result, or was sent so recently that its answer is not yet due.
insert into pg_temp.in_flight
select payment_id from pg_temp.unjudged_successes
union
select live.payment_id
from processor.payment_facts live left join pg_temp.payments copied using (payment_id)
where live.version is distinct from copied.version
   or case when live.status in ('ready', 'submitting', 'pending', 'unknown') then
          live.has_open_attempts and live.updated_at > %(answers_due)s
      end

-- name: check_movements
-- Connectors that share an account each list the other's transfers. So a movement counts once, however many lists
-- have it, and is compared with the payment that it names, whichever connector that payment has.
with distinct_movements as (
    select min(connector) as connector, listed, payment_id, reference, amount_minor, currency, at, min(remark) as remark
    from pg_temp.movements
    group by listed, payment_id, reference, paid_in, amount_minor, currency, at
), compared as (
    select m.payment_id, m.reference, m.amount_minor, m.currency, m.remark,
           case when m.reference = own.reference then p.connector else m.connector end as connector,
           p.status, p.amount_minor as our_amount_minor, p.payment_id is not null as known,
           (m.amount_minor, m.currency) <> (p.amount_minor, p.currency) as amount_differs,
           case when p.payment_id is not null then
               row_number() over (partition by m.payment_id, m.listed
                                  order by m.reference = own.reference desc, m.remark nulls first, m.at) > 1
               or (p.status = 'succeeded' and m.reference <> own.reference)
           end as moved_again,
           p.in_range or (m.at >= coalesce(%(since)s::timestamptz, '-infinity')
                          and m.at < coalesce(%(until)s::timestamptz, 'infinity')) as in_range
    from distinct_movements m left join pg_temp.payments p using (payment_id),
    lateral (select case when m.listed then p.provider_reference else p.receipt end) as own (reference)
), judged as (
    select *, case
        when moved_again then 'duplicate_at_provider'
        when amount_differs then 'wrong_amount'
        when status = 'succeeded' or payment_id in (select payment_id from pg_temp.in_flight) then null
        when known then 'moved_not_booked'
        else 'unknown_at_provider'
    end as kind
    from compared where in_range
)
insert into pg_temp.differences
select kind, payment_id, amount_minor, currency, reference, concat_ws(' ', case kind
    when 'duplicate_at_provider' then format('%%s moved money for this payment more than once.', connector)
    when 'wrong_amount' then format('%%s moved this amount, and the payment is for %%s minor units.', connector, our_amount_minor)
    when 'moved_not_booked' then format('%%s moved the money, and the payment is %%s.', connector, status)
    else format('%%s moved this money, and no payment accounts for it.', connector)
end, remark)
from judged where kind is not null

-- name: check_list_has_payments
insert into pg_temp.differences
select 'booked_not_moved', payment_id, amount_minor, currency, provider_reference,
       format('The payment succeeded, and %%s lists no such completed transfer.', connector)
from pg_temp.payments p
where connector = %(connector)s and in_range and status = 'succeeded'
  and not exists (select from pg_temp.account_changed c where c.payment_id = p.payment_id)
  and not exists (select from pg_temp.movements m
                  where m.connector = %(connector)s and m.payment_id = p.payment_id
                    and m.reference = coalesce(p.provider_reference, m.reference))

-- name: check_statement_has_payments
-- A payment has to be on the statement only if it was both sent and settled within the statement's period.
-- An operator may decide days after the money moved, so for such a payment we count from its last attempt.
with absent as materialized (
    select * from pg_temp.payments p
    where connector = %(connector)s and currency = %(currency)s and kind = any(%(kinds)s::text[])
      and in_range and status = 'succeeded' and created_at <= %(end)s and payment_id <> all(%(excused_ids)s::uuid[])
      and not exists (select from pg_temp.account_changed c where c.payment_id = p.payment_id)
      and not exists (select from pg_temp.movements m
                      where not m.listed and m.payment_id = p.payment_id
                        and m.reference = coalesce(p.receipt, m.reference))
      and not exists (select from pg_temp.differences d
                      where (d.payment_id, d.kind) = (p.payment_id, 'booked_not_moved'))
), recent as materialized (
    -- Most of these were settled before the period. Their latest step shows that, without their whole history.
    select absent.*, live.proven from absent join processor.payment_facts live using (payment_id)
    where absent.created_at >= %(start)s or live.updated_at >= %(start)s
)
insert into pg_temp.differences
select 'booked_not_moved', payment_id, amount_minor, currency, receipt,
       'The payment succeeded, and the statement for its period lacks it.'
from recent, lateral (
    select min(at) filter (where event = 'claimed') as first_sent_at,
           max(at) filter (where event = 'claimed') as last_sent_at,
           min(at) filter (where status = 'succeeded') as succeeded_at
    from processor.payment_steps steps where steps.payment_id = recent.payment_id
) times
where first_sent_at >= %(start)s
  and least(succeeded_at, case when not proven then last_sent_at + %(longest_delay)s end) <= %(end)s

-- name: ids_of_connectors
select payment_id::text from pg_temp.payments where connector = any(%(connectors)s) and currency = %(currency)s

-- name: holders_of_receipts
-- A receipt is booked once in its scope, so this also finds other connectors' payments in that scope.
select payment_id::text, held.receipt, live.kind = 'collection' as paid_in, live.proven
from (select payment_id, receipt from pg_temp.payments
      union all select payment_id, receipt from pg_temp.unjudged_successes) held
join processor.payment_facts live using (payment_id)
where held.receipt in (select json_array_elements_text(%(receipts)s::json)) and live.currency = %(currency)s
  and (live.connector = any(%(connectors)s) or live.receipt_scope = %(receipt_scope)s)

-- name: candidates
-- The payments that a statement's lines name or resemble, and the escalated ones, which it may lack.
with wanted as (
    select unnest(%(ids)s::uuid[]) as payment_id
    union
    select payment_id from pg_temp.payments
    where connector = any(%(connectors)s) and currency = %(currency)s
      and (kind = 'collection', amount_minor, right(account, 3)) in (
          select (key ->> 0)::boolean, (key ->> 1)::bigint, key ->> 2
          from json_array_elements(%(likeness_keys)s::json) key)
    union
    select payment_id from pg_temp.payments
    where connector = any(%(connectors)s) and currency = %(currency)s and status = 'escalated' and in_range
), steps as materialized (
    select payment_id, event, at, case when event = 'statement' then evidence_id end as evidence_id
    from wanted join processor.payment_steps using (payment_id)
    where event in ('claimed', 'held', 'statement')
), histories as (
    select payment_id,
           -- A payment that was held after a restore may have been sent at any time before that.
           min(case event when 'held' then 'epoch' when 'claimed' then at end) as first_sent_at,
           max(at) filter (where event <> 'statement') as last_sent_at,
           array_remove(array_agg(evidence_id), null) as evidence_ids
    from steps group by payment_id
)
select p.payment_id::text, p.connector, live.receipt_scope, p.merchant_id, p.wallet_id, p.kind, p.amount_minor,
       p.account, p.version, p.status, live.proven,
       coalesce(p.receipt, (select min(receipt) from pg_temp.unjudged_successes u
                            where p.receipt is null and u.payment_id = p.payment_id)) as receipt,
       p.payment_id in (select payment_id from pg_temp.in_flight) as in_flight,
       p.payment_id in (select payment_id from pg_temp.account_changed) as account_changed,
       first_sent_at, last_sent_at, coalesce(evidence_ids, '{}') as statement_evidence_ids
from wanted join pg_temp.payments p using (payment_id) join processor.payment_facts live using (payment_id)
left join histories using (payment_id)

-- name: open_cases
select snapshot::text from cases where status = 'open' and payment_id = any(%(ids)s::uuid[])
