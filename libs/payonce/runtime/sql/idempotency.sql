-- name: lease
-- Changes no row if the key is finished, in flight, or belongs to another request.
insert into idempotency as known (caller, key, fingerprint, leased_until)
values (%(caller)s, %(key)s, %(fingerprint)s, now() + make_interval(secs => %(seconds)s))
on conflict (caller, key) do update set leased_until = excluded.leased_until
where known.status is null and known.leased_until <= now() and known.fingerprint = excluded.fingerprint

-- name: find
select fingerprint, status, body from idempotency where caller = %(caller)s and key = %(key)s

-- name: finish
-- With a null status, this only ends the lease. It never replaces a stored answer.
update idempotency set status = %(status)s, body = %(body)s, leased_until = now()
where caller = %(caller)s and key = %(key)s and status is null
