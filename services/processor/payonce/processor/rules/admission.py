"""How a request becomes a payment, or fails to."""

from dataclasses import dataclass
from datetime import UTC, datetime, time

from payonce.processor.rules.steps import Policy
from payonce.schemas.payments import Payment, Status, Step
from payonce.schemas.requests import Kind, PaymentRequested, Terms

# A description, a date or a batch may differ in an honest retry. These may not.
_IDENTITY = ("wallet_id", "kind", "amount_minor", "currency", "counterparty", "refund_of")
_REFUNDED_WHOLE = ("merchant_id", "wallet_id", "amount_minor", "currency")


@dataclass(frozen=True)
class AdmissionContext:
    """What else is known that bears on a request."""

    cancelled: bool = False  # a cancel of it, or of its batch, came first
    taken: bool = False  # a live payment has its `exclusive_right`
    original: Payment | None = None  # what it would refund


def conflicting_fields(first: Terms, repeat: Terms) -> list[str] | None:
    """None if `repeat` is the same payment. Empty if the id is another merchant's, which reveals nothing."""
    if first.merchant_id != repeat.merchant_id:
        return []
    differing = [name for name in _IDENTITY if getattr(first, name) != getattr(repeat, name)]
    return [Terms.model_fields[name].alias or name for name in differing] or None


def exclusive_right(terms: Terms) -> tuple[str, Kind, str] | None:
    """What only one live payment may do: collect for an order, or refund a collection."""
    subject = {Kind.COLLECTION: terms.reference, Kind.REFUND: terms.refund_of}.get(terms.kind)
    return (terms.merchant_id, terms.kind, subject) if subject else None


def admit(
    request: PaymentRequested,
    provider: str,
    context: AdmissionContext,
    asked_at: datetime,
    now: datetime,
    policy: Policy,
) -> Payment:
    start = asked_at
    if request.settlement_date:
        midnight = datetime.combine(request.settlement_date, time.min, policy.time_zone)
        start = max(start, midnight.astimezone(UTC))
    reason = due_at = None
    if context.cancelled:
        status, reason = Status.CANCELLED, "cancelled"
    elif reason := _refusal(request, context):
        status = Status.FAILED
    elif start > now:
        status, due_at = Status.SCHEDULED, start
    else:
        status, due_at = first_working_status(request, now)
    original = context.original if status is not Status.FAILED and not context.cancelled else None
    return Payment(
        **vars(request) | {"type": "payment.status"},
        version=1,
        status=status,
        reason=reason,
        provider=provider,
        created_at=now,
        due_at=due_at,
        # Counted from the request, so that a backlog cannot make a prompt hours late.
        expires_at=start + policy.collection_expiry if request.kind is Kind.COLLECTION else None,
        original_receipt=original.receipt if original else None,
        step=Step(version=1, at=now, event="requested", status=status, reason=reason),
    )


def first_working_status(terms: Terms, now: datetime) -> tuple[Status, datetime | None]:
    """A collection needs no funds, and can be claimed at once."""
    return (Status.READY, now) if terms.kind is Kind.COLLECTION else (Status.FUNDING, None)


def _refusal(request: PaymentRequested, context: AdmissionContext) -> str | None:
    if request.kind is not Kind.REFUND:
        return "duplicate_reference" if context.taken else None
    original = context.original
    if (
        original is None
        or (original.kind, original.status) != (Kind.COLLECTION, Status.SUCCEEDED)
        or any(getattr(original, name) != getattr(request, name) for name in _REFUNDED_WHOLE)
        or original.counterparty.account != request.counterparty.account
        # With two receipts in play, a reversal could return somebody else's payment.
        or any(dispute.startswith("second_receipt") for dispute in original.disputes)
    ):
        return "not_refundable"
    if context.taken:
        return "already_refunded"
    # An operator's mistyped receipt would reverse somebody else's payment.
    return None if original.receipt and original.proven else "no_receipt"
