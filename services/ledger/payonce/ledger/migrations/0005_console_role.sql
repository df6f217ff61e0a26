-- The console shows and reconciles the books.
grant usage on schema ledger to payonce_console;
grant select on wallet_balances, wallet_pools, journal_chain, judgements, positions, unpublished to payonce_console;
