-- name: lock_wallets
select merchant_id, wallet_id, currency from lock_wallets(%(keys)s::json)

-- name: heads
select head.* from json_array_elements(%(keys)s::json) as key, lateral (
    select merchant_id, wallet_id, currency, sequence, coalesce(changed_at, opened_at) as at,
           to_json(balances)::text as balances, encode(hash, 'hex') as hash,
           wallets.pool, closed, version as status_version
    from wallets join wallet_statuses using (merchant_id, wallet_id, currency)
    where (merchant_id, wallet_id, currency) = (key ->> 0, key ->> 1, key ->> 2)
    offset 0 -- keeps this an index look-up for each key
) as head

-- name: require_processor
select processor.require_open()

-- name: count_unresolved_payments
select count(*) from processor.payment_facts
where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s)
  and status not in ('succeeded', 'failed', 'cancelled')

-- name: judged
select id::text as payment_id, highest.payment_version, highest.standing
from unnest(%(ids)s::uuid[]) id, lateral (
    select payment_version, standing from journals where payment_id = id and payment_version is not null
    union all
    select payment_version, standing from unbooked where payment_id = id
    order by payment_version desc limit 1
) highest

-- name: written
select journal_id::text, merchant_id, wallet_id, currency, sequence, at, kind, amount_minor,
       to_json(entries) as entries, to_json(balances) as balances, description, payment_id::text,
       actor, releases::text, receipt, encode(hash, 'hex') as hash
from journals where journal_id = any(%(ids)s::uuid[])

-- name: first_that_differs
select j.merchant_id, j.wallet_id, j.currency, j.sequence
from json_to_recordset(%(journals)s::json)
     as given ("merchantId" text, "walletId" text, currency text, sequence bigint, hash text)
join journals j on (j.merchant_id, j.wallet_id, j.currency, j.sequence)
                 = (given."merchantId", given."walletId", given.currency, given.sequence)
where j.hash <> decode(given.hash, 'hex')
limit 1

-- name: add_wallets
insert into wallets (merchant_id, wallet_id, currency, opened_at, pool)
select * from json_to_recordset(%(rows)s::json)
    as given ("merchantId" text, "walletId" text, currency text, at timestamptz, pool text)

-- name: add_status_changes
insert into wallet_status_changes (merchant_id, wallet_id, currency, version, status, sequence, at, actor)
select * from json_to_recordset(%(rows)s::json) as given (
    "merchantId" text, "walletId" text, currency text, version int, status text, sequence bigint,
    at timestamptz, actor text
)
on conflict do nothing

-- name: add_journals
insert into journals (
    merchant_id, wallet_id, currency, sequence, at, kind, amount_minor, entries, balances, description,
    payment_id, payment_version, standing, journal_id, actor, releases, receipt, hash
)
select "merchantId", "walletId", currency, sequence, at, kind, "amountMinor", entries, balances, description,
       "paymentId", "paymentVersion", standing, "journalId", actor, releases, receipt, decode(hash, 'hex')
from jsonb_to_recordset(%(rows)s::jsonb) as given (
    "merchantId" text, "walletId" text, currency text, sequence bigint, at timestamptz, kind text,
    "amountMinor" bigint, entries accounts, balances accounts, description text, "paymentId" uuid,
    "paymentVersion" int, standing text, "journalId" uuid, actor text, releases uuid, receipt text, hash text
)

-- name: add_unbooked
insert into unbooked (payment_id, payment_version, standing, refusal)
select * from json_to_recordset(%(rows)s::json)
    as given ("paymentId" uuid, "paymentVersion" int, standing text, reason text)
on conflict do nothing

-- name: add_early
insert into early_journals (wallet, sequence, journal)
select item ->> 0, (item ->> 1)::bigint, item ->> 2 from json_array_elements(%(journals)s::json) as item

-- name: take_early
with taken as (
    delete from early_journals where (wallet, sequence, id) in (
        select wallet, sequence, id from early_journals order by wallet, sequence, id limit %(limit)s
    )
    returning wallet, sequence, journal
)
select journal from taken order by wallet, sequence

-- name: mark_caught_up
update caught_up set database_start = directory.database_start()
