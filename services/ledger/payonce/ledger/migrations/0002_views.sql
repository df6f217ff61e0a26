-- What other services may read. Each view refuses until the ledger has caught up.

create or replace view wallet_balances as
select merchant_id, wallet_id, currency, opened_at, sequence, balances, encode(hash, 'hex') as hash
from wallets where require_open();

create or replace view journal_chain as
select merchant_id, wallet_id, currency, sequence, at, kind, amount_minor, entries, balances, description,
       payment_id, payment_version, standing, journal_id, actor, releases, receipt, encode(hash, 'hex') as hash
from journals where require_open();

-- The books in their usual form, a row for each debit or credit.
create or replace view entries as
select merchant_id, wallet_id, currency, sequence, at, kind, payment_id,
       entry.key as account, entry.value::bigint as amount_minor
from journals, json_each_text(to_json(entries)) entry
where entry.value <> '0' and require_open();

-- Each version of a payment that was judged. The highest says what the ledger holds for it.
create or replace view judgements as
select payment_id, payment_version, standing, null as refusal
from journals where payment_id is not null and payment_version is not null and require_open()
union all
select payment_id, payment_version, standing, refusal from unbooked where require_open();

create or replace view holds as
select placed.journal_id as id, placed.kind, placed.merchant_id, placed.wallet_id, placed.currency,
       placed.amount_minor, placed.description, placed.at as placed_at, placed.actor as placed_by,
       released.at as released_at, released.actor as released_by
from journals placed left join journals released on released.releases = placed.journal_id
where placed.kind in ('hold', 'reserve') and require_open();

grant select on wallet_balances, journal_chain to payonce_ingest;
grant select on wallet_balances, journal_chain, entries, judgements, holds to payonce_ledger, payonce_recovery;
