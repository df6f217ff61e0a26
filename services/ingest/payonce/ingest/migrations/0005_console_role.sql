-- The console shows the consumer lag of the webhooks process. It must have no right to the endpoints, which
-- hold signing secrets, or to the kept callbacks.
grant usage on schema ingest to payonce_console;
grant select on positions to payonce_console;
