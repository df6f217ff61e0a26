-- name: register
insert into providers.connectors (name, provider, idempotent, receipt_scope)
values (%(name)s, %(provider)s, %(idempotent)s, %(receipt_scope)s)
on conflict (name) do update
set provider = excluded.provider, idempotent = excluded.idempotent, receipt_scope = excluded.receipt_scope

-- name: known
select name, idempotent from providers.connectors

-- name: further_scopes
select name, receipt_scope from providers.connectors where name <> provider

-- name: first_seen
select value from directory.first_seen where id = %(id)s
