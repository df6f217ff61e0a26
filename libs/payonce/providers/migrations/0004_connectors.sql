-- Every connector that a processor has been configured with. In the other tables of Payonce, a column called
-- `provider` holds a connector's name.
create table if not exists connectors (
    name          text primary key,
    provider      text not null,
    idempotent    boolean not null,
    receipt_scope text not null
);

grant select, insert, update on connectors to payonce_processor;
grant usage on schema providers to payonce_ledger;
grant select on connectors to payonce_recovery, payonce_ledger;
