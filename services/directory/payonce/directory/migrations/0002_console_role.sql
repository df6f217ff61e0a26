-- The console checks sign-ins, lists operators, shows the audit log and pauses connectors. A reconciliation reads
-- `first_seen`. The console must have no right to `records` or `endpoint_secrets`, which hold encrypted secrets.
grant usage on schema directory to payonce_console;
grant select on caught_up, unpublished, keys, live_keys, audit, pauses, first_seen to payonce_console;

-- The types of record that each role may save. `%` stands for any text.
create or replace view writers (type_pattern, writer) as values
    ('merchant.%', 'payonce_ingest'),
    ('endpoint.%', 'payonce_ingest'),
    ('operator.%', 'payonce_recovery'),
    ('audit.%', 'payonce_recovery'),
    ('connector.%', 'payonce_recovery'),
    ('connector.%', 'payonce_processor'),
    ('audit.entry', 'payonce_console'),
    ('connector.pause_set', 'payonce_console'),
    ('connector.passwords_refused', 'payonce_console'); -- a resume empties this list

-- How a service changes the directory. Each role may write only its own types of record here. The processor
-- and recovery also run the catch-up, which applies every type, so their roles must be trusted with all of it.
create or replace function save(given jsonb) returns void
language plpgsql security definer set search_path = directory, pg_temp as $$
declare
    caller constant name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    one jsonb;
begin
    for one in select jsonb_array_elements(given) loop
        if not exists (
            select from writers where one ->> 'type' like type_pattern and pg_has_role(caller, writer, 'member')
        ) then
            raise exception '% may not write a record of type %', caller, one ->> 'type'
                using errcode = 'insufficient_privilege';
        end if;
        -- A later record with the same id would win, and so would rewrite the audit log.
        if one ->> 'type' = 'audit.entry'
           and exists (select from records where type = 'audit.entry' and id = one ->> 'id') then
            raise exception '% may not replace an audit entry', caller using errcode = 'insufficient_privilege';
        end if;
        if one ->> 'type' in ('connector.pause_set', 'merchant.status_set') then
            perform from caught_up for share; -- the catch-up must not finish while we decide whether this is early
            delete from early_stops where (type, id) = (one ->> 'type', one ->> 'id');
            if (one ? 'pausedBy' or one ->> 'status' = 'suspended') and not is_current() then
                insert into early_stops values (one ->> 'type', one ->> 'id', one);
            end if;
        end if;
    end loop;
    perform store_and_queue(given);
end $$;
