-- The console shows, pauses and resumes connectors. It must have no right to `tokens`.
grant usage on schema providers to payonce_console;
grant select, insert (provider), update (state) on gates to payonce_console;
