-- name: wallet
select merchant_id, wallet_id, currency, opened_at, to_json(balances) as balances, pool, closed
from ledger.wallet_balances join ledger.wallet_pools using (merchant_id, wallet_id, currency)
where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s)

-- name: balances_at
select to_json(balances) from ledger.journal_chain
where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s) and at <= %(at)s
order by at desc, sequence desc limit 1

-- name: wallets
select merchant_id, wallet_id, currency, opened_at, to_json(balances) as balances, pool, closed
from ledger.wallet_balances join ledger.wallet_pools using (merchant_id, wallet_id, currency)
where (merchant_id, wallet_id, currency) > (%(merchant_id)s, %(wallet_id)s, %(currency)s)
  and (%(only)s::text is null or merchant_id = %(only)s)
order by merchant_id, wallet_id, currency limit %(limit)s

-- name: last_sequence_before
select sequence from ledger.journal_chain
where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s)
  and at < coalesce(%(at)s::timestamptz, 'infinity')
order by at desc, sequence desc limit 1

-- name: lines
-- Sequence numbers have no gaps, so a page is a range of them.
select sequence, at, kind, amount_minor, description, payment_id::text, journal_id::text, receipt, actor,
       to_json(entries) as entries, to_json(balances) as balances
from ledger.journal_chain
where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s)
  and sequence between %(first)s and %(last)s
order by sequence

-- name: lines_of_payment
select sequence, at, kind, amount_minor, description, payment_id::text, journal_id::text, receipt, actor,
       to_json(entries) as entries, to_json(balances) as balances
from ledger.journal_chain where payment_id = %(payment_id)s order by sequence

-- name: holds
select id::text, merchant_id, wallet_id, currency, amount_minor, description,
       placed_at, placed_by, released_at, released_by
from ledger.holds h
where kind = %(kind)s and (released_at is not null) = %(released)s
  and (%(only)s::text is null or merchant_id = %(only)s)
  and (%(id)s::uuid is null or (placed_at, h.id) > (%(placed_at)s::timestamptz, %(id)s::uuid))
order by placed_at, h.id limit %(limit)s

-- name: trial_balance
-- Every journal carries its wallet's balances, so this reads one or two rows for each wallet.
with standing as (
    select currency, case when %(at)s::timestamptz is null then balances else (
        select j.balances from ledger.journal_chain j
        where (j.merchant_id, j.wallet_id, j.currency) = (w.merchant_id, w.wallet_id, w.currency)
          and j.at <= %(at)s::timestamptz
        order by j.at desc, j.sequence desc limit 1
    ) end as b
    from ledger.wallet_balances w
    where opened_at <= coalesce(%(at)s::timestamptz, 'infinity')
    offset 0 -- without this, Postgres would repeat the look-up for each sum below
)
select currency, sum((b).available) as available, sum((b).pending) as pending, sum((b).held) as held,
       sum((b).reserved) as reserved, sum((b).owed) as owed, sum((b).providers) as providers,
       sum((b).deposits) as deposits, sum((b).adjustments) as adjustments, sum((b).fees) as fees
from standing group by currency order by currency
