"""Payments at each point of their life, made by the rules themselves."""

import itertools
from datetime import UTC, datetime, timedelta

from payonce.processor.rules import lifecycle
from payonce.processor.rules.admission import AdmissionContext, admit
from payonce.processor.rules.judge import judge
from payonce.processor.rules.steps import Policy
from payonce.schemas.evidence import Decision, Escalation, Evidence
from payonce.schemas.payments import Payment
from tests.support.adapters import connector, requested

NOW = datetime(2026, 8, 31, 12, tzinfo=UTC)
WINDOW = timedelta(hours=1)
POLICY = Policy(
    time_zone=UTC,
    lease=timedelta(seconds=30),
    backoff=timedelta(seconds=1),
    collection_expiry=timedelta(minutes=5),
    first_check=timedelta(seconds=30),
)
# Currency, kind and provider. Only the bank is idempotent.
RAILS = {
    "bank": ("USD", "payout", "increase"),
    "b2c": ("KES", "payout", "mpesa"),
    "push": ("KES", "collection", "mpesa"),
}
CONNECTORS = {name: connector(name) for name in ("increase", "mpesa")}
IN_MAIN = AdmissionContext(pool="main")
_numbers = itertools.count()


def admitted(rail, **terms):
    currency, kind, provider = RAILS[rail]
    return admit(requested(currency, kind, **terms), CONNECTORS[provider], IN_MAIN, NOW, NOW, POLICY)


def ready(rail):
    payment = admitted(rail)
    return lifecycle.fund(payment, None, NOW) or payment


def claim(payment, now=NOW):
    window = WINDOW if payment.connector == "increase" else None
    holder = f"copy-{payment.attempt + 1}"
    return lifecycle.claim(payment, holder, lambda _: f"frozen at {now}", window, now, POLICY)


def _about(payment):
    return {"evidence_id": f"evidence-{next(_numbers)}", "payment_id": payment.payment_id, "at": NOW}


def evidence(payment, source, outcome, **fields):
    given = {"provider": payment.connector, "attempt": payment.attempt or None} | fields
    return Evidence(**_about(payment), source=source, outcome=outcome, **given)


def decision(payment, verdict, **fields):
    given = {"payment_version": payment.version, "decided_by": "ann", "approved_by": "bob"} | fields
    return Decision(**_about(payment), verdict=verdict, detail="Seen in the portal", **given)


def escalation(payment, **fields):
    return Escalation(
        **_about(payment), **{"attempt": payment.attempt, "reason": "checks_exhausted"} | fields
    )


def ruling_on(payment, event):
    """`event` is a word such as "claim", "decide failed" or "reply refused", or that with its fields."""
    words, fields = (event, {}) if isinstance(event, str) else (event[0], dict(event[1]))
    taken = fields.pop("receipt_taken", False)
    match words.split():
        case ["claim"]:
            return claim(payment)
        case ["cancel"]:
            return lifecycle.cancel(payment, NOW)
        case ["timer"]:
            return lifecycle.wake(payment, payment.due_at, POLICY)
        case ["escalate"]:
            result = escalation(payment, **fields)
        case ["decide", verdict]:
            result = decision(payment, verdict, **fields)
        case [source, outcome]:
            result = evidence(payment, source, outcome, **fields)
    return judge(payment, result, NOW, POLICY, receipt_taken=taken)


def after(payment, *events):
    for event in events:
        ruling = ruling_on(payment, event)
        payment = ruling if isinstance(ruling, Payment) else payment
    return payment


def sent(rail, *events):
    """A payment after its first claim and these events."""
    return after(ready(rail), "claim", *events)


ACKNOWLEDGED = ("reply acknowledged", {"provider_reference": "ref-1"})
PAID = ("callback succeeded", {"provider_reference": "ref-1", "receipt": "RCPT1", "amount_minor": 45000})
ESCALATED = (ACKNOWLEDGED, "escalate")
REFUSED_FIVE_TIMES = ("reply refused", *["claim", "reply refused"] * 4)


def paid(**changes):
    return (PAID[0], PAID[1] | changes)
