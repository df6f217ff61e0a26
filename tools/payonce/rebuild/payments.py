"""Turns a stored payment back into the records that the topics had about it. No I/O."""

from collections.abc import Sequence

from payonce.runtime.chunks import in_chunks
from payonce.schemas.notes import STEPS_IN_A_NOTE, PaymentNoted
from payonce.schemas.payments import FINAL, Payment, Step
from payonce.schemas.requests import PaymentRequested, Terms

_TERMS = tuple(Terms.model_fields)
_ROUTE = ("connector", "provider_account", "pool", "receipt_scope")
_FIXED = (*_TERMS, *_ROUTE, "created_at", "expires_at", "original_receipt", "has_case")


def request_of(payment: Payment) -> PaymentRequested:
    """Reconciliation needs a request for each payment. The processor ignores this one as a repeat."""
    return PaymentRequested(**{name: getattr(payment, name) for name in _TERMS})


def snapshots_of(payment: Payment, history: Sequence[Step]) -> list[Payment]:
    """Returns each earlier snapshot that another service may not have read, and then the latest.

    Postgres keeps only the step of an earlier version. That is enough to set funds aside, to open or close
    a case, and to send a webhook.
    """
    fixed = {name: getattr(payment, name) for name in _FIXED}
    earlier = [
        Payment(**fixed, version=step.version, status=step.status, reason=step.reason, step=step)
        for step in _earlier_versions(payment, history)
    ]
    return [*earlier, payment]


def notes_of(payment: Payment, history: Sequence[Step]) -> list[PaymentNoted]:
    """Returns the steps of the payment's history that `snapshots_of` leaves out."""
    in_snapshots = [*_earlier_versions(payment, history), payment.step]
    rest = [step for step in history if step not in in_snapshots]
    return [
        PaymentNoted(payment_id=payment.payment_id, steps=tuple(steps))
        for steps in in_chunks(rest, STEPS_IN_A_NOTE)
    ]


def _earlier_versions(payment: Payment, history: Sequence[Step]) -> list[Step]:
    if payment.status in FINAL and not (payment.has_case or payment.step.status_kept):
        return []
    # The first step with a version's number is the one that made it.
    makers = {step.version: step for step in reversed(history) if step.version < payment.version}
    return [makers[version] for version in sorted(makers)]
