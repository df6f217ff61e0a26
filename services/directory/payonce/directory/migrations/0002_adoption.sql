-- Copies into the directory what an earlier release kept in the services' own tables.
--
-- The database may be a restored backup, and the topic may already hold newer records. So every record here has
-- `adoptedAt`, which ranks it below them, and an id that comes out the same each time.
do $$
declare
    adopted constant jsonb := jsonb_build_object('schemaVersion', 1, 'at', now(), 'adoptedAt', now());
    source record;
    found_records jsonb;
begin
    if exists (select from records) then
        return;
    end if;
    -- Each query gives the fields of its records. A table is missing if only some services have been migrated.
    for source in
        with key_tables (role, name) as (values ('merchant', 'ingest.keys'), ('operator', 'recovery.keys'))
        select name, format($q$select distinct '%s.added' as type, holder as id from %s$q$, role, name) as query
        from key_tables
        union all
        select name, format($q$select '%s.key_issued' as type, digest as id, holder, created_at as at
                               from %s$q$, role, name)
        from key_tables
        union all
        select name, format($q$select '%s.keys_revoked' as type, holder || '/' || left(digest, 12) as id, holder,
                                      left(digest, 12) as "keyId", revoked_at as at
                               from %s where revoked_at is not null$q$, role, name)
        from key_tables
        union all
        select name, format($q$select distinct 'merchant.added' as type, merchant_id as id from %s$q$, name)
        from unnest(array['ledger.wallets', 'processor.payments', 'ingest.webhook_endpoints']) as name
        union all
        -- A connector that is not paused gets a record too, so that an older backup's pause does not return.
        select 'providers.gates', $q$select 'connector.pause_set' as type, provider as id,
                                            state ->> 'heldBy' as "pausedBy" from providers.gates$q$
        union all
        -- SQL cannot encrypt the secrets. The webhooks process adds them when it starts.
        select 'ingest.webhook_endpoints', $q$select 'endpoint.added' as type, endpoint_id as id, url,
                                                     merchant_id as "merchantId", created_at as at
                                              from ingest.webhook_endpoints$q$
        union all
        -- The old table has a row for each subject of an action.
        select 'recovery.audit', $q$
            select 'audit.entry' as type, at, operator, action, detail, array_agg(subject order by id) as subjects,
                   encode(substr(sha256(convert_to(concat_ws(' ', min(id), extract(epoch from at)), 'UTF8')), 1, 16),
                          'hex')::uuid as id
            from (select *, (row_number() over (partition by at, operator, action, detail order by id) - 1) / 5000
                         as part from recovery.audit) as numbered
            group by at, operator, action, detail, part$q$
    loop
        if to_regclass(source.name) is not null then
            for found_records in execute format(
                'select jsonb_agg($1 || jsonb_strip_nulls(fields))
                 from (select to_jsonb(one) as fields, row_number() over () / 500 as part from (%s) as one) as numbered
                 group by part', source.query) using adopted
            loop
                perform store_and_queue(found_records);
            end loop;
        end if;
    end loop;
    if exists (select from records) then
        perform store_and_queue(jsonb_build_array(adopted || '{"type": "adoption.finished", "id": "format-1"}'));
    end if;
end $$;
