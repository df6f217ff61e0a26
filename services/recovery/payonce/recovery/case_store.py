"""Stores cases in Postgres. Normal processing and the catch-up both use the same `apply`."""

from collections.abc import Sequence

from confluent_kafka import Message
from pydantic import TypeAdapter

from payonce.recovery.rules.cases import decision_of, follow, with_history
from payonce.runtime.database import Connection, execute, fetch_all, json_array, load_queries, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.records import ForeignRecord, Read, Record, changelog_reader
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.telemetry import log
from payonce.schemas.base import Event, utc_now
from payonce.schemas.cases import Case
from payonce.schemas.payments import STATUS_HEADERS, Payment, Status, Step
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.recovery", "cases")
_HISTORY = TypeAdapter(list[Step])


class CaseFlag(Event):
    """The only fields that recovery reads from a snapshot if its payment has never had a case."""

    status: Status
    has_case: bool = False


def case_snapshot_reader(kafka: KafkaSettings) -> Read[Payment]:
    topic = Topic.PAYMENT_STATUS
    read_flag = changelog_reader(
        kafka,
        topic,
        TypeAdapter(CaseFlag),
        wanted=lambda flag: flag.has_case,
        skip_headers=STATUS_HEADERS.values(),
    )
    read_payment = changelog_reader(kafka, topic, TypeAdapter(Payment))

    def read(message: Message) -> Payment | ForeignRecord | None:
        flag = read_flag(message)
        return read_payment(message) if isinstance(flag, CaseFlag) else flag

    return read


async def follow_payments(change: Change, records: Sequence[Record[Payment]]) -> None:
    """Opens, updates and closes cases as their payments change."""
    ids = uuid_array({record.event.payment_id for record in records})
    rows = await fetch_all(change.connection, SQL["lock_for_payments"], ids=ids)
    stored = sorted(read_cases(rows), key=lambda case: case.payment_version)
    latest, changed = {case.payment_id: case for case in stored}, []
    for record in records:
        # Read the clock for each record, so that a payment's cases are listed in the order they opened.
        if case := follow(latest.get(record.event.payment_id), record.event, utc_now()):
            latest[case.payment_id] = case
            changed.append(case)
            log.info(case.type, paymentId=case.payment_id, caseId=case.case_id, reason=case.reason)
    await save(change, changed)


def read_cases(rows: Sequence[dict[str, str]]) -> list[Case]:
    """Parses stored cases.

    An unknown field is an error, because we would otherwise write the next version without that field.
    """
    return [Case.model_validate_json(row["snapshot"], extra="forbid") for row in rows]


async def with_histories(connection: Connection, cases: Sequence[Case]) -> list[Case]:
    rows = await fetch_all(connection, SQL["histories"], ids=uuid_array({case.payment_id for case in cases}))
    histories = {row["payment_id"]: _HISTORY.validate_json(row["history"]) for row in rows}
    return [with_history(case, histories.get(case.payment_id, ())) for case in cases]


async def save(change: Change, cases: Sequence[Case]) -> list[Case]:
    """Stores and publishes the snapshots. For each approval, it also publishes the decision."""
    if not cases:
        return []
    snapshots = await with_histories(change.connection, cases)
    await apply(change.connection, snapshots)
    change.emit(Topic.ESCALATED, snapshots)
    change.emit(Topic.PROVIDER_RESULT, filter(None, map(decision_of, snapshots)))
    return snapshots


async def apply(connection: Connection, snapshots: Sequence[Case]) -> None:
    """Stores each snapshot, unless a higher version of its case is already stored."""
    await execute(connection, SQL["store"], cases=json_array(snapshots))
