"""The changes to a payment that do not come from its provider: funding, cancels, claims and timers."""

import zlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Unpack

from payonce.processor.rules.admission import first_working_status
from payonce.processor.rules.steps import PaymentChanges, Policy, StepDetails, Transition
from payonce.providers.findings import Reason
from payonce.schemas.payments import FINAL, HELD_AFTER_RESTORE, Payment, RecoveryNeeded, Status, StepEvent

MOST_TRIES = 5
# Another prompt keeps a phone busy for about a minute, so the tries must be spread over longer than that.
_BUSY_PHONE_BACKOFFS = 8


def fund(payment: Payment, refusal: str | None, now: datetime) -> Payment | None:
    """Takes the ledger's answer: the funds are set aside, or `refusal` says why not."""
    if payment.status is not Status.FUNDING:
        return None
    if refusal:
        return Transition(payment, now, StepEvent.FUNDS_REFUSED, {}).to(Status.FAILED, refusal)
    return Transition(payment, now, StepEvent.FUNDED, {}).to(Status.READY, due_at=now)


def cancel(payment: Payment, now: datetime, *, after_restore: bool = False) -> Payment | None:
    """Cancels a payment that was certainly not sent. For any other, it remembers the cancel for later.

    `after_restore` says that `hold-unsent` is in force. Then our records may lack an attempt, and the only
    payment that was certainly not sent is one whose date has not come.
    """
    if payment.status in FINAL:
        return None
    transition = Transition(payment, now, StepEvent.CANCEL, {})
    not_yet_due = payment.status is Status.SCHEDULED and payment.due_at is not None and now < payment.due_at
    if payment.unsent and (not_yet_due or not after_restore):
        return transition.to(Status.CANCELLED, "cancelled")
    return None if payment.cancel_requested else transition.amend(cancel_requested=True)


def claim(
    payment: Payment,
    holder: str,
    freeze: Callable[[Payment], str | None],
    idempotency_window: timedelta | None,
    now: datetime,
    policy: Policy,
) -> Payment | None:
    """Starts an attempt, unless it is cancelled or expired. Send it only if it is now `submitting`."""
    if payment.status is not Status.READY:
        return None
    if stopped := (payment.cancel_requested and cancel(payment, now)) or _expire(payment, now):
        return stopped
    if payment.open_attempts and not _may_resend_with_same_key(payment, now, policy):
        return Transition(payment, now, StepEvent.EXPIRED, {}).to(Status.UNKNOWN, "idempotency_window_over")
    attempt = payment.attempt + 1
    changes: PaymentChanges = {
        "attempt": attempt,
        "tries": payment.tries + 1,
        "open_attempts": (*payment.open_attempts, attempt),
        "claimed_by": holder,
    }
    # If an earlier attempt is still open, this one must send the same bytes within the same window.
    if idempotency_window and not payment.open_attempts:
        changes |= {"submission": freeze(payment), "resend_until": now + idempotency_window}
    return Transition(payment, now, StepEvent.CLAIMED, {"attempt": attempt, "actor": holder}).to(
        Status.SUBMITTING,
        due_at=now + policy.lease,
        **changes,
    )


def escalate_unsent(payment: Payment, reason: str, now: datetime) -> Payment:
    """Hands a payment that cannot be claimed to a person."""
    return Transition(payment, now, StepEvent.ESCALATION, {}).to(Status.ESCALATED, reason)


def hold(payment: Payment, held_by: str, now: datetime, refusal: str | None = None) -> Payment:
    """Hands a waiting payment to a person, because its next attempt may have been made before a restore.

    We count that attempt as open. Then recovery asks about it, its callback settles it, and a cancel waits.
    `refusal` is the reason for which the payment would otherwise have failed. It cannot be trusted, because
    the restore may also have lost a deposit, a wallet or a collection.
    """
    attempt = payment.attempt + 1
    details: StepDetails = {"attempt": attempt, "actor": held_by}
    changes: PaymentChanges = {"attempt": attempt, "open_attempts": (*payment.open_attempts, attempt)}
    if refusal:
        details["detail"] = f"No funds are set aside ({refusal}), so it cannot be sent again."
        changes["disputes"] = (refusal,)  # a payment with a dispute is never offered a resend
    return Transition(payment, now, StepEvent.HELD, details).to(
        Status.ESCALATED, HELD_AFTER_RESTORE, **changes
    )


def wake(payment: Payment, now: datetime, policy: Policy) -> Payment | None:
    """Fires the payment's timer if it is due. No timer fails a payment that may have been sent."""
    if payment.status is Status.READY:
        return _expire(payment, now)
    if payment.due_at is None or now < payment.due_at:
        return None
    if payment.status is Status.SCHEDULED:
        status, due_at = first_working_status(payment, now)
        return Transition(payment, now, StepEvent.DUE, {}).to(status, due_at=due_at)
    if payment.status is Status.SUBMITTING:
        details: StepDetails = {"attempt": payment.attempt, "actor": payment.claimed_by}
        return retry_if_safe(
            Transition(payment, now, StepEvent.LEASE_EXPIRED, details), "lease_expired", policy
        )
    return Transition(payment, now, StepEvent.WENT_QUIET, {}).stop_timer()


def retry_if_safe(
    transition: Transition, reason: str | None, policy: Policy, **learned: Unpack[PaymentChanges]
) -> Payment:
    """Decides what follows an attempt that settled nothing. No other rule makes a sent payment `ready`."""
    payment = transition.payment.model_copy(update=learned)
    if payment.open_attempts:
        if payment.provider_reference or not _may_resend_with_same_key(payment, transition.now, policy):
            return transition.to(Status.UNKNOWN, reason, **learned)
    else:
        learned["provider_reference"] = None  # it belonged to an attempt that did nothing
        if payment.cancel_requested:
            return transition.to(Status.CANCELLED, "cancelled", **learned)
        if payment.tries >= MOST_TRIES:
            return transition.to(Status.ESCALATED, "attempts_exhausted", **learned)
    wait = _backoff(payment, policy) * (_BUSY_PHONE_BACKOFFS if reason == Reason.PAYER_BUSY else 1)
    return transition.to(Status.READY, reason, transition.now + wait, **learned)


def recovery_needed(before: Payment, after: Payment, policy: Policy) -> RecoveryNeeded | None:
    """Returns a record if this change hands the payment to recovery. The two are published together."""
    if after.step.event is StepEvent.WENT_QUIET:
        return ask_recovery(after, "pending_too_long", after.step.at)
    if after.step.event is StepEvent.HELD:
        return ask_recovery(after, HELD_AFTER_RESTORE, after.step.at)
    turned_unknown = after.status is Status.UNKNOWN and before.status is not Status.UNKNOWN
    found_reference = after.provider_reference and not before.provider_reference
    if turned_unknown or (found_reference and after.status in (Status.UNKNOWN, Status.ESCALATED)):
        return ask_recovery(after, after.reason or "unknown", after.step.at + policy.first_check)
    return None


def ask_recovery(payment: Payment, reason: str, ask_at: datetime) -> RecoveryNeeded:
    return RecoveryNeeded(
        payment_id=payment.payment_id,
        connector=payment.connector,
        version=payment.version,
        attempt=payment.attempt,
        reason=reason,
        ask_at=ask_at,
    )


def _may_resend_with_same_key(payment: Payment, now: datetime, policy: Policy) -> bool:
    in_window = payment.resend_until is not None and now + policy.lease < payment.resend_until
    return in_window and payment.tries < MOST_TRIES


def _expire(payment: Payment, now: datetime) -> Payment | None:
    """An old collection is never sent, even if that is safe, because a late prompt surprises the customer."""
    if payment.expires_at is None or now < payment.expires_at:
        return None
    status = Status.UNKNOWN if payment.open_attempts else Status.FAILED
    return Transition(payment, now, StepEvent.EXPIRED, {}).to(status, "expired")


def _backoff(payment: Payment, policy: Policy) -> timedelta:
    """Doubles with each try. The jitter, 0.5 to 1.5 times, comes from the id, so the rule stays pure."""
    jitter = 0.5 + zlib.crc32(f"{payment.payment_id}{payment.attempt}".encode()) / 2**32
    return policy.backoff * (1 << max(0, payment.tries - 1)) * jitter
