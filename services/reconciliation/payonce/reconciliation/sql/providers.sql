-- The providers' records against the payments.

-- name: earliest_sendable
-- A transfer is listed by when it was made, and one that we take for failed may have been completed since.
select min(created_at) from pg_temp.payments
where provider = %(provider)s and in_range and status not in ('scheduled', 'funding')

-- name: find_moving
-- Payments whose money may have moved without their having had the chance to say so: admitted or changed
-- since the copy, with a success waiting on provider-result, or just sent and still waiting for their answer.
insert into pg_temp.moving
select payment_id from pg_temp.unjudged_successes
union
select live.payment_id
from processor.payment_view live left join pg_temp.payments copied using (payment_id)
where live.version is distinct from copied.version
   or case when live.status in ('ready', 'submitting', 'pending', 'unknown') then
          live.snapshot ->> 'openAttempts' <> '[]'
          and (live.snapshot #>> '{step,at}')::timestamptz > %(answers_due)s
      end

-- name: check_movements
with lines as (
    select m.*, p.status, p.amount_minor as our_amount_minor, p.payment_id is not null as known,
           case when p.payment_id is not null then
               row_number() over (partition by m.payment_id order by m.reference = own.reference desc, m.doubt nulls first, m.at) > 1
               or (p.status = 'succeeded' and m.reference <> own.reference)
           end as again,
           p.in_range or (m.at >= coalesce(%(since)s::timestamptz, '-infinity')
                          and m.at < coalesce(%(until)s::timestamptz, 'infinity')) as in_range
    from pg_temp.movements m
    left join pg_temp.payments p on (p.payment_id, p.provider) = (m.payment_id, m.provider),
    lateral (select case when m.provider = any(%(listed)s::text[]) then p.provider_reference else p.receipt end)
        as own (reference)
), judged as (
    select *, case
        when again then 'duplicate_at_provider'
        when amount_minor <> our_amount_minor then 'wrong_amount'
        when status = 'succeeded' or payment_id in (select payment_id from pg_temp.moving) then null
        when known then 'moved_not_booked'
        else 'unknown_at_provider'
    end as kind
    from lines where in_range
)
insert into pg_temp.differences
select kind, payment_id, amount_minor, currency, reference, concat_ws(' ', case kind
    when 'duplicate_at_provider' then format('%%s moved money for this payment more than once.', provider)
    when 'wrong_amount' then format('%%s moved this amount, and the payment is for %%s minor units.', provider, our_amount_minor)
    when 'moved_not_booked' then format('%%s moved the money, and the payment is %%s.', provider, status)
    else format('%%s moved this money, and no payment accounts for it.', provider)
end, doubt)
from judged where kind is not null

-- name: check_listed
insert into pg_temp.differences
select 'booked_not_moved', payment_id, amount_minor, currency, provider_reference,
       format('The payment succeeded, and %%s lists no such completed transfer.', provider)
from pg_temp.payments p
where provider = %(provider)s and in_range and status = 'succeeded'
  and not exists (select from pg_temp.movements m
                  where m.payment_id = p.payment_id and m.reference = coalesce(p.provider_reference, m.reference))

-- name: check_stated
-- Only a payment that was both sent and settled within the statement's period has to be on it.
-- An operator's word may come days later, so that counts from the last attempt.
with absent as materialized (
    select * from pg_temp.payments p
    where provider = %(provider)s and in_range and status = 'succeeded' and kind = any(%(kinds)s::text[])
      and created_at <= %(end)s and payment_id <> all(%(contested)s::uuid[])
      and not exists (select from pg_temp.movements m
                      where m.payment_id = p.payment_id and m.reference = coalesce(p.receipt, m.reference))
      and not exists (select from pg_temp.differences d
                      where (d.payment_id, d.kind) = (p.payment_id, 'booked_not_moved'))
)
insert into pg_temp.differences
select 'booked_not_moved', payment_id, absent.amount_minor, absent.currency, absent.receipt,
       'The payment succeeded, and the statement for its period lacks it.'
from absent join processor.payment_view using (payment_id)
where (jsonb_path_query_first(history::jsonb, '$[*] ? (@.event == "claimed").at') #>> '{}')::timestamptz >= %(start)s
  and least((jsonb_path_query_first(history::jsonb, '$[*] ? (@.status == "succeeded").at') #>> '{}')::timestamptz,
            case when not proven then
                (jsonb_path_query_array(history::jsonb, '$[*] ? (@.event == "claimed").at') ->> -1)::timestamptz + %(after)s
            end) <= %(end)s

-- name: ids_of_provider
select payment_id::text from pg_temp.payments where provider = %(provider)s

-- name: holders_of_receipts
select payment_id::text, held.receipt, live.proven
from (select payment_id, receipt from pg_temp.payments where provider = %(provider)s
      union select payment_id, receipt from pg_temp.unjudged_successes) held
left join processor.payment_view live using (payment_id)
where held.receipt in (select json_array_elements_text(%(receipts)s::json))

-- name: candidates
-- The payments that a statement's lines name or resemble, and those with a case that it may speak to.
with wanted as (
    select unnest(%(ids)s::uuid[]) as payment_id
    union
    select payment_id from pg_temp.payments
    where provider = %(provider)s
      and (kind = 'collection', amount_minor, right(account, 3)) in (
          select (look ->> 0)::boolean, (look ->> 1)::bigint, look ->> 2
          from json_array_elements(%(looks)s::json) look)
    union
    select payment_id from pg_temp.payments where provider = %(provider)s and status = 'escalated' and in_range
)
select p.payment_id::text, p.merchant_id, p.wallet_id, p.kind, p.amount_minor, p.account, p.version, p.status,
       coalesce(p.receipt, (select min(receipt) from pg_temp.unjudged_successes u
                            where p.receipt is null and u.payment_id = p.payment_id)) as receipt,
       live.proven,
       p.payment_id in (select payment_id from pg_temp.moving) as moving,
       -- A payment that was held after a restore may have been sent at any time before that.
       case when jsonb_path_exists(live.history::jsonb, '$[*] ? (@.event == "held")') then 'epoch'
            else (claims ->> 0)::timestamptz end as first_sent_at,
       (claims ->> -1)::timestamptz as last_sent_at,
       jsonb_path_query_array(live.history::jsonb, '$[*] ? (@.event == "statement").evidenceId') as heard
from wanted join pg_temp.payments p using (payment_id) join processor.payment_view live using (payment_id),
     jsonb_path_query_array(live.history::jsonb, '$[*] ? (@.event == "claimed" || @.event == "held").at') as claims
where p.provider = %(provider)s

-- name: open_cases
select snapshot::text from cases where status = 'open' and payment_id = any(%(ids)s::uuid[])
