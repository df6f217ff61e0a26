-- Minor units for each of a wallet's accounts. Credits are positive.
do $$
begin
    create type accounts as (
        available bigint, pending bigint, held bigint, reserved bigint, owed bigint,
        providers bigint, deposits bigint, adjustments bigint, fees bigint
    );
exception when duplicate_object then null;
end $$;

create or replace function plus(a accounts, b accounts) returns accounts language sql immutable
return row(
    a.available + b.available, a.pending + b.pending, a.held + b.held, a.reserved + b.reserved,
    a.owed + b.owed, a.providers + b.providers, a.deposits + b.deposits, a.adjustments + b.adjustments,
    a.fees + b.fees
)::accounts;

-- A wallet's row is the head of its chain of journals. Only the trigger on journals moves it.
create table if not exists wallets (
    merchant_id text collate "C" not null,
    wallet_id   text collate "C" not null,
    currency    text collate "C" not null,
    opened_at   timestamptz not null,
    sequence    bigint      not null default 0,
    changed_at  timestamptz,
    balances    accounts    not null default row(0, 0, 0, 0, 0, 0, 0, 0, 0),
    hash        bytea       not null default '',
    primary key (merchant_id, wallet_id, currency)
) with (fillfactor = 50);

-- A journal and its entries are one row, so it is written whole and nothing can be added to it later.
create table if not exists journals (
    merchant_id     text collate "C" not null,
    wallet_id       text collate "C" not null,
    currency        text collate "C" not null,
    sequence        bigint      not null,
    at              timestamptz not null,
    kind            text        not null,
    amount_minor    bigint      not null check (amount_minor > 0),
    entries         accounts    not null,
    balances        accounts    not null,
    description     text        not null default '',
    payment_id      uuid,
    payment_version int,
    standing        text,
    journal_id      uuid,
    actor           text,
    releases        uuid,
    receipt         text,
    hash            bytea       not null,
    primary key (merchant_id, wallet_id, currency, sequence),
    -- Of a composite, `is not null` means that no part is.
    constraint journal_balances check (
        entries is not null and
        (entries).available + (entries).pending + (entries).held + (entries).reserved + (entries).owed
        + (entries).providers + (entries).deposits + (entries).adjustments + (entries).fees = 0
    ),
    constraint never_overdrawn check (
        least((balances).available, (balances).pending, (balances).held, (balances).reserved, -(balances).owed) >= 0
    ),
    constraint journal_has_one_cause check (
        (payment_id is not null and payment_version is not null) <> (journal_id is not null)
    )
);
-- No query filters on these, and sampling them would be most of the cost of each analyze.
alter table journals alter entries set statistics 0, alter balances set statistics 0, alter hash set statistics 0;
create index if not exists journals_by_time on journals (merchant_id, wallet_id, currency, at, sequence);
create unique index if not exists journals_by_payment on journals (payment_id, payment_version)
    where payment_id is not null;
create unique index if not exists journals_by_id on journals (journal_id) where journal_id is not null;
create unique index if not exists journals_by_release on journals (releases) where releases is not null;
create index if not exists journals_of_holds on journals (kind, journal_id) where kind in ('hold', 'reserve');

-- The versions of payments that were judged and needed no journal. The others are known by their journals.
create table if not exists unbooked (
    payment_id      uuid not null,
    payment_version int  not null,
    standing        text not null,
    refusal         text,
    primary key (payment_id, payment_version)
);

-- Checks a statement's journals against their wallets, then moves each wallet once.
-- The primary key stops two transactions from both continuing a wallet from the same place.
create or replace function post_journals() returns trigger
language plpgsql security definer set search_path = ledger, pg_temp as $$
declare
    broken bigint;
begin
    with linked as (
        select merchant_id, wallet_id, currency, sequence, at, entries, balances, hash,
               lag(sequence) over chain as sequence_before,
               lag(at) over chain as at_before,
               lag(balances) over chain as balances_before,
               lead(sequence) over chain is null as is_last
        from added
        window chain as (partition by merchant_id, wallet_id, currency order by sequence)
    ), moved as (
        update wallets w set sequence = j.sequence, changed_at = j.at, balances = j.balances, hash = j.hash
        from linked j
        where j.is_last and (w.merchant_id, w.wallet_id, w.currency) = (j.merchant_id, j.wallet_id, j.currency)
    )
    select count(*) into broken
    from linked j
    left join lateral (
        select * from wallets w
        where j.sequence_before is null
          and (w.merchant_id, w.wallet_id, w.currency) = (j.merchant_id, j.wallet_id, j.currency)
        offset 0 -- keeps this a look-up for each wallet's first journal alone
    ) w on true
    where j.sequence is distinct from coalesce(j.sequence_before, w.sequence) + 1
       or j.at < coalesce(j.at_before, w.changed_at, w.opened_at)
       or j.balances is distinct from plus(coalesce(j.balances_before, w.balances), j.entries);
    if broken > 0 then
        raise exception 'a journal must follow on from its wallet: next in sequence and time, with its balances moved by its entries'
            using errcode = 'check_violation';
    end if;
    return null;
end $$;
revoke execute on function post_journals from public;

create or replace trigger post after insert on journals
referencing new table as added for each statement execute function post_journals();

-- The service's role lacks these rights anyway. This stops a slip of the owner's too.
create or replace function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the books are append-only: correct them with a new journal'
        using errcode = 'insufficient_privilege';
end $$;

create or replace trigger append_only before update or delete or truncate on journals
for each statement execute function refuse_change();
create or replace trigger append_only before update or delete or truncate on unbooked
for each statement execute function refuse_change();
create or replace trigger only_journals_move_it before update or delete or truncate on wallets
for each statement when (pg_trigger_depth() = 0) execute function refuse_change();

-- Locking a row takes the right to update it, which the service does not have.
create or replace function lock_wallets(keys json) returns setof wallets
language plpgsql security definer set search_path = ledger, pg_temp as $$
begin
    return query
    select w.*
    from (select key ->> 0, key ->> 1, key ->> 2 from json_array_elements(keys) key order by 1, 2, 3)
         as wanted (merchant_id, wallet_id, currency),
    lateral (
        select * from wallets w
        where (w.merchant_id, w.wallet_id, w.currency) = (wanted.merchant_id, wanted.wallet_id, wanted.currency)
        for no key update
    ) w;
end $$;
revoke execute on function lock_wallets from public;

grant execute on function lock_wallets to payonce_ledger;
grant select, insert (merchant_id, wallet_id, currency, opened_at) on wallets to payonce_ledger;
grant select, insert on journals, unbooked to payonce_ledger;
