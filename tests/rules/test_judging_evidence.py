"""What each piece of evidence does to a payment. Every row starts at the first claim."""

import pytest

from payonce.schemas.payments import Step
from tests.support.rules import (
    ACKNOWLEDGED,
    ESCALATED,
    NOW,
    PAID,
    POLICY,
    REFUSED_FIVE_TIMES,
    after,
    paid,
    ruling_on,
    sent,
)

FIRST = {"attempt": 1}
REJECTED = ("query failed", {"provider_reference": "ref-1"})
TYPO = ("decide succeeded", {"receipt": "TYPO1"})

MOVES = {
    "a reply makes it pending": ("push", [ACKNOWLEDGED], "pending"),
    "a callback settles it": ("push", [ACKNOWLEDGED, PAID], "succeeded"),
    "a callback may beat the reply": ("push", [PAID, ACKNOWLEDGED], "succeeded"),
    "a callback settles a lost reply": ("push", ["reply unknown", PAID], "succeeded"),
    "a callback settles a case": ("push", [*ESCALATED, PAID], "succeeded"),
    "so does a statement": ("push", [*ESCALATED, ("statement succeeded", {"attempt": None})], "succeeded"),
    "a final code fails it": ("push", [ACKNOWLEDGED, "callback failed"], "failed"),
    "a doubtful code does not": ("push", [ACKNOWLEDGED, "callback unknown"], "unknown"),
    "silence is not retried": ("b2c", ["reply unknown"], "unknown"),
    "nor is an expired lease": ("b2c", ["timer"], "unknown"),
    "unless a key covers it": ("bank", ["reply unknown"], "ready"),
    "five times at most": ("bank", ["reply unknown", *["claim", "reply unknown"] * 4], "unknown"),
    "a refusal is retried": ("b2c", ["reply refused"], "ready"),
    "even by callback": ("b2c", [ACKNOWLEDGED, "callback refused"], "ready"),
    "five refusals make a case": ("b2c", REFUSED_FIVE_TIMES, "escalated"),
    "not sent uses no try": ("b2c", ["reply not_sent", *["claim", "reply not_sent"] * 9], "ready"),
    "a late not sent clears a lost lease": ("b2c", ["timer", "reply not_sent"], "ready"),
    "but never reopens a case": ("b2c", ["timer", "escalate", "reply not_sent"], "escalated"),
    "a 4xx after a timeout fails nothing": ("bank", ["reply unknown", "claim", "reply failed"], "unknown"),
    "a rejected transfer covers every attempt": ("bank", ["reply unknown", "claim", REJECTED], "failed"),
    "an operator fails a case": ("b2c", [*ESCALATED, "decide failed"], "failed"),
    "or passes it": ("b2c", [*ESCALATED, "decide succeeded"], "succeeded"),
    "or resends what was never sent": ("b2c", [*REFUSED_FIVE_TIMES, "decide resend"], "ready"),
    "or takes back a decision": ("b2c", [*ESCALATED, "decide succeeded", "decide failed"], "failed"),
}
NOTES = {
    "a second callback": ("push", [PAID], PAID),
    "a reply after the result": ("b2c", [PAID], ACKNOWLEDGED),
    "a reply after a refusal by callback": ("b2c", ["callback refused"], ACKNOWLEDGED),
    "an earlier attempt's not sent": ("b2c", ["reply not_sent", "claim"], ("reply not_sent", FIRST)),
    "an earlier attempt's failure": ("b2c", ["reply refused", "claim"], ("query failed", FIRST)),
    "a claim that never stood": ("b2c", [], ("reply not_sent", {"unconfirmed_claim": "another"})),
    "a query that was not sent": ("b2c", ["timer"], "query not_sent"),
    "a query that was refused": ("b2c", ["timer"], "query refused"),
    "not found": ("b2c", ["timer"], ("query unknown", {"reason": "not_found"})),
    "an escalation of an earlier attempt": ("b2c", ["reply refused", "claim", "timer"], ("escalate", FIRST)),
    "an escalation after the result": ("b2c", [PAID], "escalate"),
    "a decision on another version": ("b2c", ESCALATED, ("decide failed", {"payment_version": 4})),
    "a decision under a call in flight": ("b2c", [], "decide failed"),
    "a resend of what may have gone": ("b2c", ESCALATED, "decide resend"),
    "a resend of what is disputed": ("b2c", [paid(amount_minor=1), "reply refused"], "decide resend"),
    "a decision against a proven success": ("b2c", [PAID], "decide failed"),
    "the same wrong amount again": ("push", [paid(amount_minor=1)], paid(amount_minor=1)),
    "an answer with no amount, in a dispute": ("push", [paid(amount_minor=1)], "query succeeded"),
    "a failure, in a dispute": ("push", [paid(amount_minor=1)], "query failed"),
}
DISPUTES = [
    ("amount_mismatch", [ACKNOWLEDGED, paid(amount_minor=45100)], "escalated"),
    ("reference_mismatch", [ACKNOWLEDGED, paid(provider_reference="ref-2")], "escalated"),
    ("provider_mismatch", [paid(provider="increase")], "escalated"),
    ("receipt_reused", [paid(receipt_taken=True)], "escalated"),
    ("receipt_reused", [*ESCALATED, (TYPO[0], TYPO[1] | {"receipt_taken": True})], "escalated"),
    ("receipt_reused", [*ESCALATED, TYPO, "decide failed", paid(receipt_taken=True)], "failed"),
    ("second_receipt", [PAID, paid(receipt="RCPT2")], "succeeded"),
    ("failure_after_success", [PAID, "query failed"], "succeeded"),
    ("failure_after_success", [*ESCALATED, "decide succeeded", "query failed"], "succeeded"),
    ("success_after_failure", ["callback failed", PAID], "succeeded"),
    ("success_after_failure", [*ESCALATED, "decide failed", PAID], "succeeded"),
    ("success_after_failure", ["reply refused", "cancel", PAID], "succeeded"),
    ("already_reversed", [("callback failed", {"reason": "already_reversed"})], "failed"),
    ("success_after_refusal", ["reply refused", PAID], "succeeded"),
]


@pytest.mark.parametrize(("rail", "events", "status"), MOVES.values(), ids=MOVES)
def test_evidence_moves_a_payment(rail, events, status):
    payment = sent(rail, *events)
    assert (payment.status, payment.step.dispute) == (status, None)


@pytest.mark.parametrize(("rail", "events", "last"), NOTES.values(), ids=NOTES)
def test_evidence_that_proves_nothing_new_is_only_noted(rail, events, last):
    assert isinstance(ruling_on(sent(rail, *events), last), Step)


@pytest.mark.parametrize(("dispute", "events", "status"), DISPUTES)
def test_a_contradiction_opens_a_case_and_only_a_success_moves_money(dispute, events, status):
    payment = sent("push", *events)
    assert (payment.step.dispute, payment.status, payment.has_case) == (dispute, status, True)


def test_a_dispute_keeps_what_the_evidence_claimed():
    payment = sent("push", paid(amount_minor=45100, detail="Processed."))
    assert payment.step.detail == "Amount KES 451.00. Receipt RCPT1. Reference ref-1. Processed."


@pytest.mark.parametrize(
    ("reversal", "dispute"), [([], "second_receipt"), (["decide failed"], "success_after_failure")]
)
def test_an_operators_mistyped_receipt_does_not_keep_a_success_off_the_books(reversal, dispute):
    payment = sent("push", *ESCALATED, TYPO, *reversal, PAID)
    assert (payment.status, payment.step.dispute) == ("succeeded", dispute)
    assert (payment.verdicts, payment.receipt) == (("succeeded",), "RCPT1")
    assert isinstance(ruling_on(payment, PAID), Step)


def test_a_receipt_may_follow_a_success_that_a_query_proved():
    payment = sent("push", ACKNOWLEDGED, "query succeeded", PAID)
    assert (payment.receipt, payment.has_case) == ("RCPT1", False)


def test_a_new_attempt_does_not_inherit_the_last_ones_reference():
    second = ("reply acknowledged", {"provider_reference": "ref-2"})
    payment = sent("b2c", ACKNOWLEDGED, "callback refused", "claim", second)
    assert (payment.status, payment.provider_reference) == ("pending", "ref-2")


def test_a_reversed_decision_gives_its_receipt_up():
    assert sent("push", *ESCALATED, TYPO).receipt == "TYPO1"
    assert sent("push", *ESCALATED, TYPO, "decide failed").receipt is None


def test_the_tries_outlast_another_prompt_on_the_same_phone():
    busy = ("reply refused", {"reason": "payer_busy"})
    waits = [sent("push", busy, *["claim", busy] * earlier).due_at - NOW for earlier in range(4)]
    assert 60 <= sum(wait.total_seconds() for wait in waits) < POLICY.collection_expiry.total_seconds()


@pytest.mark.parametrize("events", [[TYPO, "query succeeded"], ["decide failed", "query succeeded", TYPO]])
def test_a_query_does_not_prove_an_operators_receipt(events):
    payment = sent("push", *ESCALATED, *events)
    assert (payment.proven, payment.receipt) == (True, None)


def test_a_proof_that_replaces_an_operators_receipt_also_gives_its_reference():
    """Otherwise a repeat of the same proof would make another version."""
    decided = sent("push", "reply unknown", "escalate", ("decide succeeded", {"receipt": "MISTYPED"}))
    proven = after(decided, PAID)
    assert (proven.receipt, proven.provider_reference) == ("RCPT1", "ref-1")
    assert after(proven, PAID) is proven
