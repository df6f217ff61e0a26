-- name: issue
insert into keys (digest, holder) values (%(digest)s, %(holder)s)

-- name: revoke
update keys set revoked_at = now()
where holder = %(holder)s and revoked_at is null and left(digest, 12) = coalesce(%(key_id)s, left(digest, 12))

-- name: list
select holder, left(digest, 12) as key_id, created_at, revoked_at from keys order by holder, created_at
