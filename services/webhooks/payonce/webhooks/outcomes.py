"""Turns `payment-status` into deliveries: one for each endpoint, each time a payment's outcome changes."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import AwareDatetime, ValidationError

from payonce.runtime.database import execute, fetch_all, json_array, load_queries, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.records import INVALID_RECORD, Record, refuse
from payonce.schemas.base import Event, Model, utc_now
from payonce.schemas.formats import REBUILT
from payonce.schemas.ids import Slug, Uuid, derive_id
from payonce.schemas.payments import Status
from payonce.schemas.views import REPORTED_STATUSES, PaymentView

SQL = load_queries("payonce.webhooks", "webhooks")


class _LastStep(Model):
    at: AwareDatetime
    status_kept: bool = False


class SnapshotSummary(Event):
    """The few fields that we read of every snapshot. We read the rest only if a webhook is due."""

    payment_id: Uuid
    merchant_id: Slug
    status: Status
    step: _LastStep


class Message(Model):
    type: str
    timestamp: datetime
    data: PaymentView


class _Delivery(Model):
    delivery_id: str
    endpoint_id: str
    payment_id: str
    version: int
    type: str
    body: str


def is_outcome(summary: SnapshotSummary) -> bool:
    """A late receipt makes a new version with the same status. A second webhook could ship goods twice."""
    return summary.status in REPORTED_STATUSES and not summary.step.status_kept


def changes_outcome(message: Message, last_version: int, last_type: str | None) -> bool:
    return message.data.version > last_version and message.type != last_type


async def queue_deliveries(
    kept: timedelta, change: Change, records: Sequence[Record[SnapshotSummary]]
) -> None:
    """`kept` is how long a delivery is remembered."""
    now = utc_now()
    # A rebuild of the topics repeats every outcome, including those whose deliveries were forgotten.
    recent = [one for one in records if now - one.event.step.at < kept or not one.has_header(REBUILT)]
    outcomes = await _outcomes_with_endpoints(change, recent)
    if not outcomes:
        return
    payment_ids = uuid_array({record.event.payment_id for record, _ in outcomes})
    latest = {
        (row["endpoint_id"], row["payment_id"]): (row["version"], row["type"])
        for row in await fetch_all(change.connection, SQL["last_queued"], payment_ids=payment_ids)
    }
    deliveries = []
    for record, endpoint_ids in outcomes:
        try:
            message = _message(record.value)
        except ValidationError as error:
            refuse(change, record, INVALID_RECORD, str(error))
            continue
        payment_id, version = message.data.payment_id, message.data.version
        for endpoint_id in endpoint_ids:
            if changes_outcome(message, *latest.get((endpoint_id, payment_id), (0, None))):
                latest[endpoint_id, payment_id] = (version, message.type)
                deliveries.append(
                    _Delivery(
                        delivery_id=derive_id("webhook", endpoint_id, payment_id, version),
                        endpoint_id=endpoint_id,
                        payment_id=payment_id,
                        version=version,
                        type=message.type,
                        body=message.model_dump_json(),
                    )
                )
    await execute(change.connection, SQL["queue"], deliveries=json_array(deliveries))


async def _outcomes_with_endpoints(
    change: Change, records: Sequence[Record[SnapshotSummary]]
) -> list[tuple[Record[SnapshotSummary], list[str]]]:
    """Pairs each outcome with the endpoints that were added before it. Omits an outcome that has none."""
    endpoints = defaultdict(list)
    merchant_ids = list({record.event.merchant_id for record in records})
    for row in await fetch_all(change.connection, SQL["listeners"], merchant_ids=merchant_ids):
        endpoints[row["merchant_id"]].append(row)
    now, outcomes = utc_now(), []
    for record in records:
        happened_at = record.event.step.at if record.has_header(REBUILT) else record.written_at(now)
        listening = [
            endpoint["endpoint_id"]
            for endpoint in endpoints[record.event.merchant_id]
            if endpoint["created_at"] <= happened_at
        ]
        if listening:
            outcomes.append((record, listening))
    return outcomes


def _message(snapshot: bytes) -> Message:
    view = PaymentView.model_validate_json(snapshot)
    return Message(type=f"payment.{view.status}", timestamp=view.updated_at, data=view)
