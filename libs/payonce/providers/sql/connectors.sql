-- name: register
insert into providers.connectors (name, idempotent, first_accounts)
values (%(name)s, %(idempotent)s, %(accounts)s)
on conflict (name) do update set idempotent = excluded.idempotent
returning first_accounts

-- name: known
select name, idempotent from providers.connectors
