"""The one function that decides what a reply, callback, answer, statement line or decision means."""

from collections.abc import Sequence
from datetime import datetime

from payonce.processor.rules.lifecycle import retry_if_safe
from payonce.processor.rules.steps import PaymentChanges, Policy, StepDetails, Transition
from payonce.providers.findings import Reason
from payonce.schemas.evidence import Decision, Escalation, Evidence, Outcome, ProviderResult, Source, Verdict
from payonce.schemas.money import format_minor
from payonce.schemas.payments import (
    AWAITING_OUTCOME,
    FINAL,
    HELD_AFTER_RESTORE,
    Payment,
    Status,
    Step,
    StepEvent,
)

_EVENT_OF = {source: StepEvent(source) for source in Source}


def judge(
    payment: Payment, result: ProviderResult, now: datetime, policy: Policy, *, receipt_taken: bool = False
) -> Payment | Step:
    """Returns the payment's next version, or a line for its history if nothing changes.

    `receipt_taken` says that another payment has this result's receipt, and keeps it (see `keeps_receipt`).
    """
    transition = Transition(payment, now, *_describe(result))
    if isinstance(result, Decision):
        return _decided(transition, result, policy, receipt_taken)
    if isinstance(result, Escalation):
        current = payment.status in (Status.PENDING, Status.UNKNOWN) and result.attempt == payment.attempt
        return transition.to(Status.ESCALATED, result.reason) if current else transition.note()

    evidence = result
    if evidence.unconfirmed_claim not in (None, payment.claimed_by):
        # That claim was lost. Another copy may have used its attempt number, and that attempt is still open.
        return (
            transition._replace(event=StepEvent.CLAIM_DROPPED)
            .with_details(attempt=None, outcome=None, reason=None)
            .note()
        )
    if mismatch := _mismatch(payment, evidence, receipt_taken):
        return _disputed(transition, mismatch, evidence)
    if payment.reason == HELD_AFTER_RESTORE and evidence.outcome is not Outcome.SUCCEEDED:
        return transition.note()  # a later attempt may have been made in the time that was lost
    match evidence.outcome:
        case Outcome.SUCCEEDED:
            return _succeeded(transition, evidence)
        case Outcome.FAILED:
            return _failed(transition, evidence)
        case Outcome.NOT_SENT | Outcome.REFUSED:
            return _did_nothing(transition, evidence, policy)
        case Outcome.ACKNOWLEDGED | Outcome.UNKNOWN:
            return _unfinished(transition, evidence, policy)


def ignore_at(history: Sequence[Step], result: ProviderResult) -> Step:
    """The history line for a result that changed nothing, with the version and status of that time."""
    then = ([step for step in history if step.at <= result.at] or history[:1])[-1]
    event, details = _describe(result)
    if isinstance(result, Decision):
        details["reason"] = "payment_moved" if result.payment_version != then.version else "not_allowed"
    return Step(version=then.version, at=result.at, event=event, status=then.status, **details)


def shows_a_lost_attempt(payment: Payment, result: ProviderResult) -> bool:
    """Whether the provider has an attempt that we have not made yet, as far as our records say."""
    return (
        isinstance(result, Evidence)
        and (result.source, result.attempt) == (Source.QUERY, payment.attempt + 1)
        and (
            result.outcome in (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.ACKNOWLEDGED)
            or result.reason == Reason.IN_PROGRESS
        )
    )


def keeps_receipt(holder: Payment, result: ProviderResult) -> bool:
    """If an operator typed the holder's receipt, it stays unless the provider gives it to another payment."""
    return holder.proven or isinstance(result, Decision)


def lose_receipt(holder: Payment, proven: Payment, now: datetime) -> Payment:
    """Takes the receipt from `holder`. An operator's decision may have relied on it, so a case opens."""
    detail = f"Receipt {holder.receipt} belongs to payment {proven.payment_id}."
    transition = Transition(
        holder, now, StepEvent.RECEIPT_LOST, {"detail": detail, "dispute": "receipt_reused"}
    )
    return transition.amend(
        receipt=None, disputes=(*holder.disputes, f"receipt_reused:{holder.receipt}:lost")
    )


def _describe(result: ProviderResult) -> tuple[StepEvent, StepDetails]:
    """What the payment's history will say about this result."""
    details: StepDetails = {"evidence_id": result.evidence_id}
    if isinstance(result, Escalation):
        return StepEvent.ESCALATION, details | {"attempt": result.attempt, "reason": result.reason}
    if isinstance(result, Decision):
        actor = f"{result.decided_by}, approved by {result.approved_by}"
        return StepEvent.DECISION, details | {
            "outcome": result.verdict,
            "detail": result.detail,
            "actor": actor,
        }
    return _EVENT_OF[result.source], details | {
        "attempt": result.attempt,
        "outcome": result.outcome,
        "reason": result.reason,
        "provider_code": result.provider_code,
        "detail": result.detail,
    }


def _mismatch(payment: Payment, evidence: Evidence, receipt_taken: bool) -> str | None:
    """Returns the kind of dispute if the evidence does not fit this payment."""
    if evidence.connector != payment.connector:
        return "provider_mismatch"
    # Without an idempotency key, each attempt has a reference of its own.
    comparable = payment.resend_until or evidence.attempt in (None, payment.attempt)
    references = {payment.provider_reference, evidence.provider_reference} - {None}
    if comparable and len(references) > 1:
        return "reference_mismatch"
    if evidence.outcome is not Outcome.SUCCEEDED:
        return None
    if evidence.amount_minor not in (None, payment.amount_minor):
        return "amount_mismatch"
    if receipt_taken:
        return "receipt_reused"
    return "second_receipt" if evidence.receipt and payment.receipt not in (None, evidence.receipt) else None


def _disputed(transition: Transition, dispute: str, about: Evidence | Decision) -> Payment | Step:
    """A contradiction moves no money. It opens a case once, and escalates a payment that is unresolved."""
    payment = transition.payment
    facts = (
        (about.amount_minor, about.provider_reference)
        if isinstance(about, Evidence)
        else (about.evidence_id,)
    )
    fingerprint = ":".join(str(fact) for fact in (dispute, about.receipt, *facts) if fact is not None)
    if fingerprint in payment.disputes:
        return transition.note()
    transition, disputes = transition.with_details(dispute=dispute), (*payment.disputes, fingerprint)
    if isinstance(about, Evidence):
        transition = transition.with_details(detail=_disputed_facts(payment, about))
    if dispute == "second_receipt" and not payment.proven:
        # An operator typed the first receipt. The provider's receipt wins, and the success is booked.
        detail = f"An operator had given {payment.receipt}. {transition.details['detail']}"[:1000]
        transition = transition.with_details(detail=detail)
        reference = payment.provider_reference or (
            about.provider_reference if isinstance(about, Evidence) else None
        )
        return transition.to(
            Status.SUCCEEDED,
            disputes=disputes,
            proven=True,
            receipt=about.receipt,
            provider_reference=reference,
        )
    if payment.status in FINAL:
        return transition.amend(disputes=disputes)
    return transition.to(Status.ESCALATED, dispute, disputes=disputes)


def _disputed_facts(payment: Payment, evidence: Evidence) -> str:
    """Describes disputed evidence for the operator, because the payment stores none of it."""
    amount = evidence.amount_minor and format_minor(evidence.amount_minor, payment.currency)
    said = {"Amount": amount, "Receipt": evidence.receipt, "Reference": evidence.provider_reference}
    facts = [f"{name} {value}." for name, value in said.items() if value]
    return " ".join([*facts, evidence.detail or ""]).strip()[:1000]


def _succeeded(transition: Transition, evidence: Evidence) -> Payment | Step:
    payment = transition.payment
    proof: PaymentChanges = {
        "proven": True,
        # A proven payment has the provider's receipt or none, never an operator's.
        "receipt": (payment.proven and payment.receipt) or evidence.receipt,
        "provider_reference": payment.provider_reference or evidence.provider_reference,
    }
    if payment.status is Status.SUCCEEDED:
        return _amend_if_new(transition, proof)
    # If the amount is in dispute, a success that names no amount does not say which one was paid.
    if payment.disputes and evidence.amount_minor is None and payment.status not in FINAL:
        return transition.note()
    if payment.status in FINAL:
        transition = transition.with_details(dispute="success_after_failure")
    elif shows_a_lost_attempt(payment, evidence):
        transition = transition.with_details(dispute="paid_before_restore")
    elif not _may_have_acted(payment, evidence):
        transition = transition.with_details(dispute="success_after_refusal")
    return transition.to(Status.SUCCEEDED, **proof)


def _failed(transition: Transition, evidence: Evidence) -> Payment | Step:
    payment = transition.payment
    # An idempotent provider makes one transfer for all attempts, so its rejection ends them all.
    # Any other failure is about one attempt only, and an earlier attempt may still have paid.
    covers_all = bool(payment.resend_until and evidence.provider_reference)
    if not covers_all and evidence.attempt not in payment.open_attempts:
        return transition.note()
    still_open = () if covers_all else _other_open_attempts(payment, evidence)
    if payment.status is Status.SUCCEEDED and not still_open:
        return _disputed(transition, "failure_after_success", evidence)
    if payment.status in FINAL or payment.disputes or payment.attempt == 0:
        return transition.note()
    if not still_open:
        reference = payment.provider_reference or evidence.provider_reference
        if evidence.reason == Reason.ALREADY_REVERSED:  # the money has left, but the books still have it
            transition = transition.with_details(dispute=Reason.ALREADY_REVERSED.value)
        return transition.to(
            Status.FAILED, evidence.reason or "declined", open_attempts=(), provider_reference=reference
        )
    if _answers_the_claim(payment, evidence):
        return transition.to(Status.UNKNOWN, "earlier_attempt_unknown", open_attempts=still_open)
    return transition.amend(open_attempts=still_open)


def _did_nothing(transition: Transition, evidence: Evidence, policy: Policy) -> Payment | Step:
    payment = transition.payment
    # From a query, these outcomes mean that the query failed. They say nothing about the payment.
    if evidence.source is Source.QUERY or evidence.attempt not in payment.open_attempts:
        return transition.note()
    still_open = _other_open_attempts(payment, evidence)
    if payment.status is Status.SUCCEEDED and not still_open:
        return _disputed(transition, "failure_after_success", evidence)
    if payment.status in FINAL:
        return transition.note()
    learned: PaymentChanges = {
        "open_attempts": still_open,
        "tries": payment.tries - (evidence.outcome is Outcome.NOT_SENT),
    }
    cleared = payment.status in (Status.PENDING, Status.UNKNOWN) and not still_open
    if cleared or _answers_the_claim(payment, evidence):
        return retry_if_safe(transition, evidence.reason, policy, **learned)
    if payment.cancel_requested and not still_open and not payment.disputes:
        return transition.to(Status.CANCELLED, "cancelled", None, **learned)
    return transition.amend(**learned)


def _unfinished(transition: Transition, evidence: Evidence, policy: Policy) -> Payment | Step:
    payment = transition.payment
    if payment.status in FINAL or not _may_have_acted(payment, evidence):
        return transition.note()
    learned: PaymentChanges = {
        "provider_reference": payment.provider_reference or evidence.provider_reference
    }
    # An answer to a query does not change the status, because that would restart recovery's schedule.
    if evidence.source in (Source.REPLY, Source.CALLBACK):
        if evidence.outcome is Outcome.ACKNOWLEDGED:
            if payment.status not in AWAITING_OUTCOME:
                return transition.to(Status.PENDING, None, transition.now + policy.first_check, **learned)
        elif _answers_the_claim(payment, evidence):
            return retry_if_safe(transition, evidence.reason, policy, **learned)
        elif payment.status is Status.PENDING and evidence.source is Source.CALLBACK:
            return transition.to(Status.UNKNOWN, evidence.reason, None, **learned)
    return _amend_if_new(transition, learned)


def _decided(
    transition: Transition, decision: Decision, policy: Policy, receipt_taken: bool
) -> Payment | Step:
    payment = transition.payment
    if decision.payment_version != payment.version:
        return transition.with_details(reason="payment_moved").note()
    if decision.verdict not in payment.verdicts:
        return transition.with_details(reason="not_allowed").note()
    if decision.verdict is Verdict.RESEND:
        expires_at = payment.expires_at and transition.now + policy.collection_expiry
        return transition.to(
            Status.READY,
            None,
            transition.now,
            expires_at=expires_at,
            tries=0,
            open_attempts=(),
            provider_reference=None,
        )
    if decision.verdict is Verdict.FAILED:
        already = payment.status in (Status.FAILED, Status.CANCELLED)
        # If it has a receipt, an earlier decision gave it, and it may belong to another payment.
        return (
            transition.amend()
            if already
            else transition.to(Status.FAILED, "decided_by_operator", receipt=None)
        )
    if receipt_taken:
        return _disputed(transition, "receipt_reused", decision)
    if payment.proven:
        return transition.to(Status.SUCCEEDED)
    return transition.to(Status.SUCCEEDED, "decided_by_operator", receipt=decision.receipt or payment.receipt)


def _amend_if_new(transition: Transition, facts: PaymentChanges) -> Payment | Step:
    known = all(getattr(transition.payment, name) == value for name, value in facts.items())
    return transition.note() if known else transition.amend(**facts)


def _may_have_acted(payment: Payment, evidence: Evidence) -> bool:
    """Whether the evidence is about an attempt that is still open."""
    if evidence.attempt is None or payment.resend_until:
        return bool(payment.open_attempts)
    return evidence.attempt in payment.open_attempts


def _answers_the_claim(payment: Payment, evidence: Evidence) -> bool:
    return payment.status is Status.SUBMITTING and evidence.attempt == payment.attempt


def _other_open_attempts(payment: Payment, evidence: Evidence) -> tuple[int, ...]:
    return tuple(attempt for attempt in payment.open_attempts if attempt != evidence.attempt)
