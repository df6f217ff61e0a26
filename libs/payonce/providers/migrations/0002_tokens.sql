-- One access token for each provider app, shared by all copies.
create table if not exists tokens (
    app uuid primary key, -- derived from the consumer key, which is not stored
    token text,
    refresh_at timestamptz not null default 'epoch',
    -- The copy that is fetching the next token, and how long the others wait for it.
    claim uuid not null,
    claimed_until timestamptz not null
);

grant usage on schema providers to payonce_processor, payonce_recovery;
grant select, insert, update on tokens to payonce_processor, payonce_recovery;
