-- name: read
select state from providers.gates where provider = %(provider)s

-- name: lock
select state from providers.gates where provider = %(provider)s for update

-- name: add
insert into providers.gates (provider) values (%(provider)s) on conflict do nothing

-- name: save
update providers.gates set state = %(state)s where provider = %(provider)s
