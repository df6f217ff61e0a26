-- The console has no schema of its own. It works in this one, and recovery publishes what operators do there.
grant usage on schema recovery to payonce_console;
grant select, insert, update (notice), delete on sessions to payonce_console;
grant select, insert, update on uploads, last_reconciliation, cases to payonce_console;
grant select on positions, unpublished to payonce_console;

-- A recheck asks for an extra query. The console cannot change a payment's schedule of queries.
grant select (payment_id, prompted_at), insert (payment_id, provider, prompted_at), update (prompted_at)
    on checks to payonce_console;

-- A reconciliation first checks that Kafka is the cluster that this database belongs to.
grant select, insert on cluster to payonce_console;
grant select on topics to payonce_console;

-- Recovery publishes whatever is in its outbox, and its Kafka user may write the directory's topic. Without this
-- check, the console could queue a record there that issues a key. Each line of a row starts with its topic.
create or replace function require_case_topics() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if exists (select from string_to_table(new.events, E'\n') as line
               where split_part(line, E'\t', 1) not in ('escalated', 'provider-result')) then
        raise exception '% may queue records only for escalated and provider-result', current_user
            using errcode = 'insufficient_privilege';
    end if;
    return new;
end $$;
create or replace trigger console_topics before insert on outbox
for each row when (not pg_has_role('payonce_recovery', 'member')) execute function require_case_topics();
grant select (id), insert (events) on outbox to payonce_console;
