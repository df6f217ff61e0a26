-- Each version of a file that a client began to send. Only a warning rests on it, never a payment.
create table if not exists payment_files (
    merchant_id text not null,
    batch_id    uuid not null,
    fingerprint uuid not null,
    name        text not null,
    expected    int  not null, -- the batch's size once the whole file has arrived
    started_at  timestamptz not null,
    primary key (merchant_id, batch_id, fingerprint)
);
create index if not exists payment_files_by_age on payment_files (merchant_id, started_at);

grant select, insert, update on payment_files to payonce_ingest;
