-- A wallet's pool is set when the wallet is opened. The service has no right to change it.
alter table wallets add column if not exists pool text not null default 'main';
grant insert (pool) on wallets to payonce_ledger;

-- Each time that an operator closed or reopened a wallet. `sequence` is the wallet's last journal at that time.
-- There is no foreign key, because a catch-up may read one of these before the record that opened the wallet.
create table if not exists wallet_status_changes (
    merchant_id text collate "C" not null,
    wallet_id   text collate "C" not null,
    currency    text collate "C" not null,
    version     int         not null,
    status      text        not null check (status in ('open', 'closed')),
    sequence    bigint      not null,
    at          timestamptz not null,
    actor       text,
    primary key (merchant_id, wallet_id, currency, version)
);
create or replace trigger append_only before update or delete or truncate on wallet_status_changes
for each statement execute function refuse_change();
grant select, insert on wallet_status_changes to payonce_ledger;

-- A wallet is closed while its latest status change says so and no journal has followed that change.
-- This gives the same answer in whatever order a catch-up reads the records.
create or replace view wallet_statuses as
select merchant_id, wallet_id, currency, pool, coalesce(latest.version, 0) as version,
       coalesce(latest.status = 'closed' and latest.sequence >= w.sequence, false) as closed
from wallets w left join lateral (
    select version, status, sequence from wallet_status_changes change
    where (change.merchant_id, change.wallet_id, change.currency) = (w.merchant_id, w.wallet_id, w.currency)
    order by version desc limit 1
) latest on true;
grant select on wallet_statuses to payonce_ledger;

-- For other services. It answers while the ledger is down, because a wallet's pool never changes.
-- That a wallet is missing or closed can be trusted only after `require_all_wallets()`.
create or replace view wallet_pools as
select merchant_id, wallet_id, currency, pool, closed from wallet_statuses;
grant select on wallet_pools to payonce_ingest, payonce_processor, payonce_recovery, payonce_ledger;

-- The start of the database after which the ledger last caught up. Since then the database has had every wallet,
-- whether or not the ledger is still running.
create table if not exists caught_up (
    only_row       boolean primary key default true check (only_row),
    database_start text
);
insert into caught_up default values on conflict do nothing;
grant update on caught_up to payonce_ledger;
grant select on caught_up to payonce_processor;

create or replace function require_all_wallets() returns boolean language plpgsql stable as $$
begin
    if not exists (select from ledger.caught_up where database_start = directory.database_start()) then
        raise exception 'a wallet is missing or closed, and the ledger has not caught up since Postgres started'
            using errcode = 'object_not_in_prerequisite_state';
    end if;
    return true;
end $$;
