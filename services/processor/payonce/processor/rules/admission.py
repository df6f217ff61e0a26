"""How a request becomes a payment, or fails to."""

from collections.abc import Iterable
from datetime import UTC, datetime, time
from typing import NamedTuple

from payonce.processor.rules.steps import Policy
from payonce.providers.interface import AnyConnector
from payonce.providers.routing import route
from payonce.schemas.payments import Payment, Status, Step, StepEvent
from payonce.schemas.refunds import refund_refusal
from payonce.schemas.requests import Kind, PaymentRequested, Terms

# An honest retry may have another description, date or batch. It may not differ in these.
_IDENTITY = ("wallet_id", "kind", "amount_minor", "currency", "counterparty", "refund_of")
_REFUNDED_WHOLE = ("merchant_id", "wallet_id", "amount_minor", "currency")


class AdmissionContext(NamedTuple):
    """What the database knows that affects a request."""

    pool: str | None  # the wallet's, or None if there is no such wallet
    wallet_closed: bool = False
    merchant_suspended: bool = False
    cancelled: bool = False  # a cancel of it, or of its batch, came first
    taken: bool = False  # a live payment has its `exclusive_right`
    original: Payment | None = None  # what it would refund


def conflicting_fields(first: Payment, repeat: PaymentRequested) -> list[str] | None:
    """Returns None if `repeat` is the same payment.

    If the id is another merchant's, the list is empty, so that it reveals nothing about that payment.
    """
    if first.merchant_id != repeat.merchant_id:
        return []
    differing = [name for name in _IDENTITY if getattr(first, name) != getattr(repeat, name)]
    fields = [Terms.model_fields[name].alias or name for name in differing]
    return (fields if repeat.connector in (None, first.connector) else [*fields, "connector"]) or None


def exclusive_right(terms: Terms) -> tuple[str, Kind, str] | None:
    """What only one live payment may do: collect for an order, or refund a collection."""
    subject = {Kind.COLLECTION: terms.reference, Kind.REFUND: terms.refund_of}.get(terms.kind)
    return (terms.merchant_id, terms.kind, subject) if subject else None


def route_request(
    request: PaymentRequested, connectors: Iterable[AnyConnector], context: AdmissionContext
) -> tuple[PaymentRequested, AnyConnector]:
    """A refund goes back through its collection's connector. Raises InvalidPayment."""
    if request.kind is not Kind.REFUND or request.connector:
        return route(request, connectors, context.pool)
    if context.original is None or not _refunds_whole(request, context.original):
        return route(request, connectors, None)  # it will fail, so any connector will do
    return route(
        request.model_copy(update={"connector": context.original.connector}), connectors, context.pool
    )


def admit(
    request: PaymentRequested,
    connector: AnyConnector,
    context: AdmissionContext,
    asked_at: datetime,
    now: datetime,
    policy: Policy,
    *,
    may_fail: bool = True,
) -> Payment:
    """Returns the payment's first version. Without `may_fail`, one that would fail is `ready` instead.

    The caller must then hold it in the same transaction.
    """
    start = asked_at
    if request.settlement_date:
        midnight = datetime.combine(request.settlement_date, time.min, policy.time_zone)
        start = max(start, midnight.astimezone(UTC))
    reason = due_at = original = None
    if context.cancelled:
        status, reason = Status.CANCELLED, "cancelled"
    elif failure := failure_reason(request, connector, context):
        status, reason = (Status.FAILED, failure) if may_fail else (Status.READY, None)
    else:
        status, due_at = (Status.SCHEDULED, start) if start > now else first_working_status(request, now)
        original = context.original
    account = connector.account_digests[request.kind] if connector.configured else None
    scope = connector.receipt_scope
    return Payment(
        **vars(request) | {"type": "payment.status", "connector": connector.name},
        version=1,
        status=status,
        reason=reason,
        provider_account=original.provider_account if original else account,
        pool=connector.pool,
        receipt_scope=None if scope == connector.name else scope,
        created_at=now,
        due_at=due_at,
        # Counted from the request, so that a backlog cannot make a prompt hours late.
        expires_at=start + policy.collection_expiry if request.kind is Kind.COLLECTION else None,
        original_receipt=original.receipt if original else None,
        step=Step(version=1, at=now, event=StepEvent.REQUESTED, status=status, reason=reason),
    )


def first_working_status(terms: Terms, now: datetime) -> tuple[Status, datetime | None]:
    """A collection needs no funds, and can be claimed at once."""
    return (Status.READY, now) if terms.kind is Kind.COLLECTION else (Status.FUNDING, None)


def failure_reason(
    request: PaymentRequested, connector: AnyConnector, context: AdmissionContext
) -> str | None:
    """Why the payment must fail before anything is sent, if it must."""
    if request.kind is Kind.REFUND and (reason := _refund_failure(request, connector, context)):
        return reason
    if context.pool is None:
        return "wallet_not_found"
    if context.wallet_closed:
        return "wallet_closed"
    if context.merchant_suspended:
        return "merchant_suspended"
    return "duplicate_reference" if context.taken else None


def _refund_failure(
    request: PaymentRequested, connector: AnyConnector, context: AdmissionContext
) -> str | None:
    original = context.original
    if (
        original is None
        or not _refunds_whole(request, original)
        or not _collected_through(original, connector)
    ):
        return "not_refundable"
    if original.counterparty.account != request.counterparty.account:
        return "not_refundable"
    if context.taken:
        return "already_refunded"
    refusal = refund_refusal(original)
    return refusal.code if refusal else None


def _refunds_whole(request: PaymentRequested, original: Payment) -> bool:
    return all(getattr(original, name) == getattr(request, name) for name in _REFUNDED_WHOLE)


def _collected_through(original: Payment, connector: AnyConnector) -> bool:
    """If the account cannot be compared here, the refund inherits it, and the dispatcher compares it."""
    own = (None, connector.account_digests[Kind.COLLECTION], *connector.settings.former_accounts)
    return original.connector == connector.name and (
        original.provider_account in own or not connector.configured
    )
