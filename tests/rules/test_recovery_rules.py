"""The order in which recovery works, and a case's life."""

from datetime import timedelta
from functools import partial

import pytest

from payonce.console.timeline import timeline
from payonce.recovery.rules import cases
from payonce.recovery.rules.checks import Check, CheckPlan, plan, plan_if_overdue
from payonce.schemas.evidence import Verdict
from payonce.schemas.payments import Payment
from tests.support.rules import (
    ACKNOWLEDGED,
    ESCALATED,
    NOW,
    PAID,
    REFUSED_FIVE_TIMES,
    after,
    paid,
    ready,
    ruling_on,
    sent,
)

SCHEDULE = [30, 60, 120]
UNKNOWN = sent("b2c", "timer")
LATER = NOW + timedelta(seconds=1)


@pytest.mark.parametrize(
    ("payment", "can_ask", "expected"),
    [
        (UNKNOWN, True, [(0, "ask"), (60, "ask"), (180, "ask"), (210, "checks_exhausted")]),
        (UNKNOWN, False, [(180, "nothing_to_ask_by")]),
        (sent("b2c", *ESCALATED), True, [(0, "ask"), (60, "ask"), (180, "ask")]),
        (sent("b2c", PAID), True, []),
        (sent("b2c", "reply refused", "claim", "timer"), True, []),
    ],
)
def test_recovery_asks_on_its_schedule_and_then_hands_over(payment, can_ask, expected):
    check, done = Check(attempt=1, done=0, due_at=NOW), []
    while now := check.due_at:
        planned = plan(check, payment, can_ask, SCHEDULE, now)
        if action := planned.escalate or (planned.ask and "ask"):
            done.append(((now - NOW).total_seconds(), action))
        check = Check(1, planned.done, planned.due_at)
    assert done == expected


def test_a_prompt_adds_a_query_and_leaves_the_schedule_alone():
    check = Check(attempt=1, done=2, due_at=LATER, prompted_at=NOW)
    assert plan(check, UNKNOWN, True, SCHEDULE, NOW) == CheckPlan(ask=True, done=2, due_at=LATER)
    assert plan(check, UNKNOWN, False, SCHEDULE, NOW) == CheckPlan(done=2, due_at=LATER)


@pytest.mark.parametrize(
    ("events", "asks"),
    [
        (ESCALATED, True),
        ([*ESCALATED, "decide failed"], True),
        ([*ESCALATED, "decide succeeded"], True),
        ([PAID], False),
        (["reply failed"], False),
        ([], False),
    ],
)
def test_a_prompt_asks_about_whatever_the_provider_has_not_settled(events, asks):
    check = Check(attempt=0, done=0, due_at=None, prompted_at=NOW)
    assert plan(check, sent("bank", *events), True, SCHEDULE, NOW) == CheckPlan(ask=asks)


LONG_AGO = NOW - timedelta(hours=2)


@pytest.mark.parametrize(
    ("payment", "due_at", "prompted_at", "expected"),
    [
        (UNKNOWN, NOW - timedelta(minutes=59), None, None),
        (UNKNOWN, LATER, NOW, None),
        (UNKNOWN, LONG_AGO, None, CheckPlan(escalate="checks_exhausted")),
        (UNKNOWN, LONG_AGO, NOW, CheckPlan(escalate="checks_exhausted")),
        (UNKNOWN, LATER, LONG_AGO, CheckPlan(done=1, due_at=LATER)),
        (sent("b2c", *ESCALATED), LONG_AGO, None, CheckPlan()),
        (sent("b2c", *ESCALATED), None, LONG_AGO, CheckPlan()),
    ],
)
def test_a_query_that_goes_unanswered_for_an_hour_is_given_up(payment, due_at, prompted_at, expected):
    assert plan_if_overdue(Check(1, 1, due_at, prompted_at), payment, SCHEDULE, NOW) == expected


def followed(*events):
    """A collection's latest case after these events, with its history."""
    payment, case, history = ready("push"), None, []
    for event in ("claim", *events):
        ruling = ruling_on(payment, event)
        if isinstance(ruling, Payment):
            payment, case = ruling, cases.follow(case, ruling, NOW) or case
        history.append(getattr(ruling, "step", ruling))
    return payment, case and cases.with_history(case, history)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([ACKNOWLEDGED, PAID], None),
        (ESCALATED, ("open", "checks_exhausted")),
        ([*ESCALATED, "cancel"], ("open", "checks_exhausted")),
        ([*ESCALATED, PAID], ("closed", "checks_exhausted")),
        ([*ESCALATED, "decide failed"], ("closed", "checks_exhausted")),
        ([*REFUSED_FIVE_TIMES, "cancel"], ("closed", "attempts_exhausted")),
        ([*REFUSED_FIVE_TIMES, "decide resend", "claim", *ESCALATED], ("open", "checks_exhausted")),
        ([*ESCALATED, paid(amount_minor=1), PAID], ("open", "amount_mismatch")),
        ([*ESCALATED, "decide failed", "query succeeded", PAID, PAID], ("open", "success_after_failure")),
        ([*ESCALATED, "decide failed", PAID, "decide succeeded", PAID], ("closed", "success_after_failure")),
    ],
)
def test_evidence_closes_a_quiet_payments_case_and_only_a_person_closes_a_dispute(events, expected):
    _, case = followed(*events)
    assert (case and (case.status, case.reason)) == expected


def test_a_snapshot_that_comes_again_reopens_nothing():
    escalated, case = followed(*ESCALATED)
    closed = cases.follow(case, after(escalated, PAID), NOW)
    assert cases.follow(case, escalated, NOW) is cases.follow(closed, escalated, NOW) is None


def test_a_case_is_masked_and_names_a_claim_that_was_never_answered():
    said = {"provider_reference": "ws_CO_254700000123", "detail": "No word from 254700000123"}
    _, case = followed("timer", ("callback unknown", said), "escalate")
    assert "254700000123" not in case.model_dump_json()
    assert [step.event for step in case.history] == ["claimed", "lease_expired", "callback", "escalation"]
    assert (case.unanswered_claim, followed(*ESCALATED)[1].unanswered_claim) == ("copy-1", None)


@pytest.mark.parametrize(
    "since", [[("reply not_sent", {"unconfirmed_claim": "another"})], ["query unknown"] * 250]
)
def test_a_claim_stays_unanswered_whatever_else_is_heard(since):
    _, case = followed("timer", *since, "escalate")
    assert case.unanswered_claim == "copy-1"
    assert not any("not sent" in entry.text for entry in timeline(case.history, (), (), "mpesa", "KES"))


def test_a_timeline_shows_enough_of_a_disputed_receipt_and_reference_to_look_them_up():
    said = {"receipt": "UA21234567", "provider_reference": "ws_CO_310820261200700000123"}
    payment = sent("push", ACKNOWLEDGED, paid(**said, detail="From 0700 000 123"))
    [entry] = timeline([payment.step], (), (), "mpesa", "KES")
    assert "Receipt UA21234567. Reference ws_CO_310820261200***123. From *** 123" in entry.detail


PAYMENT, OPEN = followed(*ESCALATED)
propose_failed = partial(cases.propose, outcome=Verdict.FAILED, evidence="0700 000 123 was not charged")
PROPOSED = propose_failed(OPEN, "ann", NOW)
APPROVED = cases.approve(PROPOSED, "bob", NOW)
CLOSED = followed(*ESCALATED, PAID)[1]


@pytest.mark.parametrize(
    ("action", "case", "code"),
    [
        (cases.approve, PROPOSED, "own_decision"),
        (cases.approve, propose_failed(OPEN, "reconciliation", NOW, statement_by="ann"), "own_decision"),
        (cases.approve, OPEN, "no_decision"),
        (cases.approve, APPROVED, "no_decision"),
        (cases.reject, APPROVED, "no_decision"),
        (propose_failed, PROPOSED, "decision_pending"),
        (propose_failed, APPROVED, "decision_pending"),
        (partial(propose_failed, outcome=Verdict.RESEND), OPEN, "outcome_not_allowed"),
        (propose_failed, followed("callback failed", PAID)[1], "outcome_not_allowed"),
        (propose_failed, CLOSED, "case_closed"),
        (cases.recheck, CLOSED, "case_closed"),
    ],
)
def test_what_a_case_refuses(action, case, code):
    with pytest.raises(cases.CaseActionRefused) as refused:
        action(case, "ann", NOW)
    assert refused.value.code == code


def test_only_an_approval_makes_a_decision_and_it_names_the_version_seen():
    decision = cases.decision_of(APPROVED)
    assert (decision.payment_version, decision.detail) == (PAYMENT.version, "*** 123 was not charged")
    assert cases.decision_of(cases.approve(PROPOSED, "ann", NOW, alone=True)).approved_by == "ann"
    for other in (PROPOSED, cases.reject(PROPOSED, "bob", NOW), cases.recheck(APPROVED, "bob", NOW)):
        assert cases.decision_of(other) is None


@pytest.mark.parametrize("case", [PROPOSED, APPROVED])
def test_a_decision_lapses_when_the_payment_moves_so_that_another_can_be_made(case):
    moved = cases.follow(case, after(PAYMENT, "cancel"), NOW)
    assert (moved.status, moved.proposal) == ("open", None)
