-- name: request
insert into providers.unsent_holds (provider, requested_by, requested_at, paused_at)
values (%(connector)s, %(requested_by)s, %(now)s, %(now)s)
on conflict (provider) do update
set requested_by = excluded.requested_by, requested_at = %(now)s, paused_at = %(now)s, covers_until = null

-- name: restore
insert into providers.unsent_holds (provider, requested_by, requested_at, paused_at)
values (%(connector)s, %(requested_by)s, %(requested_at)s, %(now)s)
on conflict do nothing

-- name: recorded_pause
select paused_by, restore_hold_by, at from directory.pauses where connector = %(connector)s
