-- name: read
select state from providers.gates where provider = %(connector)s

-- name: lock
select state from providers.gates where provider = %(connector)s for update

-- name: add
insert into providers.gates (provider) values (%(connector)s) on conflict do nothing

-- name: save
update providers.gates set state = %(state)s where provider = %(connector)s
