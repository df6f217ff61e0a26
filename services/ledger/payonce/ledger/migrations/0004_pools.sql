alter table wallets add column if not exists pool text not null default 'main';

-- For admission and ingest. It answers while the ledger is down, because a wallet's pool never changes.
-- That a wallet is missing or closed can be trusted only after `require_open()`.
create or replace view wallet_pools as
select merchant_id, wallet_id, currency, pool, false as closed from wallets;

grant select on wallet_pools to payonce_ingest, payonce_processor;
