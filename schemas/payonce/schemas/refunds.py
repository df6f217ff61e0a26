"""Which payments can be refunded. Ingest uses this for an early answer, and the processor to decide."""

from typing import Literal, NamedTuple

from payonce.schemas.payments import Payment, Status
from payonce.schemas.requests import Kind


class RefundRefusal(NamedTuple):
    code: Literal["not_refundable", "no_receipt"]
    detail: str


def refund_refusal(original: Payment) -> RefundRefusal | None:
    """Returns why this payment cannot be refunded now, or None if it can."""
    if (original.kind, original.status) != (Kind.COLLECTION, Status.SUCCEEDED):
        detail = (
            f"Only a succeeded collection can be refunded, and this {original.kind} is {original.status}."
        )
        return RefundRefusal("not_refundable", detail)
    if any(dispute.startswith("second_receipt") for dispute in original.disputes):
        detail = "This collection has two receipts, so a refund could return somebody else's payment."
        return RefundRefusal("not_refundable", detail)
    # If an operator mistyped the receipt, a refund would return somebody else's payment.
    if original.receipt is None or not original.proven:
        detail = (
            "The provider needs the collection's receipt, and has not yet given it in a callback or "
            "a statement. Once it has, ask again under a new Idempotency-Key."
        )
        return RefundRefusal("no_receipt", detail)
    return None
