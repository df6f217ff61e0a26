-- name: usable
-- The shared token, unless it is due for renewal or is the one that the caller saw rejected.
select token, extract(epoch from refresh_at - now())::float8 as seconds_left
from providers.tokens
where app = %(app)s and refresh_at > now() and token is distinct from %(unwanted)s;

-- name: claim
-- Changes a row only if a new token is still needed and no other copy is fetching one.
insert into providers.tokens as t (app, claim, claimed_until)
values (%(app)s, %(claim)s, now() + make_interval(secs => %(seconds)s))
on conflict (app) do update set claim = excluded.claim, claimed_until = excluded.claimed_until
where t.claimed_until <= now() and (t.refresh_at <= now() or t.token = %(unwanted)s);

-- name: store
update providers.tokens
set token = %(token)s, refresh_at = now() + make_interval(secs => %(seconds)s), claimed_until = '-infinity'
where app = %(app)s and claim = %(claim)s;

-- name: release
update providers.tokens set claimed_until = '-infinity' where app = %(app)s and claim = %(claim)s;
