"""Payments that may have been paid in a time that was lost, and what a rebuild writes about a payment."""

from datetime import timedelta

import pytest

from payonce.processor.rules import lifecycle
from payonce.processor.rules.admission import conflicting_fields
from payonce.processor.rules.judge import shows_a_lost_attempt
from payonce.rebuild.payments import notes_of, request_of, snapshots_of
from payonce.recovery.rules.cases import follow
from payonce.schemas.payments import Payment
from tests.support.rules import (
    ESCALATED,
    NOW,
    PAID,
    POLICY,
    admitted,
    after,
    claim,
    evidence,
    paid,
    ready,
    ruling_on,
    sent,
)

READY = ready("b2c")
HELD = lifecycle.hold(READY, "ann", NOW)


def test_a_held_payment_opens_a_case_and_recovery_asks_about_its_next_attempt():
    case, needed = follow(None, HELD, NOW), lifecycle.recovery_needed(READY, HELD, POLICY)

    assert (case.reason, case.outcomes) == ("held_after_restore", ("succeeded", "failed", "resend"))
    assert (needed.attempt, needed.ask_at) == (claim(READY).attempt, NOW)


@pytest.mark.parametrize(
    ("events", "status"),
    [
        (["claim"], "escalated"),
        (["cancel"], "escalated"),
        ([("query unknown", {"reason": "not_found"})], "escalated"),
        # A second attempt may have followed, and paid.
        (["query failed"], "escalated"),
        (["cancel", "callback refused"], "escalated"),
        ([("query succeeded", {"receipt": "RCPT1"})], "succeeded"),
        ([PAID], "succeeded"),
        (["decide failed"], "failed"),
        (["decide resend", "claim"], "submitting"),
        (["cancel", "decide resend", "claim"], "cancelled"),
        ([paid(amount_minor=100), "decide resend"], "escalated"),
    ],
)
def test_only_a_success_or_a_person_moves_a_held_payment(events, status):
    assert after(HELD, *events).status == status


@pytest.mark.parametrize(
    ("source", "outcome", "fields", "shows"),
    [
        ("query", "succeeded", {"attempt": 1}, True),
        ("query", "failed", {"attempt": 1}, True),
        ("query", "unknown", {"attempt": 1, "reason": "in_progress"}, True),
        ("query", "unknown", {"attempt": 1, "reason": "not_found"}, False),
        ("query", "unknown", {"attempt": 1, "reason": "bad_credentials"}, False),
        ("statement", "succeeded", {}, False),
    ],
)
def test_an_answer_about_an_attempt_that_we_never_made_shows_a_loss(source, outcome, fields, shows):
    answer = evidence(READY, source, outcome, **fields)
    assert shows_a_lost_attempt(READY, answer) is shows
    assert not shows_a_lost_attempt(claim(READY), answer)


def test_a_waiting_payout_that_the_provider_has_paid_is_booked_with_a_case():
    found = after(READY, ("query succeeded", {"attempt": 1, "receipt": "RCPT1"}))
    assert (found.status, found.step.dispute) == ("succeeded", "paid_before_restore")


def test_a_remembered_cancel_takes_effect_when_an_escalated_payment_proves_unsent():
    """Otherwise the cancel would take effect only when a restore read it again."""
    assert sent("b2c", "timer", "escalate", "cancel", "reply not_sent").status == "cancelled"


@pytest.mark.parametrize("found_by", [claim, lambda payment, now: lifecycle.wake(payment, now, POLICY)])
def test_an_expired_collection_with_an_open_attempt_is_asked_about_and_not_sent_again(found_by):
    prompt = ready("push").model_copy(update={"connector": "increase"})  # a provider with idempotency
    waiting = after(prompt, "claim", "reply unknown")
    assert (waiting.status, waiting.open_attempts) == ("ready", (1,))

    expired = found_by(waiting, NOW + timedelta(minutes=6))

    assert (expired.status, expired.reason, expired.attempt) == ("unknown", "expired", 1)
    assert lifecycle.recovery_needed(waiting, expired, POLICY)


def life(*events):
    """A payout after these events, with its history."""
    payment = admitted("b2c")
    funded = lifecycle.fund(payment, None, NOW)
    payment, history = funded, [payment.step, funded.step]
    for event in ("claim", *events):
        ruling = ruling_on(payment, event)
        payment = ruling if isinstance(ruling, Payment) else payment
        history.append(ruling.step if isinstance(ruling, Payment) else ruling)
    return payment, history


@pytest.mark.parametrize(
    ("events", "statuses"),
    [
        ([PAID, "reply acknowledged"], ["succeeded"]),
        # Only the first of the two successes makes a webhook.
        (["query succeeded", PAID], ["funding", "ready", "submitting", "succeeded", "succeeded"]),
        (["timer", "query unknown"], ["funding", "ready", "submitting", "unknown"]),
        (
            [*ESCALATED, "query unknown", "decide failed"],
            ["funding", "ready", "submitting", "pending", "escalated", "failed"],
        ),
    ],
)
def test_a_rebuild_writes_every_step_once_and_the_versions_that_others_may_need(events, statuses):
    payment, history = life(*events)
    snapshots, notes = snapshots_of(payment, history), notes_of(payment, history)

    assert [snapshot.status for snapshot in snapshots] == statuses
    assert snapshots[-1] == payment
    written = [*(snapshot.step for snapshot in snapshots), *(step for note in notes for step in note.steps)]
    assert sorted(written, key=history.index) == history
    assert conflicting_fields(payment, request_of(payment)) is None
