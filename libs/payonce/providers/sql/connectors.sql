-- name: register
insert into providers.connectors as known (name, idempotent, first_accounts, first_source)
values (%(name)s, %(idempotent)s, %(accounts)s, %(source)s)
on conflict (name) do update
set idempotent = excluded.idempotent, first_source = coalesce(known.first_source, excluded.first_source)
returning first_accounts, first_source

-- name: known
select name, idempotent from providers.connectors
