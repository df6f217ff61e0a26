-- name: create
set work_mem = '64MB';
set default_statistics_target = 10;

create temp table differences (
    kind text, payment_id uuid, amount_minor bigint, currency text, reference text, detail text
);

-- A copy of the database at one instant. It has the rows outside the time range too, because checks look them up.
create temp table payments (
    payment_id uuid, amount_minor bigint, created_at timestamptz, version int, in_range boolean, intact boolean,
    merchant_id text, wallet_id text, kind text, currency text, account text, connector text, status text,
    provider_reference text, receipt text
);
create temp table journals (
    payment_id uuid, sequence bigint, amount_minor bigint, payment_version int, in_range boolean,
    merchant_id text collate "C", wallet_id text collate "C", currency text collate "C",
    entries ledger.accounts, hash text
);
create temp table wallets (
    merchant_id text collate "C", wallet_id text collate "C", currency text collate "C",
    sequence bigint, balances ledger.accounts, hash text
);
create temp table refusals (payment_id uuid, payment_version int);

-- The topics. `stored` says that the processor had read a record at that instant, and `booked` that the ledger had.
create temp table requests (
    origin text, payment_id uuid, amount_minor bigint, stored boolean, in_range boolean,
    merchant_id text, wallet_id text, kind text, currency text
);
create temp table statuses (
    payment_id uuid, amount_minor bigint, version int, stored boolean, booked boolean, in_range boolean,
    merchant_id text collate "C", wallet_id text collate "C", kind text, currency text collate "C",
    account text, status text, provider_reference text, receipt text
);
create temp table published_journals (
    payment_id uuid, sequence bigint, amount_minor bigint, booked boolean, in_range boolean,
    merchant_id text collate "C", wallet_id text collate "C", currency text collate "C", hash text
);
create temp table refused (origin text);
create temp table unjudged_successes (payment_id uuid, receipt text);
create index on unjudged_successes (payment_id);
create temp table in_flight (payment_id uuid);
create temp table account_changed (payment_id uuid);

-- See `Movement` in workspace.py.
create temp table movements (
    connector text, listed boolean, payment_id uuid, reference text, paid_in boolean, amount_minor bigint,
    currency text, at timestamptz, remark text
);

-- name: positions
select 'processor' as service, * from processor.positions
union all
select 'ledger', * from ledger.positions

-- name: copy_payments
-- A payment is in the range if it was unresolved at any time in it. So one that was scheduled long ago is checked
-- when it is paid. This query reads the raw snapshot on purpose: `intact` finds a snapshot that someone has edited.
insert into pg_temp.payments
select payment_id, amount_minor, created_at, version,
       created_at < coalesce(%(until)s::timestamptz, 'infinity') and case
           when created_at >= coalesce(%(since)s::timestamptz, '-infinity') then true
           else live.status not in ('succeeded', 'failed', 'cancelled')
                or (stored.step ->> 'at')::timestamptz >= %(since)s::timestamptz
       end,
       (stored."amountMinor", stored.status, stored.counterparty ->> 'account')
           is not distinct from (amount_minor::text, live.status, account),
       merchant_id, wallet_id, kind, currency, account, provider, live.status, provider_reference, receipt
from processor.payment_view live,
     json_to_record(snapshot) as stored ("amountMinor" text, status text, counterparty json, step json)

-- name: copy_journals
insert into pg_temp.journals
select payment_id, sequence, amount_minor, payment_version,
       at >= coalesce(%(since)s::timestamptz, '-infinity') and at < coalesce(%(until)s::timestamptz, 'infinity'),
       merchant_id, wallet_id, currency, entries, hash
from ledger.journal_chain

-- name: copy_wallets
insert into pg_temp.wallets
select merchant_id, wallet_id, currency, sequence, balances, hash from ledger.wallet_balances

-- name: copy_refusals
insert into pg_temp.refusals select payment_id, payment_version from ledger.judgements where refusal is not null

-- name: unresolved_endings
select distinct right(payment_id::text, 4) as ending from pg_temp.payments
where status not in ('succeeded', 'failed', 'cancelled')

-- name: sizes
select count(*) as payments, (select count(*) from pg_temp.journals where in_range) as journals,
       coalesce(array_agg(distinct connector), '{}') as connectors
from pg_temp.payments where in_range

-- name: count_in_flight
select count(*) from (
    select payment_id from pg_temp.payments
    where in_range and status in ('funding', 'ready', 'submitting', 'pending', 'unknown')
    union
    select payment_id from pg_temp.statuses where in_range and not (stored and booked)
) unsettled

-- name: counts
select kind, count(*) from pg_temp.differences group by kind order by kind

-- name: differences
select kind, payment_id::text, amount_minor, currency, reference, detail
from (
    select * from pg_temp.differences
    order by row_number() over (partition by kind order by payment_id, reference) limit %(limit)s
) some_of_each
order by kind, payment_id, reference

-- name: remember_run
insert into last_reconciliation (finished_at, differences) values (%(finished_at)s, %(differences)s)
on conflict (only_row) do update set finished_at = excluded.finished_at, differences = excluded.differences

-- name: last_run
select finished_at, differences from last_reconciliation
