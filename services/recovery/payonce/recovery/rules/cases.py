"""The rules for opening, changing and closing a case.

Only a snapshot of its payment opens or closes a case, so the case and the payment cannot disagree.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict, Unpack

from payonce.schemas.cases import Case, CaseAction, CaseEvent, Proposal
from payonce.schemas.evidence import Decision, Verdict
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.ids import derive_id
from payonce.schemas.masking import mask_account, mask_numbers
from payonce.schemas.payments import HELD_AFTER_RESTORE, Payment, Status, Step, StepEvent

_MOST_STEPS = 200
_MOST_ACTIONS = 100


class CaseActionRefused(Exception):
    """The case does not allow this action now."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _PaymentFields(TypedDict):
    """The fields of a case that are copied from each new snapshot of its payment."""

    payment_version: int
    payment_status: Status
    provider_reference: str | None
    receipt: str | None
    outcomes: tuple[Verdict, ...]


class _CaseChanges(TypedDict, total=False):
    """The fields of a case that an action can change."""

    status: Literal["closed"]
    closed_at: datetime
    reason: str
    disputed: bool
    owner: str | None
    proposal: Proposal | None


def follow(latest: Case | None, payment: Payment, now: datetime) -> Case | None:
    """Returns the case that a payment's snapshot opens, updates or closes, or None if there is none."""
    if latest and payment.version <= latest.payment_version:
        return None
    step = payment.step
    if latest is None or latest.status == "closed":
        return _open_case(payment, now) if step.dispute or payment.status is Status.ESCALATED else None
    case = latest.model_copy(update=_payment_fields(payment))
    if step.dispute:
        return _next_version(
            case, "case.updated", now, None, step.dispute, reason=step.dispute, disputed=True, proposal=None
        )
    decided = step.event == StepEvent.DECISION
    if decided or not (case.disputed or payment.status is Status.ESCALATED):
        proposal = case.proposal if decided else None
        ending = f"{step.outcome or payment.status} by {step.event}"
        return _next_version(
            case, "case.closed", now, None, ending, status="closed", closed_at=now, proposal=proposal
        )
    # Drop any proposal, because it applies only to the payment version that the operator saw.
    detail = "The payment moved, so the decision lapsed" if case.proposal else None
    # After a restore hold, the old reason would wrongly say that the payment was never sent.
    reason = HELD_AFTER_RESTORE if step.event == StepEvent.HELD else case.reason
    return _next_version(case, "case.updated", now, None, detail, reason=reason, proposal=None)


def with_history(case: Case, history: Sequence[Step]) -> Case:
    """Adds the payment's history to the case, with account numbers masked.

    Steps after the case's version of the payment are left out, because Kafka may not have them yet.
    """
    steps = [step for step in history if step.version <= case.payment_version]
    masked = tuple(
        step.model_copy(update={"detail": step.detail and mask_numbers(step.detail)})
        for step in steps[-_MOST_STEPS:]
    )
    replied = {step.attempt for step in steps if step.event == StepEvent.REPLY}
    unanswered = [step for step in steps if step.event == StepEvent.CLAIMED and step.attempt not in replied]
    claim = unanswered[-1].actor if unanswered else None
    return _fit_in_record(case.model_copy(update={"history": masked, "unanswered_claim": claim}))


def _fit_in_record(case: Case) -> Case:
    """Drops the older half of the history and of the actions until the case fits in a record.

    Both lists are limited in length, but long texts can still make the record too large.
    """
    while len(case.model_dump_json().encode()) > MAX_RECORD_BYTES and (case.history[1:] or case.actions[1:]):
        history, actions = case.history[len(case.history) // 2 :], case.actions[len(case.actions) // 2 :]
        case = case.model_copy(update={"history": history, "actions": actions})
    return case


def assign(case: Case, operator: str, now: datetime, *, owner: str | None) -> Case:
    return _operator_action(case, "case.assigned", now, operator, owner, owner=owner)


def recheck(case: Case, operator: str, now: datetime) -> Case:
    return _operator_action(case, "case.rechecked", now, operator)


def propose(
    case: Case,
    operator: str,
    now: datetime,
    *,
    outcome: Verdict,
    evidence: str,
    receipt: str | None = None,
    statement_by: str | None = None,
) -> Case:
    _require_open(case)
    if case.proposal:
        raise CaseActionRefused(
            "decision_pending", "This case has a decision already. Approve or reject that one."
        )
    if outcome not in case.outcomes:
        why = (
            "the payment may have been sent" if outcome is Verdict.RESEND else "the provider proved a success"
        )
        raise CaseActionRefused("outcome_not_allowed", f"This case does not allow '{outcome}': {why}.")
    evidence = mask_numbers(evidence)
    # Write the receipt as providers do, in capitals and without spaces. Otherwise a receipt that is already
    # credited would look like a new one.
    receipt = "".join((receipt or "").upper().split()) or None
    proposal = Proposal(
        outcome=outcome,
        evidence=evidence,
        receipt=receipt,
        proposed_by=operator,
        statement_by=statement_by,
        proposed_at=now,
    )
    return _operator_action(
        case, "case.proposed", now, operator, f"{outcome}: {evidence}"[:1000], proposal=proposal
    )


def approve(case: Case, operator: str, now: datetime, *, alone: bool = False) -> Case:
    proposal = _waiting_proposal(case)
    if proposal.is_by(operator) and not alone:
        raise CaseActionRefused("own_decision", "A second, different operator must approve this decision.")
    approved = proposal.model_copy(update={"approved_by": operator})
    return _operator_action(case, "case.approved", now, operator, proposal.outcome, proposal=approved)


def reject(case: Case, operator: str, now: datetime, *, reason: str | None = None) -> Case:
    """Rejects the waiting proposal. The operator who made it may also reject it."""
    _waiting_proposal(case)
    return _operator_action(
        case, "case.rejected", now, operator, reason and mask_numbers(reason), proposal=None
    )


def decision_of(case: Case) -> Decision | None:
    """Returns the decision to publish with this snapshot, if the snapshot is an approval."""
    if case.type != "case.approved" or not case.proposal or not case.proposal.approved_by:
        return None
    return Decision(
        evidence_id=f"decision/{case.case_id}/{case.version}",
        payment_id=case.payment_id,
        at=case.actions[-1].at,
        verdict=case.proposal.outcome,
        payment_version=case.payment_version,
        detail=case.proposal.evidence,
        receipt=case.proposal.receipt,
        decided_by=case.proposal.proposed_by,
        approved_by=case.proposal.approved_by,
    )


def _open_case(payment: Payment, now: datetime) -> Case:
    reason = payment.step.dispute or payment.reason or "escalated"
    return Case(
        type="case.opened",
        case_id=derive_id("case", payment.payment_id, payment.version),
        version=1,
        status="open",
        reason=reason,
        disputed=bool(payment.step.dispute),
        opened_at=now,
        actions=(CaseAction(at=now, type="case.opened", detail=reason),),
        payment_id=payment.payment_id,
        merchant_id=payment.merchant_id,
        wallet_id=payment.wallet_id,
        kind=payment.kind,
        connector=payment.connector,
        amount_minor=payment.amount_minor,
        currency=payment.currency,
        counterparty=payment.counterparty.model_copy(
            update={
                "account": mask_account(payment.counterparty.account),
                "name": payment.counterparty.name and mask_numbers(payment.counterparty.name),
            }
        ),
        **_payment_fields(payment),
    )


def _payment_fields(payment: Payment) -> _PaymentFields:
    return _PaymentFields(
        payment_version=payment.version,
        payment_status=payment.status,
        provider_reference=payment.provider_reference and mask_numbers(payment.provider_reference),
        receipt=payment.receipt,
        outcomes=payment.verdicts,
    )


def _require_open(case: Case) -> None:
    if case.status == "closed":
        raise CaseActionRefused("case_closed", "This case is closed.")


def _waiting_proposal(case: Case) -> Proposal:
    _require_open(case)
    if case.proposal is None or case.proposal.approved_by:
        raise CaseActionRefused("no_decision", "This case has no decision waiting for approval.")
    return case.proposal


def _operator_action(
    case: Case,
    event: CaseEvent,
    now: datetime,
    actor: str,
    detail: str | None = None,
    **changes: Unpack[_CaseChanges],
) -> Case:
    _require_open(case)
    return _next_version(case, event, now, actor, detail, **changes)


def _next_version(
    case: Case,
    event: CaseEvent,
    now: datetime,
    actor: str | None,
    detail: str | None,
    **changes: Unpack[_CaseChanges],
) -> Case:
    actions = (*case.actions, CaseAction(at=now, type=event, actor=actor, detail=detail))[-_MOST_ACTIONS:]
    return case.model_copy(update={**changes, "type": event, "version": case.version + 1, "actions": actions})
