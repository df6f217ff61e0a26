-- name: announce
insert into payment_files as file (merchant_id, batch_id, fingerprint, name, expected, started_at)
values (%(merchant_id)s, %(batch_id)s, %(fingerprint)s, %(name)s, %(expected)s, now())
on conflict (merchant_id, batch_id, fingerprint) do update
set expected = greatest(file.expected, excluded.expected), started_at = excluded.started_at

-- name: unfinished
select batch_id::text, fingerprint::text, name, expected, started_at from payment_files file
where merchant_id = %(merchant_id)s and started_at > now() - %(within)s
  and expected > (select count(*) from processor.payment_view payment
                  where payment.batch_id = file.batch_id and payment.merchant_id = file.merchant_id)
order by started_at

-- name: lookalikes
-- An unresolved payout counts however old it is, because it may be scheduled for the same day as the new file.
with matched as (
    select batch_id, count(distinct place) as matches, max(created_at) as sent_at
    from unnest(%(accounts)s::text[], %(currencies)s::text[], %(amounts)s::bigint[])
         with ordinality as asked (account, currency, amount_minor, place)
    join processor.payment_view using (account, currency, amount_minor)
    where merchant_id = %(merchant_id)s and kind = 'payout' and batch_id is not null
      and status not in ('failed', 'cancelled')
      and (status <> 'succeeded' or greatest(created_at, (snapshot #>> '{step,at}')::timestamptz) > now() - %(within)s)
    group by batch_id
)
select batch_id::text, matches, sent_at,
       (select count(*) from processor.payment_view payment
        where payment.batch_id = matched.batch_id and merchant_id = %(merchant_id)s
          and status not in ('failed', 'cancelled')) as size,
       (select min(name) from payment_files file
        where file.batch_id = matched.batch_id and merchant_id = %(merchant_id)s) as name
from matched order by sent_at desc
