-- Payments being asked about. Not in the changelog: rereading needs-recovery fills it again.
create table if not exists checks (
    payment_id   uuid primary key,
    provider     text not null,
    version      int not null default 0, -- of the payment, when its schedule began
    attempt      int not null default 0,
    done         int not null default 0,
    due_at       timestamptz, -- the next step of the schedule, if it has one
    prompted_at  timestamptz, -- when an extra query was last asked for, until one has been answered
    leased_until timestamptz not null default '-infinity',
    next_at      timestamptz generated always as (
        greatest(leased_until, case when prompted_at is not null then '-infinity'::timestamptz else due_at end)
    ) stored
);
create index if not exists checks_due on checks (provider, next_at);

-- `snapshot` is the latest record on escalated. The other columns are copies, for filters.
create table if not exists cases (
    case_id         uuid primary key,
    version         int not null,
    payment_id      uuid not null,
    payment_version int not null,
    payment_status  text not null,
    status          text not null,
    reason          text not null,
    provider        text not null,
    merchant_id     text not null,
    kind            text not null,
    currency        text not null,
    amount_minor    bigint not null,
    owner           text,
    proposed_by     text, -- set while a decision waits for approval
    opened_at       timestamptz not null,
    snapshot        jsonb compression lz4 not null
);
create index if not exists cases_by_payment on cases (payment_id);
create index if not exists cases_by_age on cases (status, opened_at, case_id);

-- Who did what. A case's own actions are in its snapshots too, and so outlive a restore.
create table if not exists audit (
    id       bigint generated always as identity primary key,
    at       timestamptz not null default now(),
    operator text not null,
    action   text not null,
    subject  text not null,
    detail   text
);
create index if not exists audit_by_operator on audit (operator, id);

-- The console's sign-ins. Each lasts only while its key is live.
create table if not exists sessions (
    digest     text primary key, -- of the cookie
    key_digest text not null,
    expires_at timestamptz not null,
    notice     jsonb -- what the next page will say about the last action
);

create table if not exists last_reconciliation (
    only_row    boolean primary key default true check (only_row),
    finished_at timestamptz not null,
    differences bigint not null
);

grant select, insert, update on last_reconciliation to payonce_recovery;
-- Statements reconciled through the console, so that any copy can show their progress and reports.
create table if not exists uploads (
    id         bigint generated always as identity primary key,
    at         timestamptz not null default now(),
    operator   text not null,
    name       text not null,
    applying   boolean not null,
    alive_at   timestamptz not null default now(),
    stage      text default 'Starting', -- null once it has ended
    failure    text,
    differences int,
    report     jsonb compression lz4
);
create unique index if not exists uploads_one_at_a_time on uploads ((true)) where stage is not null;

grant select, insert, update on uploads to payonce_recovery;
grant select, insert, update, delete on checks, sessions to payonce_recovery;
grant select, insert, update on cases to payonce_recovery;
grant select, insert on audit to payonce_recovery;
grant select on live_keys to payonce_ledger;
