"""Reads the services' tables, and makes the records that each lost topic must get."""

from collections.abc import AsyncGenerator, Collection, Iterator
from datetime import datetime

from psycopg.rows import DictRow
from pydantic import TypeAdapter

from payonce.processor.rules.lifecycle import ask_recovery
from payonce.processor.store import HISTORY, read_snapshot
from payonce.rebuild.payments import notes_of, request_of, snapshots_of
from payonce.recovery.case_store import read_cases
from payonce.recovery.rules.cases import decision_of
from payonce.runtime.database import Connection, load_queries
from payonce.schemas.base import Event
from payonce.schemas.dead_letters import DeadLetter
from payonce.schemas.directory import DirectoryEvent, DirectoryRecord
from payonce.schemas.ledger import FundingRefused, Journal, Noted, WalletOpened, WalletStatusChanged
from payonce.schemas.requests import BatchCancelRequested, PaymentCancelRequested
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.rebuild", "rebuild")
_DIRECTORY_RECORD = TypeAdapter[DirectoryEvent](DirectoryRecord)

# A record, and when it was first written. Reconciliation finds a period's records by that time.
DatedRecords = Iterator[tuple[Topic, Event, datetime]]


def _payments(row: DictRow, now: datetime) -> DatedRecords:
    payment, history = read_snapshot(row["snapshot"]), HISTORY.validate_json(row["history"], extra="forbid")
    yield Topic.PAYMENT_REQUESTED, request_of(payment), payment.created_at
    yield from ((Topic.PAYMENT_STATUS, one, one.step.at) for one in snapshots_of(payment, history))
    yield from ((Topic.PAYMENT_NOTES, one, payment.step.at) for one in notes_of(payment, history))


def _cancels(row: DictRow, now: datetime) -> DatedRecords:
    merchant_id, target_id = row["merchant_id"], row["target_id"]
    if row["target"] == "batch":
        yield Topic.PAYMENT_NOTES, BatchCancelRequested(merchant_id=merchant_id, batch_id=target_id), now
    else:
        yield Topic.PAYMENT_NOTES, PaymentCancelRequested(merchant_id=merchant_id, payment_id=target_id), now


def _unanswered_payments(row: DictRow, now: datetime) -> DatedRecords:
    """Hands the payment to recovery again. Its first record, or its escalation, may have been lost."""
    payment = read_snapshot(row["snapshot"])
    yield Topic.NEEDS_RECOVERY, ask_recovery(payment, payment.reason or "pending_too_long", now), now


def _dead_letters(row: DictRow, now: datetime) -> DatedRecords:
    letter = DeadLetter.model_validate_json(row["letter"])
    yield Topic.DEAD_LETTER, letter, letter.at


def _cases(row: DictRow, now: datetime) -> DatedRecords:
    [case] = read_cases([row])
    yield Topic.ESCALATED, case, case.actions[-1].at


def _approved_cases(row: DictRow, now: datetime) -> DatedRecords:
    """Sends the decision again. If the processor has already applied it, it ignores the repeat."""
    [case] = read_cases([row])
    if decision := decision_of(case.model_copy(update={"type": "case.approved"})):
        yield Topic.PROVIDER_RESULT, decision, now


def _wallets(row: DictRow, now: datetime) -> DatedRecords:
    yield Topic.LEDGER_RESULT, WalletOpened(**row), row["at"]


def _wallet_status_changes(row: DictRow, now: datetime) -> DatedRecords:
    yield Topic.LEDGER_RESULT, WalletStatusChanged(**row), row["at"]


def _journals(row: DictRow, now: datetime) -> DatedRecords:
    yield Topic.LEDGER_RESULT, Journal(**row), row["at"]


def _unbooked(row: DictRow, now: datetime) -> DatedRecords:
    yield (
        Topic.LEDGER_RESULT,
        FundingRefused(**row, reason=row["refusal"]) if row["refusal"] else Noted(**row),
        row["at"],
    )


def _directory(row: DictRow, now: datetime) -> DatedRecords:
    record = _DIRECTORY_RECORD.validate_json(row["record"], extra="forbid")
    yield Topic.DIRECTORY, record, now


# Each entry has a query, the function that turns its rows into records, and the topics that need it.
_SOURCES = (
    ("payments", _payments, {Topic.PAYMENT_REQUESTED, Topic.PAYMENT_STATUS, Topic.PAYMENT_NOTES}),
    ("cancels", _cancels, {Topic.PAYMENT_NOTES}),
    ("unanswered_payments", _unanswered_payments, {Topic.NEEDS_RECOVERY, Topic.PROVIDER_RESULT}),
    ("dead_letters", _dead_letters, {Topic.DEAD_LETTER}),
    ("cases", _cases, {Topic.ESCALATED}),
    ("approved_cases", _approved_cases, {Topic.PROVIDER_RESULT}),
    ("wallets", _wallets, {Topic.LEDGER_RESULT}),
    ("journals", _journals, {Topic.LEDGER_RESULT}),
    ("wallet_status_changes", _wallet_status_changes, {Topic.LEDGER_RESULT}),
    ("unbooked", _unbooked, {Topic.LEDGER_RESULT}),
    ("directory", _directory, {Topic.DIRECTORY}),
)


async def lost_records(
    connection: Connection, lost: Collection[Topic], now: datetime
) -> AsyncGenerator[list[tuple[Topic, Event, datetime]], None]:
    """Yields the records a page at a time."""
    wanted = {*lost, Topic.NEEDS_RECOVERY}
    for query, records_of, topics in _SOURCES:
        if topics.isdisjoint(lost):
            continue
        async with connection.transaction(), connection.cursor(query) as cursor:
            await cursor.execute(SQL[query])
            while rows := await cursor.fetchmany(500):
                yield [record for row in rows for record in records_of(row, now) if record[0] in wanted]
