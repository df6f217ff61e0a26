"""A payment's history, journals and cases as one story in plain words. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from payonce.console import labels
from payonce.ledger.queries.statements import Line
from payonce.schemas.cases import Case, CaseAction
from payonce.schemas.masking import mask_account, mask_numbers
from payonce.schemas.money import format_minor
from payonce.schemas.payments import Step

_TO_LOOK_UP = re.compile(r"((?:Receipt|Reference) [\w-]+)")
_PHONE_AT_END = re.compile(r"\d{9}$")
_EVENTS = {
    "requested": "The merchant asked for this payment",
    "due": "Its settlement date came",
    "funded": "Its funds were confirmed",
    "funds_refused": "The ledger could not set its funds aside",
    "claimed": "Attempt {attempt} was claimed for sending",
    "claim_dropped": "A sender gave up a claim that was not the current one. This answers no attempt",
    "lease_expired": "Attempt {attempt} ran out of time with no word from its sender",
    "went_quiet": "No callback came in time, so recovery took over",
    "cancel": "The merchant asked to cancel it",
    "expired": "The time for sending it ran out",
    "held": "It was held, because attempt {attempt} may have been made before a restore",
    "escalation": "Recovery had nothing more to ask",
    "receipt_lost": "{provider} proved that its receipt is another payment's",
}
_SOURCES = {
    "reply": "Reply to attempt {attempt}",
    "callback": "Callback from {provider}",
    "query": "We asked {provider}",
    "statement": "Statement from {provider}",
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
class Entry:
    at: datetime
    source: str  # payment, provider, ledger or case
    text: str
    detail: str = ""
    status: str | None = None  # set where the payment's status changed
    alarming: bool = False


def timeline(
    history: Iterable[Step], lines: Iterable[Line], cases: Iterable[Case], provider: str, currency: str
) -> list[Entry]:
    entries = [
        *_steps(history, labels.provider(provider)),
        *(_journal(line, currency) for line in lines),
        *(_action(one) for case in cases for one in case.actions if one.type != "case.updated" or one.detail),
    ]
    return sorted(entries, key=lambda entry: entry.at)


def _steps(history: Iterable[Step], provider: str) -> Iterator[Entry]:
    status = None
    for step in history:
        facts = [
            step.dispute and labels.reason(step.dispute).title,
            step.reason and step.reason != step.dispute and labels.reason(step.reason).title,
            step.detail and f"“{_masked(step.detail) if step.dispute else mask_numbers(step.detail)}”",
            step.provider_code and f"code {step.provider_code}",
            step.actor and f"by {step.actor}",
        ]
        yield Entry(
            step.at,
            "provider" if step.event in _SOURCES else "payment",
            _sentence(step).format(attempt=step.attempt, provider=provider),
            " · ".join(fact for fact in facts if fact),
            step.status if step.status != status else None,
            bool(step.dispute),
        )
        status = step.status


def _masked(dispute: str) -> str:
    """The operator must look up a disputed receipt or reference, so it loses only a phone at its end."""
    return "".join(
        _PHONE_AT_END.sub(lambda phone: mask_account(phone[0]), part) if place % 2 else mask_numbers(part)
        for place, part in enumerate(_TO_LOOK_UP.split(dispute))
    )


def _sentence(step: Step) -> str:
    if step.event == "decision":
        return (
            "A decision came too late, or was not allowed" if _ignored(step) else "The decision took effect"
        )
    if step.event == "query" and step.outcome in ("not_sent", "refused"):
        return "We could not ask {provider}"  # these outcomes describe the question, not the payment
    if step.event in _SOURCES:
        return f"{_SOURCES[step.event]}: {_OUTCOMES.get(step.outcome or '', 'no clear answer')}"
    return _EVENTS.get(step.event, "The payment changed")


def _ignored(decision: Step) -> bool:
    return decision.reason in ("payment_moved", "not_allowed") or decision.dispute is not None


def _journal(line: Line, currency: str) -> Entry:
    kind = labels.JOURNALS.get(line.kind, labels.plain(line.kind)).lower()
    after = f"Journal {line.sequence:,} · {format_minor(line.available_minor, currency)} available after it"
    return Entry(line.at, "ledger", f"Ledger: {format_minor(line.amount_minor, currency)} {kind}", after)


def _action(action: CaseAction) -> Entry:
    detail = action.detail or ""
    if action.type == "case.assigned":
        detail = f"Now {detail or 'nobody'}"
    elif detail in labels.REASONS:
        detail = labels.REASONS[detail].title
    else:
        detail = detail[:1].upper() + detail[1:]
    return Entry(action.at, "case", _ACTIONS[action.type].format(actor=action.actor), detail)
