"""Takes requests and cancels from the topics."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from payonce.processor.rules.admission import Surroundings, admit, conflicting_fields, exclusive_right
from payonce.processor.rules.lifecycle import cancel
from payonce.processor.rules.steps import Policy
from payonce.processor.store import Payments
from payonce.providers.check import check
from payonce.providers.interface import Capabilities, InvalidPayment
from payonce.runtime.consumer import Record, refuse
from payonce.runtime.database import execute, fetch_all, fetch_one, load_queries, to_json, uuid_array
from payonce.runtime.outbox import Change
from payonce.schemas.base import utc_now
from payonce.schemas.payments import Status
from payonce.schemas.requests import BatchCancelRequested, CancelRequested, Kind, PaymentRequested, Request

SQL = load_queries("payonce.processor", "admission")
_SWEEP_PAGE = 1000


async def take_requests(
    policy: Policy,
    capabilities: Mapping[str, Capabilities],
    change: Change,
    records: Sequence[Record[Request]],
) -> None:
    admission = _Admission(policy, capabilities, change, Payments(change, policy), utc_now())
    await admission.load([record.event for record in records])
    for record in records:
        if isinstance(record.event, PaymentRequested):
            admission.take_request(record, record.event)
        else:
            admission.take_cancel(record.event)
    await admission.save()


async def sweep_cancelled_batch(change: Change, policy: Policy, now: datetime) -> None:
    """Cancels one page of one batch, so that a batch of any size makes small transactions."""
    if sweep := await fetch_one(change.connection, SQL["lock_sweep"]):
        payments = Payments(change, policy)
        page = [
            one for one, _ in await payments.lock_rows(SQL["lock_batch_page"], **sweep, limit=_SWEEP_PAGE)
        ]
        for payment in page:
            payments.record(payment.payment_id, cancel(payment, now))
        await payments.save()
        sweep["sweep_from"] = page[-1].payment_id if len(page) == _SWEEP_PAGE else None
        await execute(change.connection, SQL["advance_sweep"], **sweep)


@dataclass
class _Admission:
    """One batch of records, taken in order: each sees what those before it did."""

    policy: Policy
    capabilities: Mapping[str, Capabilities]
    change: Change
    payments: Payments
    now: datetime

    def __post_init__(self) -> None:
        self._cancels: set[tuple[str, str, str | None]] = set()
        self._new_cancels: list[tuple[str, str, str]] = []
        self._rights_taken: set[tuple[str, str, str]] = set()
        self._conflicts: list[dict[str, Any]] = []

    async def load(self, events: Sequence[Request]) -> None:
        connection = self.change.connection
        requests = [event for event in events if isinstance(event, PaymentRequested)]
        ids = {event.key for event in events}
        originals = {request.refund_of for request in requests if request.refund_of}
        references = {one.reference for one in requests if one.reference and one.kind is Kind.COLLECTION}
        batches = {request.batch_id for request in requests if request.batch_id}

        await execute(
            connection, SQL["lock_merchants"], merchants=list({event.merchant_id for event in events})
        )
        await self.payments.lock(ids | originals)
        for row in await fetch_all(connection, SQL["cancels"], ids=uuid_array(ids | batches)):
            self._cancels.add((row["merchant_id"], row["target"], row["target_id"]))
        if references or originals:
            taken = await fetch_all(
                connection, SQL["rights_taken"], references=list(references), originals=uuid_array(originals)
            )
            self._rights_taken = {(row["merchant_id"], row["kind"], row["subject"]) for row in taken}

    def take_request(self, record: Record[Request], request: PaymentRequested) -> None:
        try:
            request = check(request, self.capabilities)
        except InvalidPayment as invalid:
            refuse(self.change, record, invalid.code, f"{invalid.field}: {invalid}")
            return
        if first := self.payments.get(request.payment_id):
            if (fields := conflicting_fields(first, request)) is not None:
                self._take_conflict(record, request, fields)
            return
        merchant, right = request.merchant_id, exclusive_right(request)
        surroundings = Surroundings(
            cancelled=(merchant, "payment", request.payment_id) in self._cancels
            or (merchant, "batch", request.batch_id) in self._cancels,
            taken=right in self._rights_taken,
            original=self.payments.get(request.refund_of),
        )
        provider = self.capabilities[request.currency].provider
        payment = admit(request, provider, surroundings, record.written_at(self.now), self.now, self.policy)
        self.payments.record(payment.payment_id, payment)
        if right and payment.status not in (Status.FAILED, Status.CANCELLED):
            self._rights_taken.add(right)

    def take_cancel(self, request: CancelRequested) -> None:
        target = "batch" if isinstance(request, BatchCancelRequested) else "payment"
        self._cancels.add((request.merchant_id, target, request.key))
        self._new_cancels.append((request.merchant_id, target, request.key))
        payment = self.payments.get(request.key)
        if target == "payment" and payment and payment.merchant_id == request.merchant_id:
            self.payments.record(payment.payment_id, cancel(payment, self.now))

    def _take_conflict(self, record: Record[Request], request: PaymentRequested, fields: list[str]) -> None:
        differing = f", with a different {', '.join(fields)}" if fields else ""
        refuse(self.change, record, "conflict", f"This paymentId was already used{differing}")
        sender = request.model_dump(include={"payment_id", "merchant_id", "batch_id"}, by_alias=False)
        self._conflicts.append(sender | {"request": to_json(request), "fields": fields})

    async def save(self) -> None:
        connection = self.change.connection
        await self.payments.save()
        if self._new_cancels:
            await execute(connection, SQL["remember_cancels"], cancels=json.dumps(self._new_cancels))
        if self._conflicts:
            await execute(
                connection, SQL["remember_conflicts"], conflicts=json.dumps(self._conflicts), now=self.now
            )
