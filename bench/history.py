"""Fills a stack with settled payouts, far faster than paying each.

The first payout of every thousand goes through the services' own rules and is stored by their own code.
The rest are its copies under other ids. The simulator is not told, so Increase's list lacks them all.
"""

import asyncio
import json
import uuid
from collections.abc import Callable
from datetime import UTC, timedelta
from types import SimpleNamespace
from typing import Any

from psycopg.rows import dict_row
from pydantic_core import to_json as dump

from payonce.client.http import Client
from payonce.increase.connector import IncreaseConnector
from payonce.increase.settings import IncreaseSettings
from payonce.ledger import store as ledger
from payonce.ledger.books import Books, Head
from payonce.ledger.payments import PaymentSnapshot, decide
from payonce.local import seed
from payonce.local.stack import Stack
from payonce.processor.catch_up import apply_snapshots
from payonce.processor.rules.admission import AdmissionContext, admit
from payonce.processor.rules.judge import judge
from payonce.processor.rules.lifecycle import claim, fund
from payonce.processor.rules.steps import Policy
from payonce.runtime.admin import Admin
from payonce.runtime.database import Connection, Database, execute, fetch_one, fetch_value, to_json
from payonce.runtime.migrations import SERVICES
from payonce.runtime.producer import Outgoing, Producer
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence
from payonce.schemas.ledger import Accounts, WalletKey, journal_hash
from payonce.schemas.payments import Payment
from payonce.schemas.requests import PaymentRequested
from payonce.schemas.topics import Topic

_AT_ONCE = 1000
_AMOUNT_MINOR = 125_50
_INCREASE = IncreaseConnector("increase", IncreaseSettings())
_POLICY = Policy(UTC, *[timedelta(seconds=30)] * 4)
_WRITTEN = (Topic.PAYMENT_REQUESTED, Topic.PROVIDER_RESULT, Topic.PAYMENT_STATUS, Topic.LEDGER_RESULT)

_HEAD = """select sequence, changed_at as at, to_json(balances) as balances, encode(hash, 'hex') as hash
from wallets where (merchant_id, wallet_id, currency) = (%(merchant_id)s, %(wallet_id)s, %(currency)s)"""
_COLUMNS = """select string_agg(quote_ident(attname), ', ' order by attnum) from pg_attribute
where attrelid = 'payments'::regclass and attnum > 0 and not attisdropped and attgenerated = ''"""
_SKIP_TO = """insert into offsets (topic, partition, next_offset)
select %(topic)s, key::int, value::bigint from json_each_text(%(ends)s::json)
on conflict (topic, partition) do update set next_offset = excluded.next_offset"""


def fill(stack: Stack, count: int, report: Callable[[int], None] = lambda done: None) -> None:
    """Adds `count` USD payouts to the topics, the payments and the books, in a wallet of their own.

    The stack must have its ledger, and nothing in flight: its processes are stopped meanwhile, and
    start again at the topics' new ends.
    """
    wallet = WalletKey(stack.merchant_id, f"history-{uuid.uuid4().hex[:8]}", "USD")
    with Client(stack.ledger_url, stack.operator_keys[0]) as api:
        seed.fund_wallet(api, *wallet, count * _AMOUNT_MINOR // 100 + 1)
    processes = [name for names in stack.copies.values() for name in names]
    for name in processes:
        stack.stop(name)
    asyncio.run(_fill(stack, wallet, count, report))
    stack.start(*processes)


async def _fill(stack: Stack, wallet: WalletKey, count: int, report: Callable[[int], None]) -> None:
    async with (
        await _as_owner(stack, "processor") as payments,
        await _as_owner(stack, "ledger") as books,
        Producer(stack.settings.kafka, "payonce-history") as producer,
    ):
        row = await fetch_one(books, _HEAD, **wallet._asdict())
        head = Head(row["at"], row["sequence"], Accounts(**row["balances"]), row["hash"])
        for done in range(0, count, _AT_ONCE):
            ids = [str(uuid.uuid4()) for _ in range(min(_AT_ONCE, count - done))]
            request, evidence, snapshots = _life(wallet, ids[0])
            await apply_snapshots(payments, snapshots)
            # Postgres stores the payments while the journals are hashed, and both while Kafka is written.
            copying = asyncio.create_task(_copy_payment(payments, ids))
            journals, head = await asyncio.to_thread(_journals, wallet, head, snapshots, ids)
            told = [(Topic.PAYMENT_REQUESTED, request), (Topic.PROVIDER_RESULT, evidence)]
            told += [(Topic.PAYMENT_STATUS, snapshot) for snapshot in snapshots]
            records = [
                Outgoing(topic, id, text.replace(ids[0], id))
                for topic, text in ((topic, to_json(event)) for topic, event in told)
                for id in ids
            ]
            rows = "[" + ",".join(journal.value for journal in journals) + "]"
            await asyncio.gather(
                copying,
                execute(books, ledger.SQL["add_journals"], rows=rows),
                producer.write(records + journals),
            )
            report(done + len(ids))
        await payments.execute("analyze payments")
        await books.execute("analyze journals")
    ends = {topic: json.dumps(Admin(stack.settings.kafka).ends(topic)) for topic in _WRITTEN}
    for service in SERVICES:
        async with (
            Database(stack.database_url, service, size=1) as database,
            database.connection() as connection,
        ):
            for topic in _WRITTEN:
                await execute(connection, _SKIP_TO, topic=topic, ends=ends[topic])


async def _as_owner(stack: Stack, schema: str) -> Connection:
    connection = await Connection.connect(stack.database_url, autocommit=True, row_factory=dict_row)
    await connection.execute(f"set search_path = {schema}; set synchronous_commit = off; set jit = off")
    return connection


def _life(wallet: WalletKey, payment_id: str) -> tuple[PaymentRequested, Evidence, list[Payment]]:
    now = utc_now()
    request = PaymentRequested(
        **wallet._asdict(),
        payment_id=payment_id,
        batch_id=str(uuid.uuid4()),
        kind="payout",
        amount_minor=_AMOUNT_MINOR,
        counterparty={"account": "account-001", "name": "Acme Supplies"},
        description="Invoice 1042",
    )
    evidence = Evidence(
        evidence_id="reply/1",
        payment_id=payment_id,
        at=now,
        provider="increase",
        source="reply",
        attempt=1,
        outcome="succeeded",
        provider_reference=f"transfer_{payment_id}",
        amount_minor=_AMOUNT_MINOR,
    )
    submission = dump({"amount": _AMOUNT_MINOR, "note": "as long as a real one".ljust(180)}).decode()
    funding = admit(request, _INCREASE, AdmissionContext("main"), now, now, _POLICY)
    ready = fund(funding, None, now)
    submitting = claim(ready, "history", lambda _: submission, timedelta(days=1), now, _POLICY)
    return request, evidence, [funding, ready, submitting, judge(submitting, evidence, now, _POLICY)]


async def _copy_payment(connection: Connection, ids: list[str]) -> None:
    columns, cursor = await fetch_value(connection, _COLUMNS), connection.cursor()
    async with cursor.copy(
        f"copy (select {columns} from payments where payment_id = %s) to stdout", ids[:1]
    ) as out:
        [row] = [bytes(line).decode() async for line in out]
    async with cursor.copy(f"copy payments ({columns}) from stdin") as copy:
        await copy.write("".join(row.replace(ids[0], id) for id in ids[1:]))


def _journals(
    wallet: WalletKey, head: Head, life: list[Payment], ids: list[str]
) -> tuple[list[Outgoing], Head]:
    books = Books({wallet: head}, utc_now())
    decide(books, {}, [PaymentSnapshot(**vars(snapshot)) for snapshot in life])
    patterns = [(dict(vars(journal)), json.loads(to_json(journal))) for journal in books.snapshots]
    sequence, seal, balances = head.sequence, head.hash, dict(vars(head.balances))
    journals = []
    for id in ids:
        for fields, record in patterns:
            sequence += 1
            after: dict[str, Any] = {
                name: minor + record["entries"][name] for name, minor in balances.items()
            }
            fields.update(sequence=sequence, payment_id=id, balances=SimpleNamespace(**after))
            seal, balances = journal_hash(seal, fields), after
            record.update(sequence=sequence, paymentId=id, balances=after, hash=seal)
            journals.append(Outgoing(Topic.LEDGER_RESULT, id, dump(record).decode()))
    return journals, Head(books.heads[wallet].at, sequence, Accounts(**balances), seal)
