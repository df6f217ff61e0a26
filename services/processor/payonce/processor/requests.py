"""Takes requests and cancels from the topics."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from payonce.directory.merchants import suspended_merchants
from payonce.ledger.queries.pools import WalletState, wallet_states
from payonce.processor.refusals import InvalidRecord, Refusals
from payonce.processor.rules.admission import (
    AdmissionContext,
    admit,
    conflicting_fields,
    exclusive_right,
    failure_reason,
    route_request,
)
from payonce.processor.rules.lifecycle import cancel, hold
from payonce.processor.rules.steps import Policy
from payonce.processor.store import LockedPayments
from payonce.processor.unsent_holds import restore_holds
from payonce.providers.interface import AnyConnector, InvalidPayment
from payonce.providers.registry import Connectors
from payonce.providers.routing import normal_counterparty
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
from payonce.schemas.ids import UNKNOWN_POOL
from payonce.schemas.ledger import WalletKey
from payonce.schemas.payments import Payment, Status
from payonce.schemas.requests import BatchCancelRequested, CancelRequested, Kind, PaymentRequested, Request
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "admission")
_SWEEP_PAGE = 1000
_CONFLICT = "conflict"


async def take_requests(
    policy: Policy,
    connectors: Connectors,
    change: Change,
    records: Sequence[Record[Request | InvalidRecord]],
) -> None:
    readable = [event for record in records if (event := _readable(record.event))]
    # We lock the merchants first, so that we see it if another copy has just refused the same record.
    await execute(
        change.connection, SQL["lock_merchants"], merchants=list({one.merchant_id for one in readable})
    )
    refusals = await Refusals.load(change, records, {event.key for event in readable})
    admission = _Admission(policy, connectors, change, LockedPayments(change, policy), refusals, utc_now())
    await admission.load(readable)
    for record in records:
        admission.take(record)
    await admission.save()


def _readable(event: Request | InvalidRecord) -> Request | None:
    return event.request if isinstance(event, InvalidRecord) else event


def _wallet_of(request: PaymentRequested) -> WalletKey:
    return WalletKey(request.merchant_id, request.wallet_id, request.currency)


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
        payments = LockedPayments(change, policy)
        page = [
            one for one, _ in await payments.lock_rows(SQL["lock_batch_page"], **sweep, limit=_SWEEP_PAGE)
        ]
        held = await restore_holds(change.connection)
        for payment in page:
            payments.record(payment.payment_id, cancel(payment, now, after_restore=payment.connector in held))
        await payments.save()
        sweep["sweep_from"] = page[-1].payment_id if len(page) == _SWEEP_PAGE else None
        await execute(change.connection, SQL["advance_sweep"], **sweep)


@dataclass
class _Admission:
    """Admits one batch of records in order, so that each record sees the effect of the earlier ones."""

    policy: Policy
    connectors: Connectors
    change: Change
    payments: LockedPayments
    refusals: Refusals
    now: datetime

    def __post_init__(self) -> None:
        self._cancels: set[tuple[str, str, str | None]] = set()
        self._new_cancels: list[CancelRequested] = []
        self._held_by: dict[str, str] = {}  # by connector
        self._suspended: set[str] = set()
        self._candidates: list[AnyConnector] = []
        self._wallets: dict[WalletKey, WalletState] = {}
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
        self._suspended = await suspended_merchants(connection)
        self._held_by = await restore_holds(connection)
        # A request whose wallet is missing gets the first connector that fits, so a held one must be first.
        self._candidates = sorted(self.connectors.values(), key=lambda one: one.name not in self._held_by)
        if wallets := {_wallet_of(one) for one in requests if not self.payments.get(one.payment_id)}:
            self._wallets = await wallet_states(connection, wallets)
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
        """Ignores a repeat with the same terms, even an invalid one: a dead letter would read as unpaid."""
        if (fields := conflicting_fields(first, self._with_normal_account(request, first))) is not None:
            differing = f", with a different {', '.join(fields)}" if fields else ""
            letter = self.refusals.refuse(record, _CONFLICT, f"This paymentId was already used{differing}")
            self._remember_conflict(first, request, letter.at)

    def _with_normal_account(self, request: PaymentRequested, first: Payment) -> PaymentRequested:
        """Spells its account as the first payment's is spelt, even if the limits have changed since."""
        own = self.connectors.get(first.connector)
        for connector in (
            [own] if own else [one for one in self._candidates if request.currency in one.limits]
        ):
            with suppress(InvalidPayment):
                return request.model_copy(update={"counterparty": normal_counterparty(request, connector)})
        return request

    def _take_request(self, record: Record[Any], request: PaymentRequested) -> None:
        context = self._context_of(request)
        try:
            request, connector = route_request(request, self._candidates, context)
        except InvalidPayment as invalid:
            self.refusals.refuse(record, invalid.code, f"{invalid.field}: {invalid}")
            return
        if self.refusals.refuse_a_repeat(record, request.payment_id):
            return
        # After both stores were restored, this request may have been paid in the time that was lost. If we
        # called it cancelled or failed, the merchant would pay it again, so a person decides instead.
        held_by, cancelled = self._held_by.get(connector.name), context.cancelled
        if held_by:
            context = context._replace(cancelled=False)
        failure = failure_reason(request, connector, context) if held_by and not context.taken else None
        asked_at = record.written_at(self.now)
        payment = admit(request, connector, context, asked_at, self.now, self.policy, may_fail=not failure)
        if context.pool is None and len({one.pool for one in self._candidates}) > 1:
            payment = payment.changed({"pool": UNKNOWN_POOL})
        self.payments.record(payment.payment_id, payment)
        if held_by and failure:
            self.payments.record(payment.payment_id, payment := hold(payment, held_by, self.now, failure))
        if cancelled:
            payment = self._cancel(payment)
        if payment.status not in (Status.FAILED, Status.CANCELLED) and (right := exclusive_right(request)):
            self._rights_taken.add(right)

    def _context_of(self, request: PaymentRequested) -> AdmissionContext:
        merchant, wallet = request.merchant_id, self._wallets.get(_wallet_of(request))
        own_cancels = {(merchant, "payment", request.payment_id), (merchant, "batch", request.batch_id)}
        return AdmissionContext(
            pool=wallet.pool if wallet else None,
            wallet_closed=wallet is not None and wallet.closed,
            merchant_suspended=merchant in self._suspended,
            cancelled=not own_cancels.isdisjoint(self._cancels),
            taken=exclusive_right(request) in self._rights_taken,
            original=self.payments.get(request.refund_of),
        )

    def _take_cancel(self, request: CancelRequested) -> None:
        if _cancel_target(request) not in self._cancels:
            self._cancels.add(_cancel_target(request))
            self._new_cancels.append(request)
        payment = None if isinstance(request, BatchCancelRequested) else self.payments.get(request.key)
        # After a restore we read a cancel again. It must not do more than it did the first time.
        if payment and payment.merchant_id == request.merchant_id and not payment.cancel_requested:
            self._cancel(payment)

    def _cancel(self, payment: Payment) -> Payment:
        changed = cancel(payment, self.now, after_restore=payment.connector in self._held_by)
        self.payments.record(payment.payment_id, changed)
        return changed or payment

    def _remember_conflict(self, first: Payment, request: PaymentRequested, at: datetime) -> None:
        request = self._with_normal_account(request, first)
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
