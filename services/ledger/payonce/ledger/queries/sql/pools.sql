-- name: states
select wallet.* from json_array_elements(%(keys)s::json) as key, lateral (
    select merchant_id, wallet_id, currency, pool, closed from ledger.wallet_pools
    where (merchant_id, wallet_id, currency) = (key ->> 0, key ->> 1, key ->> 2)
    offset 0 -- keeps this an index look-up for each key
) as wallet

-- name: pools
select currency, pool from ledger.wallet_pools where (merchant_id, wallet_id) = (%(merchant_id)s, %(wallet_id)s)

-- name: pools_of_merchant
select distinct pool from ledger.wallet_pools where merchant_id = %(merchant_id)s
