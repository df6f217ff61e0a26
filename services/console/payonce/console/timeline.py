"""Pure functions that merge a payment's history, journals and cases into one list, in plain words."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from payonce.console import labels
from payonce.ledger.queries.statements import Line
from payonce.schemas.cases import Case, CaseAction
from payonce.schemas.masking import mask_account, mask_numbers
from payonce.schemas.money import format_minor
from payonce.schemas.payments import Step, StepEvent

_RECEIPT_OR_REFERENCE = re.compile(r"((?:Receipt|Reference) [\w-]+)")
_PHONE_AT_END = re.compile(r"\d{9}$")
_EVENTS = {
    StepEvent.REQUESTED: "The merchant asked for this payment",
    StepEvent.DUE: "Its settlement date came",
    StepEvent.FUNDED: "Its funds were confirmed",
    StepEvent.FUNDS_REFUSED: "The ledger could not set its funds aside",
    StepEvent.CLAIMED: "Attempt {attempt} was claimed for sending",
    StepEvent.CLAIM_DROPPED: "A processor gave up an outdated claim. This says nothing about any attempt",
    StepEvent.LEASE_EXPIRED: "Attempt {attempt} timed out with no result from its processor",
    StepEvent.WENT_QUIET: "No callback came in time, so recovery took over",
    StepEvent.CANCEL: "The merchant asked to cancel it",
    StepEvent.EXPIRED: "The time for sending it ran out",
    StepEvent.HELD: "It was held, because attempt {attempt} may have been made before a restore",
    StepEvent.ESCALATION: "Recovery could not learn the result, so it went to a person",
    StepEvent.RECEIPT_LOST: "{connector} proved that its receipt is another payment's",
}
_EVIDENCE_EVENTS = {
    StepEvent.REPLY: "Reply to attempt {attempt}",
    StepEvent.CALLBACK: "Callback from {connector}",
    StepEvent.QUERY: "We asked {connector}",
    StepEvent.STATEMENT: "Statement from {connector}",
}
_OUTCOMES = {
    "not_sent": "it was not sent",
    "refused": "turned away, and nothing moved",
    "acknowledged": "received, and not finished",
    "succeeded": "paid",
    "failed": "it failed",
    "unknown": "no clear answer",
}
_ACTIONS = {
    "case.assigned": "{actor} changed the case's owner",
    "case.rechecked": "{actor} asked for a recheck",
    "case.proposed": "{actor} proposed a decision",
    "case.approved": "{actor} approved the decision",
    "case.rejected": "{actor} rejected the decision",
    "case.opened": "A case was opened",
    "case.updated": "The case was updated",
    "case.closed": "The case was closed",
}


@dataclass(frozen=True)
class TimelineEntry:
    at: datetime
    source: str  # payment, provider, ledger or case
    text: str
    detail: str = ""
    status: str | None = None  # set where the payment's status changed
    alarming: bool = False


def timeline(
    history: Iterable[Step], lines: Iterable[Line], cases: Iterable[Case], connector: str, currency: str
) -> list[TimelineEntry]:
    """`connector` is the label to show for the payment's connector."""
    entries = [
        *_steps(history, connector),
        *(_journal(line, currency) for line in lines),
        *(_action(one) for case in cases for one in case.actions if one.type != "case.updated" or one.detail),
    ]
    return sorted(entries, key=lambda entry: entry.at)


def _steps(history: Iterable[Step], connector: str) -> Iterator[TimelineEntry]:
    status = None
    for step in history:
        facts = [
            step.dispute and labels.reason(step.dispute).title,
            step.reason and step.reason != step.dispute and labels.reason(step.reason).title,
            step.detail and f"“{_mask_dispute(step.detail) if step.dispute else mask_numbers(step.detail)}”",
            step.provider_code and f"code {step.provider_code}",
            step.actor and f"by {step.actor}",
        ]
        yield TimelineEntry(
            step.at,
            "provider" if step.event in _EVIDENCE_EVENTS else "payment",
            _sentence(step).format(attempt=step.attempt, connector=connector),
            " · ".join(fact for fact in facts if fact),
            step.status if step.status != status else None,
            bool(step.dispute),
        )
        status = step.status


def _mask_dispute(dispute: str) -> str:
    """Masks numbers, but keeps receipts and references for the operator to look up, except a final phone."""
    return "".join(
        _PHONE_AT_END.sub(lambda phone: mask_account(phone[0]), part) if place % 2 else mask_numbers(part)
        for place, part in enumerate(_RECEIPT_OR_REFERENCE.split(dispute))
    )


def _sentence(step: Step) -> str:
    if step.event is StepEvent.DECISION:
        return (
            "A decision came too late, or was not allowed"
            if _was_ignored(step)
            else "The decision took effect"
        )
    if step.event is StepEvent.QUERY and step.outcome in ("not_sent", "refused"):
        return "We could not ask {connector}"  # these outcomes describe the query, not the payment
    if step.event in _EVIDENCE_EVENTS:
        return f"{_EVIDENCE_EVENTS[step.event]}: {_OUTCOMES.get(step.outcome or '', 'no clear answer')}"
    return _EVENTS[step.event]


def _was_ignored(decision: Step) -> bool:
    return decision.reason in ("payment_moved", "not_allowed") or decision.dispute is not None


def _journal(line: Line, currency: str) -> TimelineEntry:
    kind = labels.JOURNALS.get(line.kind, labels.plain(line.kind)).lower()
    after = f"Journal {line.sequence:,} · {format_minor(line.available_minor, currency)} available after it"
    return TimelineEntry(
        line.at, "ledger", f"Ledger: {format_minor(line.amount_minor, currency)} {kind}", after
    )


def _action(action: CaseAction) -> TimelineEntry:
    detail = action.detail or ""
    if action.type == "case.assigned":
        detail = f"Now {detail or 'nobody'}"
    elif detail in labels.REASONS:
        detail = labels.REASONS[detail].title
    else:
        detail = detail[:1].upper() + detail[1:]
    return TimelineEntry(action.at, "case", _ACTIONS[action.type].format(actor=action.actor), detail)
