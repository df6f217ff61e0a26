-- name: live
select digest, holder, created_at from directory.live_keys where role = %(role)s

-- name: revoked_among
select digest
from json_to_recordset(%(keys)s::json) as known (digest text, holder text, "createdAt" timestamptz)
join directory.revocations using (holder)
where role = %(role)s and directory.revokes(revocations, digest, "createdAt")

-- name: find
select holder, revoked_at is not null as revoked, current
from directory.is_current() as current left join directory.keys on role = %(role)s and digest = %(digest)s
