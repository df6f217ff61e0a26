-- Compares the topics with the payments and the books. Offsets say what each must already hold, so no clock is used.

-- name: check_requests
-- Each request that the processor has read must have a payment with the same terms, or else a dead letter.
insert into pg_temp.differences
select distinct on (r.payment_id)
       case when p.payment_id is null then 'request_lost' else 'payment_differs' end,
       r.payment_id, r.amount_minor, r.currency, r.origin,
       case when p.payment_id is null then 'The processor read this request, and has no payment or dead letter for it.'
            else 'The payment''s wallet, kind or amount is not what was requested.' end
from pg_temp.requests r left join pg_temp.payments p using (payment_id)
where r.stored and coalesce(p.in_range, r.in_range)
  and (r.merchant_id, r.wallet_id, r.kind, r.currency, r.amount_minor)
      is distinct from (p.merchant_id, p.wallet_id, p.kind, p.currency, p.amount_minor)
  and not exists (select from pg_temp.refused where refused.origin = r.origin)

-- name: check_every_payment_was_requested
-- A request may be much older than its payment, so this check runs only if the whole topic was replayed.
insert into pg_temp.differences
select 'payment_not_requested', payment_id, amount_minor, currency, null, 'No request for it is on the topics.'
from pg_temp.payments p
where %(since)s::timestamptz is null and in_range
  and not exists (select from pg_temp.requests r where r.payment_id = p.payment_id)

-- name: check_payments
-- The topic must have each payment's stored version, with the same values. We excuse an unresolved payment from before
-- the range, because its latest version may be older than the replay.
insert into pg_temp.differences
select distinct on (p.payment_id)
       'payment_differs', p.payment_id, p.amount_minor, p.currency, null,
       case when s.payment_id is null
            then format('The database has version %%s, %%s, and payment-status has no such version.', p.version, p.status)
            else format('Version %%s differs from payment-status in: %%s.', p.version, concat_ws(', ',
                case when s.status <> p.status then format('status (%%s, not %%s)', p.status, s.status) end,
                case when (s.amount_minor, s.currency) <> (p.amount_minor, p.currency) then 'amount' end,
                case when (s.merchant_id, s.wallet_id) <> (p.merchant_id, p.wallet_id) then 'wallet' end,
                case when s.kind <> p.kind then 'kind' end,
                case when s.account <> p.account then 'account' end,
                case when s.provider_reference is distinct from p.provider_reference then 'reference' end,
                case when s.receipt is distinct from p.receipt then 'receipt' end,
                case when not p.intact then 'its stored snapshot' end))
       end
from pg_temp.payments p left join pg_temp.statuses s using (payment_id, version)
where p.in_range and case
    when s.payment_id is null then
        p.status in ('succeeded', 'failed', 'cancelled') or p.created_at >= coalesce(%(since)s::timestamptz, '-infinity')
    else not p.intact or
        (p.status, p.amount_minor, p.currency, p.merchant_id, p.wallet_id, p.kind, p.account, p.provider_reference, p.receipt)
        is distinct from
        (s.status, s.amount_minor, s.currency, s.merchant_id, s.wallet_id, s.kind, s.account, s.provider_reference, s.receipt)
end

-- name: check_statuses
insert into pg_temp.differences
select distinct on (s.payment_id)
       case when p.payment_id is null then 'payment_missing' else 'payment_differs' end,
       s.payment_id, s.amount_minor, s.currency, null,
       format('payment-status has version %%s, %%s, and the database has %%s.', s.version, s.status,
              coalesce('only version ' || p.version, 'no such payment'))
from pg_temp.statuses s left join pg_temp.payments p using (payment_id)
where s.stored and s.version > coalesce(p.version, 0) and (s.in_range or p.in_range)
order by s.payment_id, s.version desc

-- name: check_bookings
-- A payment's journals must add up to what its status requires. We use the last status that the ledger had read.
with required as (
    select distinct on (payment_id)
           payment_id, merchant_id, wallet_id, currency, amount_minor, status,
           case when status <> 'succeeded' then 0 when kind = 'collection' then -amount_minor else amount_minor end as paid,
           case when status = 'funding' and refusals.payment_id is null then amount_minor else 0 end as pending
    from pg_temp.statuses left join pg_temp.refusals using (payment_id)
    where booked and status in ('funding', 'succeeded', 'failed', 'cancelled')
    order by payment_id, version desc
), held as (
    select payment_id, merchant_id, wallet_id, currency, max(amount_minor) as amount_minor,
           bool_or(in_range) as in_range, sum((entries).providers) as paid, sum((entries).pending) as pending
    from pg_temp.journals where payment_version is not null
    group by payment_id, merchant_id, wallet_id, currency
), unequal as materialized (
    select payment_id, currency, required.status, held.in_range,
           coalesce(required.amount_minor, held.amount_minor) as amount_minor,
           coalesce(required.paid, 0) as paid, coalesce(required.pending, 0) as pending,
           coalesce(held.paid, 0) as held_paid, coalesce(held.pending, 0) as held_pending
    from required full join held using (payment_id, merchant_id, wallet_id, currency)
    where (coalesce(required.paid, 0), coalesce(required.pending, 0)) <> (coalesce(held.paid, 0), coalesce(held.pending, 0))
      -- With a range, the snapshot that caused a journal may be older than the replay.
      and (required.status is not null or %(since)s::timestamptz is null)
)
insert into pg_temp.differences
select 'wrong_booking', payment_id, u.amount_minor, u.currency, null,
       format('%%s The books should have %%s minor units posted and %%s set aside, and have %%s and %%s.',
              case u.status when 'funding' then 'It asked for funds.'
                   else coalesce('It is ' || u.status || '.', 'No snapshot calls for this wallet''s journals.') end,
              abs(paid), pending, abs(held_paid), held_pending)
from unequal u left join pg_temp.payments p using (payment_id)
where coalesce(p.in_range, u.in_range, %(until)s::timestamptz is null)

-- name: check_journals
insert into pg_temp.differences
select distinct
       case when j.hash is null then 'journal_missing' when t.hash is null then 'journal_unpublished'
            else 'journal_edited' end,
       coalesce(t.payment_id, j.payment_id), coalesce(t.amount_minor, j.amount_minor), currency,
       format('%%s/%%s/%%s#%%s', merchant_id, wallet_id, currency, sequence),
       case when j.hash is null then 'ledger-result has this journal, and the books do not.'
            when t.hash is null then 'The books have this journal, and ledger-result does not.'
            else 'Its hash in the books is not the one on ledger-result.' end
from pg_temp.journals j full join pg_temp.published_journals t using (merchant_id, wallet_id, currency, sequence)
where j.hash is distinct from t.hash and coalesce(j.in_range, t.in_range and t.booked)

-- name: check_balances
-- A wallet's balances must be the sum of all its journals, and its hash that of the last one. The range is ignored.
with sums as (
    select merchant_id, wallet_id, currency, count(*) as journals,
           array[sum((entries).available), sum((entries).pending), sum((entries).held), sum((entries).reserved),
                 sum((entries).owed), sum((entries).providers), sum((entries).deposits),
                 sum((entries).adjustments), sum((entries).fees)] as accounts
    from pg_temp.journals group by merchant_id, wallet_id, currency
), compared as (
    select merchant_id, wallet_id, currency, w.sequence, w.hash, coalesce(sums.journals, 0) as journals,
           (select max(abs(coalesce(summed, 0) - coalesce(kept, 0)))
            from unnest(sums.accounts, array[
                (balances).available, (balances).pending, (balances).held, (balances).reserved, (balances).owed,
                (balances).providers, (balances).deposits, (balances).adjustments, (balances).fees
            ]) as account (summed, kept)) as gap
    from pg_temp.wallets w full join sums using (merchant_id, wallet_id, currency)
)
insert into pg_temp.differences
select 'wrong_balance', null, nullif(least(gap, 9e18), 0), currency, format('%%s/%%s/%%s', merchant_id, wallet_id, currency),
       case when gap > 0 then 'The wallet''s balances are not the sum of its journals.'
            else 'The wallet does not end in its last journal.' end
from compared c left join pg_temp.journals last using (merchant_id, wallet_id, currency, sequence)
where gap > 0 or c.journals is distinct from sequence or c.hash is distinct from coalesce(last.hash, '')

-- name: chain_page
-- Journals never change, so the pages need not be read in one transaction.
select merchant_id, wallet_id, currency, sequence, payment_id::text, amount_minor, row_to_json(j)::text as journal,
       case when sequence = 1 then ''
            when lag(sequence) over wallet = sequence - 1 then lag(hash) over wallet
            else (select hash from ledger.journal_chain before
                  where (before.merchant_id, before.wallet_id, before.currency, before.sequence)
                      = (j.merchant_id, j.wallet_id, j.currency, j.sequence - 1))
       end as previous
from (
    select * from ledger.journal_chain
    where (merchant_id, wallet_id, currency, sequence) > (%(merchant_id)s, %(wallet_id)s, %(currency)s, %(sequence)s)
      and at >= coalesce(%(since)s::timestamptz, '-infinity') and at < coalesce(%(until)s::timestamptz, 'infinity')
    order by merchant_id, wallet_id, currency, sequence limit %(limit)s
) j
window wallet as (partition by merchant_id, wallet_id, currency order by sequence)
order by merchant_id, wallet_id, currency, sequence

-- name: published_before
select place, hash
from json_array_elements(%(keys)s::json) with ordinality as given (key, place)
join pg_temp.published_journals
  on (merchant_id, wallet_id, currency, sequence) = (key ->> 0, key ->> 1, key ->> 2, (key ->> 3)::bigint - 1)
