-- name: apply
select count(*) from keep_winners(%(records)s::jsonb)

-- name: repeat_early_stops
select repeat_early_stops()

-- name: restore_endpoints
select restore_endpoints()

-- name: connectors
select connector from pauses union select connector from refused_passwords order by connector
