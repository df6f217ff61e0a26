-- name: request
insert into providers.unsent_holds (provider, requested_by, requested_at, paused_at)
values (%(connector)s, %(requested_by)s, %(now)s, %(now)s)
on conflict (provider) do update
set requested_by = excluded.requested_by, requested_at = %(now)s, paused_at = %(now)s, covers_until = null
