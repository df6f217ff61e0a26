-- Each provider's rate limit and breaker, shared by every copy of the processor and of recovery.
create table if not exists gates (
    provider text primary key,
    state    jsonb not null default '{}'
) with (fillfactor = 10);

grant usage on schema providers to payonce_processor, payonce_recovery;
grant select, insert, update on gates to payonce_processor, payonce_recovery;
