"""Takes requests and cancels from the topics."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from payonce.processor.refusals import InvalidRecord, Refusals
from payonce.processor.rules.admission import AdmissionContext, admit, conflicting_fields, exclusive_right
from payonce.processor.rules.lifecycle import cancel
from payonce.processor.rules.steps import Policy
from payonce.processor.store import Payments
from payonce.processor.unsent_holds import holders
from payonce.providers.check import check
from payonce.providers.interface import Capabilities, InvalidPayment
from payonce.runtime.database import (
    Connection,
    execute,
    fetch_all,
    fetch_one,
    load_queries,
    to_json,
    uuid_array,
)
from payonce.runtime.outbox import Change
from payonce.runtime.records import INVALID_RECORD, Record
from payonce.schemas.base import utc_now
from payonce.schemas.payments import Payment, Status
from payonce.schemas.requests import BatchCancelRequested, CancelRequested, Kind, PaymentRequested, Request
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "admission")
_SWEEP_PAGE = 1000
_CONFLICT = "conflict"


async def take_requests(
    policy: Policy,
    capabilities: Mapping[str, Capabilities],
    change: Change,
    records: Sequence[Record[Request | InvalidRecord]],
) -> None:
    readable = [event for record in records if (event := _readable(record.event))]
    # Under the merchants' locks, so that a refusal of the same record by another copy is seen.
    await execute(
        change.connection, SQL["lock_merchants"], merchants=list({one.merchant_id for one in readable})
    )
    refusals = await Refusals.load(change, records, {event.key for event in readable})
    admission = _Admission(policy, capabilities, change, Payments(change, policy), refusals, utc_now())
    await admission.load(readable)
    for record in records:
        admission.take(record)
    await admission.save()


def _readable(event: Request | InvalidRecord) -> Request | None:
    return event.request if isinstance(event, InvalidRecord) else event


async def remember_cancels(connection: Connection, cancels: Sequence[CancelRequested]) -> None:
    if cancels:
        await execute(
            connection, SQL["remember_cancels"], cancels=json.dumps(list(map(_cancel_target, cancels)))
        )


def _cancel_target(cancel: CancelRequested) -> tuple[str, str, str]:
    return cancel.merchant_id, "batch" if isinstance(cancel, BatchCancelRequested) else "payment", cancel.key


async def sweep_cancelled_batch(change: Change, policy: Policy, now: datetime) -> None:
    """Cancels one page of one batch, so that a batch of any size makes small transactions."""
    if sweep := await fetch_one(change.connection, SQL["lock_sweep"]):
        payments = Payments(change, policy)
        page = [
            one for one, _ in await payments.lock_rows(SQL["lock_batch_page"], **sweep, limit=_SWEEP_PAGE)
        ]
        held = await holders(change.connection)
        for payment in page:
            payments.record(payment.payment_id, cancel(payment, now, after_restore=payment.provider in held))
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
    refusals: Refusals
    now: datetime

    def __post_init__(self) -> None:
        self._cancels: set[tuple[str, str, str | None]] = set()
        self._new_cancels: list[CancelRequested] = []
        self._held_providers: set[str] = set()
        self._rights_taken: set[tuple[str, str, str]] = set()
        self._conflicts: list[dict[str, Any]] = []

    async def load(self, events: Sequence[Request]) -> None:
        connection = self.change.connection
        requests = [event for event in events if isinstance(event, PaymentRequested)]
        ids = {event.key for event in events}
        originals = {request.refund_of for request in requests if request.refund_of}
        references = {one.reference for one in requests if one.reference and one.kind is Kind.COLLECTION}
        batches = {request.batch_id for request in requests if request.batch_id}

        await self.payments.lock(ids | originals)
        for row in await fetch_all(connection, SQL["cancels"], ids=uuid_array(ids | batches)):
            self._cancels.add((row["merchant_id"], row["target"], row["target_id"]))
        if self._cancels or len(requests) < len(events):  # only a cancel needs to know
            self._held_providers = set(await holders(connection))
        if references or originals:
            taken = await fetch_all(
                connection, SQL["rights_taken"], references=list(references), originals=uuid_array(originals)
            )
            self._rights_taken = {(row["merchant_id"], row["kind"], row["subject"]) for row in taken}

    def take(self, record: Record[Request | InvalidRecord]) -> None:
        event, request = record.event, _readable(record.event)
        first = self.payments.get(request.payment_id) if isinstance(request, PaymentRequested) else None
        if letter := self.refusals.already_refused(record):
            if letter.code == _CONFLICT and first and isinstance(request, PaymentRequested):
                self._remember_conflict(first, request, letter.at)
        elif first and isinstance(request, PaymentRequested):
            self._take_repeat(record, first, request)
        elif isinstance(event, InvalidRecord):
            self.refusals.refuse(record, INVALID_RECORD, event.cause)
        elif isinstance(event, PaymentRequested):
            self._take_request(record, event)
        else:
            self._take_cancel(event)

    def _take_repeat(self, record: Record[Any], first: Payment, request: PaymentRequested) -> None:
        """Only the terms are compared. A dead letter would tell the sender that it was not paid."""
        if (fields := conflicting_fields(first, self._with_normal_account(request))) is not None:
            differing = f", with a different {', '.join(fields)}" if fields else ""
            letter = self.refusals.refuse(record, _CONFLICT, f"This paymentId was already used{differing}")
            self._remember_conflict(first, request, letter.at)

    def _with_normal_account(self, request: PaymentRequested) -> PaymentRequested:
        """With its account as a payment would have it, even if the provider's limits have changed since."""
        if offer := self.capabilities.get(request.currency):
            with suppress(InvalidPayment):
                return request.model_copy(update={"counterparty": offer.read_counterparty(request)})
        return request

    def _take_request(self, record: Record[Any], request: PaymentRequested) -> None:
        try:
            request = check(request, self.capabilities)
        except InvalidPayment as invalid:
            self.refusals.refuse(record, invalid.code, f"{invalid.field}: {invalid}")
            return
        if self.refusals.refuse_a_repeat(record, request.payment_id):
            return
        merchant, right = request.merchant_id, exclusive_right(request)
        provider = self.capabilities[request.currency].provider
        own_cancels = {(merchant, "payment", request.payment_id), (merchant, "batch", request.batch_id)}
        cancelled = not own_cancels.isdisjoint(self._cancels)
        context = AdmissionContext(
            # After a restore, a cancel that comes first now may have come too late the first time.
            cancelled=cancelled and provider not in self._held_providers,
            taken=right in self._rights_taken,
            original=self.payments.get(request.refund_of),
        )
        payment = admit(request, provider, context, record.written_at(self.now), self.now, self.policy)
        self.payments.record(payment.payment_id, payment)
        if cancelled:
            payment = self._cancel(payment)
        if right and payment.status not in (Status.FAILED, Status.CANCELLED):
            self._rights_taken.add(right)

    def _take_cancel(self, request: CancelRequested) -> None:
        if _cancel_target(request) not in self._cancels:
            self._cancels.add(_cancel_target(request))
            self._new_cancels.append(request)
        payment = None if isinstance(request, BatchCancelRequested) else self.payments.get(request.key)
        # A restore reads a cancel again, and it must not do more than it did the first time.
        if payment and payment.merchant_id == request.merchant_id and not payment.cancel_requested:
            self._cancel(payment)

    def _cancel(self, payment: Payment) -> Payment:
        changed = cancel(payment, self.now, after_restore=payment.provider in self._held_providers)
        self.payments.record(payment.payment_id, changed)
        return changed or payment

    def _remember_conflict(self, first: Payment, request: PaymentRequested, at: datetime) -> None:
        request = self._with_normal_account(request)
        sender = request.model_dump(include={"payment_id", "merchant_id", "batch_id"}, by_alias=False)
        fields = conflicting_fields(first, request) or []
        self._conflicts.append(sender | {"request": to_json(request), "fields": fields, "at": at.isoformat()})

    async def save(self) -> None:
        connection = self.change.connection
        await self.payments.save()
        await self.refusals.save()
        await remember_cancels(connection, self._new_cancels)
        self.change.emit(Topic.PAYMENT_NOTES, self._new_cancels)
        if self._conflicts:
            await execute(connection, SQL["remember_conflicts"], conflicts=json.dumps(self._conflicts))
