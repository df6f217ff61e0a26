-- Every connector that a process has been configured with. In the other tables of Payonce, a column called
-- `provider` holds a connector's name.
create table if not exists connectors (
    name           text primary key,
    idempotent     boolean not null,
    first_accounts text[] not null, -- its account digests when it was first seen, without their sources
    first_source   text -- the rest of those digests, which only a processor is sure to know
);

grant select, insert, update (idempotent, first_source) on connectors to payonce_processor, payonce_recovery;
