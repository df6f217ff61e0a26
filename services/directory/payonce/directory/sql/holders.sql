-- name: keys
-- A holder that has never had a key gets one row, with no key in it.
with named as (
    select name from directory.holders where role = %(role)s
    union select merchant_id from directory.merchants where %(role)s = 'merchant'
)
select name, left(digest, %(id_length)s) as key_id, created_at, revoked_at,
       case when %(role)s = 'merchant' and name in (select merchant_id from directory.suspended_merchants)
                then 'suspended'
            when %(role)s = 'operator' and bool_and(revoked_at is not null) over (partition by name) then 'revoked'
            else 'active' end as status
from named left join directory.keys on role = %(role)s and holder = name
where %(name)s::text is null or lower(name) = lower(%(name)s)
order by name, created_at

-- name: is_recorded
select true from directory.holders where role = %(role)s and name = %(name)s

-- name: active_operators
select distinct holder from directory.live_keys where role = 'operator' order by holder
