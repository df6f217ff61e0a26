-- The console shows and reconciles payments.
grant usage on schema processor to payonce_console;
grant select on payment_view, payment_facts, payment_steps, conflict_view, positions, unpublished to payonce_console;
