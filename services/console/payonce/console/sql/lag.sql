-- name: positions
select 'processor' as process, * from processor.positions
union all select 'ledger', * from ledger.positions
union all select 'recovery', * from recovery.positions
union all select 'webhooks', * from ingest.positions
