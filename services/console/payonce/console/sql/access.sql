-- name: open_session
with expired as (delete from sessions where expires_at < now())
insert into sessions (digest, key_digest, expires_at) values (%(digest)s, %(key_digest)s, now() + %(lifetime)s)

-- name: session
select key_digest, notice from sessions where digest = %(digest)s and expires_at > now()

-- name: set_notice
update sessions set notice = %(notice)s::jsonb where digest = %(digest)s

-- name: close_session
delete from sessions where digest = %(digest)s

-- name: operators
select distinct holder from directory.live_keys where role = 'operator' order by holder

-- name: audit
-- A page starts at the entry that the cursor names.
select entry_id, at, operator, action, detail, jsonb_array_length(subjects) as count, subjects ->> 0 as subject
from directory.audit
where (%(operator)s::text is null or operator = %(operator)s)
  and (%(cursor)s::text is null
       or (at, entry_id) <= ((select at from directory.audit where entry_id = %(cursor)s), %(cursor)s))
order by at desc, entry_id desc limit %(limit)s

-- name: audit_subjects
select jsonb_array_elements_text(subjects) as subject from directory.audit where entry_id = %(entry_id)s
