-- name: work_left
select count(*) filter (where settled), count(*) filter (where not settled),
       (select count(*) from recovery.checks),
       (select count(*) from processor.outbox) + (select count(*) from recovery.outbox)
           + (select count(*) from ledger.outbox)
from (select status in ('succeeded', 'failed', 'cancelled', 'escalated') as settled from processor.payments) payments

-- name: positions
-- Every consumer's position. A service's row for its own changelog is left out, because it is the publisher's.
select topic, partition, next_offset from processor.offsets
where topic not in ('payment-status', 'payment-notes', 'dead-letter')
union all
select topic, partition, next_offset from recovery.offsets where topic <> 'escalated'
union all
select topic, partition, next_offset from ledger.offsets where topic <> 'ledger-result'
