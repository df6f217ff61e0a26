-- name: save
select directory.save(%(records)s::jsonb)

-- name: time_after
select directory.time_after(%(type)s, %(id)s)

-- name: is_current
select directory.is_current()

-- name: mark_current
update directory.caught_up set database_start = directory.database_start()

-- name: is_publishing
-- The publisher holds this lock while it publishes.
select not pg_try_advisory_xact_lock_shared(hashtext('directory'), 3)

-- name: all_published
select not exists (select from directory.unpublished)

-- name: refused_passwords
select digest from directory.refused_passwords where connector = %(connector)s
