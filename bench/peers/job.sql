-- The peers' books: one hot wallet, a row for each payment, and two balanced entries for each step.
drop schema if exists peer cascade;
create schema peer;
create table peer.wallets (id int primary key, available bigint not null check (available >= 0), pending bigint not null)
    with (fillfactor = 10);
create table peer.payments (id uuid primary key, amount bigint not null, status text not null, reference text);
create table peer.entries (payment_id uuid not null, step text not null, account text not null, amount bigint not null,
                           primary key (payment_id, step, account));
insert into peer.wallets values (1, 1000000000000, 0);

-- Each step is one round trip, is safe to repeat, and takes the hot row last so as to hold it briefly.
create function peer.set_aside(payment uuid, cents bigint) returns void language plpgsql as $$
begin
    insert into peer.payments values (payment, cents, 'submitting') on conflict do nothing;
    if found then
        insert into peer.entries values (payment, 'set_aside', 'available', -cents), (payment, 'set_aside', 'pending', cents);
        update peer.wallets set available = available - cents, pending = pending + cents where id = 1;
    end if;
end $$;

create function peer.post(payment uuid, cents bigint, transfer text) returns void language plpgsql as $$
begin
    update peer.payments set status = 'succeeded', reference = transfer where id = payment and status = 'submitting';
    if found then
        insert into peer.entries values (payment, 'paid', 'pending', -cents), (payment, 'paid', 'provider', cents);
        update peer.wallets set pending = pending - cents where id = 1;
    end if;
end $$;
