create table if not exists webhook_endpoints (
    endpoint_id uuid primary key,
    merchant_id text not null,
    url         text not null,
    secret      text not null, -- signing needs the secret itself, so it cannot be hashed
    created_at  timestamptz not null default now()
);
create index if not exists webhook_endpoints_by_merchant on webhook_endpoints (merchant_id);

create table if not exists webhook_deliveries (
    delivery_id uuid primary key,
    endpoint_id uuid not null references webhook_endpoints on delete cascade,
    payment_id  uuid not null,
    version     int  not null,
    type        text not null,
    body        text not null,
    created_at  timestamptz not null default now(),

    status          text not null default 'pending' check (status in ('pending', 'delivered', 'abandoned')),
    next_attempt_at timestamptz default now(), -- during an attempt, the end of its lease
    failures        int   not null default 0,  -- since it was queued, or last redelivered
    attempts        jsonb not null default '[]',
    check ((status = 'pending') = (next_attempt_at is not null))
);
create index if not exists webhook_deliveries_due on webhook_deliveries (endpoint_id, next_attempt_at)
    where next_attempt_at is not null;
create index if not exists webhook_deliveries_by_age on webhook_deliveries (endpoint_id, created_at, delivery_id);
create index if not exists webhook_deliveries_by_payment on webhook_deliveries (payment_id);

grant select, insert, update, delete on webhook_endpoints, webhook_deliveries to payonce_ingest;
