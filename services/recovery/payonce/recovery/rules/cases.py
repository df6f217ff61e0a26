"""A case's life. It opens and closes only on its payment's snapshots, so the two cannot disagree."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from payonce.schemas.cases import Case, CaseAction, CaseEvent, Proposal
from payonce.schemas.evidence import Decision, Verdict
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.ids import derive_id
from payonce.schemas.masking import mask_account, mask_numbers
from payonce.schemas.payments import HELD_AFTER_RESTORE, Payment, Status, Step

_MOST_STEPS = 200
_MOST_ACTIONS = 100


class Refusal(Exception):
    """The case does not allow this now."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def follow(latest: Case | None, payment: Payment, now: datetime) -> Case | None:
    """What a payment's snapshot does to its latest case, if anything."""
    if latest and payment.version <= latest.payment_version:
        return None
    step, facts = payment.step, _facts(payment)
    if latest is None or latest.status == "closed":
        return _open(payment, now) if step.dispute or payment.status is Status.ESCALATED else None
    if step.dispute:
        changes = {"reason": step.dispute, "disputed": True, "proposal": None}
        return _next(latest, "case.updated", now, None, step.dispute, **facts, **changes)
    decided = step.event == "decision"
    if decided or not (latest.disputed or payment.status is Status.ESCALATED):
        closing = {"status": "closed", "closed_at": now, "proposal": latest.proposal if decided else None}
        ending = f"{step.outcome or payment.status} by {step.event}"
        return _next(latest, "case.closed", now, None, ending, **facts, **closing)
    # A decision holds only for the version that it was made on.
    detail = "The payment moved, so the decision lapsed" if latest.proposal else None
    if step.event == "held":
        facts["reason"] = HELD_AFTER_RESTORE  # the old reason would say that it was never sent
    return _next(latest, "case.updated", now, None, detail, **facts, proposal=None)


def with_history(case: Case, history: Sequence[Step]) -> Case:
    """Later steps may not have reached Kafka yet, so they are left out."""
    steps = [step for step in history if step.version <= case.payment_version]
    masked = tuple(
        step.model_copy(update={"detail": step.detail and mask_numbers(step.detail)})
        for step in steps[-_MOST_STEPS:]
    )
    replied = {step.attempt for step in steps if step.event == "reply"}
    silent = [step.actor for step in steps if step.event == "claimed" and step.attempt not in replied]
    claim = silent[-1] if silent else None
    return _within_size(case.model_copy(update={"history": masked, "unanswered_claim": claim}))


def _within_size(case: Case) -> Case:
    """Long texts can fill a record before the counts do. Then the older half of both lists is left out."""
    while len(case.model_dump_json().encode()) > MAX_RECORD_BYTES and (case.history[1:] or case.actions[1:]):
        newer = {name: (lines := getattr(case, name))[len(lines) // 2 :] for name in ("history", "actions")}
        case = case.model_copy(update=newer)
    return case


def assign(case: Case, operator: str, now: datetime, *, owner: str | None) -> Case:
    return _act(case, "case.assigned", now, operator, owner, owner=owner)


def recheck(case: Case, operator: str, now: datetime) -> Case:
    return _act(case, "case.rechecked", now, operator)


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
        raise Refusal("decision_pending", "This case has a decision already. Approve or reject that one.")
    if outcome not in case.outcomes:
        why = (
            "the payment may have been sent" if outcome is Verdict.RESEND else "the provider proved a success"
        )
        raise Refusal("outcome_not_allowed", f"This case does not allow '{outcome}': {why}.")
    evidence = mask_numbers(evidence)
    # Spelt as the provider spells it, or a receipt that is already credited would look like a new one.
    receipt = "".join((receipt or "").upper().split()) or None
    proposal = Proposal(
        outcome=outcome,
        evidence=evidence,
        receipt=receipt,
        proposed_by=operator,
        statement_by=statement_by,
        proposed_at=now,
    )
    return _act(case, "case.proposed", now, operator, f"{outcome}: {evidence}"[:1000], proposal=proposal)


def approve(case: Case, operator: str, now: datetime, *, alone: bool = False) -> Case:
    proposal = _waiting(case)
    if proposal.is_by(operator) and not alone:
        raise Refusal("own_decision", "A second, different operator must approve this decision.")
    approved = proposal.model_copy(update={"approved_by": operator})
    return _act(case, "case.approved", now, operator, proposal.outcome, proposal=approved)


def reject(case: Case, operator: str, now: datetime, *, reason: str | None = None) -> Case:
    """Whoever proposed a decision may also take it back."""
    _waiting(case)
    return _act(case, "case.rejected", now, operator, reason and mask_numbers(reason), proposal=None)


def decision_of(case: Case) -> Decision | None:
    """The evidence to publish with this snapshot, if it is an approval."""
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


def _open(payment: Payment, now: datetime) -> Case:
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
        **_facts(payment),
    )


def _facts(payment: Payment) -> dict[str, Any]:
    return {
        "payment_version": payment.version,
        "payment_status": payment.status,
        "provider_reference": payment.provider_reference and mask_numbers(payment.provider_reference),
        "receipt": payment.receipt,
        "outcomes": payment.verdicts,
    }


def _require_open(case: Case) -> None:
    if case.status == "closed":
        raise Refusal("case_closed", "This case is closed.")


def _waiting(case: Case) -> Proposal:
    _require_open(case)
    if case.proposal is None or case.proposal.approved_by:
        raise Refusal("no_decision", "This case has no decision waiting for approval.")
    return case.proposal


def _act(
    case: Case, event: CaseEvent, now: datetime, actor: str, detail: str | None = None, **changes: Any
) -> Case:
    _require_open(case)
    return _next(case, event, now, actor, detail, **changes)


def _next(
    case: Case, event: CaseEvent, now: datetime, actor: str | None, detail: str | None, **changes: Any
) -> Case:
    actions = (*case.actions, CaseAction(at=now, type=event, actor=actor, detail=detail))[-_MOST_ACTIONS:]
    return case.model_copy(update=changes | {"type": event, "version": case.version + 1, "actions": actions})
