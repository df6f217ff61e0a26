"""How a request becomes a payment, and what funds, cancels, claims and timers do to it."""

from dataclasses import replace
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from payonce.processor.rules.admission import AdmissionContext, admit, conflicting_fields, exclusive_right
from payonce.processor.rules.lifecycle import fund, recovery_needed, wake
from tests.support.adapters import requested
from tests.support.api import new_id
from tests.support.rules import (
    ACKNOWLEDGED,
    CONNECTORS,
    ESCALATED,
    IN_MAIN,
    NOW,
    PAID,
    POLICY,
    REFUSED_FIVE_TIMES,
    WINDOW,
    admitted,
    after,
    claim,
    paid,
    ready,
    sent,
)

SECOND = timedelta(seconds=1)


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        ({}, None),
        ({"description": "Again", "batch_id": new_id(), "settlement_date": date(2030, 1, 1)}, None),
        ({"amount_minor": 1}, ["amountMinor"]),
        ({"wallet_id": "other", "currency": "KES"}, ["walletId", "currency"]),
        ({"kind": "collection"}, ["kind"]),
        ({"counterparty": None}, ["counterparty"]),
        ({"merchant_id": "other"}, []),
        ({"merchant_id": "other", "amount_minor": 1}, []),
    ],
)
def test_a_repeat_is_the_same_payment_unless_its_terms_differ(changes, fields):
    first = requested()
    assert conflicting_fields(first, first.model_copy(update=changes)) == fields


def test_only_collections_and_refunds_are_exclusive():
    refund = requested("KES", "refund")
    assert exclusive_right(refund) == ("demo", "refund", refund.refund_of)
    assert exclusive_right(requested("KES", "collection", reference="7")) == ("demo", "collection", "7")
    assert exclusive_right(requested("KES", "collection")) is None
    assert exclusive_right(requested("KES", "payout", reference="7")) is None


@pytest.mark.parametrize(
    ("kind", "terms", "context", "expected"),
    [
        ("payout", {}, {}, ("funding", None)),
        ("collection", {}, {}, ("ready", None)),
        ("payout", {"settlement_date": date(2020, 1, 1)}, {}, ("funding", None)),
        ("payout", {"settlement_date": date(2026, 9, 1)}, {}, ("scheduled", None)),
        ("payout", {"settlement_date": date(2026, 9, 1)}, {"cancelled": True}, ("cancelled", "cancelled")),
        ("collection", {"reference": "7"}, {"taken": True}, ("failed", "duplicate_reference")),
    ],
)
def test_where_a_request_starts(kind, terms, context, expected):
    payment = admit(
        requested("KES", kind, **terms),
        CONNECTORS["mpesa"],
        AdmissionContext("main", **context),
        NOW,
        NOW,
        POLICY,
    )
    assert (payment.status, payment.reason) == expected


@pytest.mark.parametrize(
    ("zone", "due"),
    [
        ("UTC", "2026-09-01T00:00:00+00:00"),
        ("Africa/Nairobi", "2026-08-31T21:00:00+00:00"),
        ("America/New_York", "2026-09-01T04:00:00+00:00"),
    ],
)
def test_a_settlement_date_starts_at_local_midnight_told_in_utc(zone, due):
    policy = replace(POLICY, time_zone=ZoneInfo(zone))
    payment = admit(
        requested(settlement_date=date(2026, 9, 1)), CONNECTORS["increase"], IN_MAIN, NOW, NOW, policy
    )
    assert payment.due_at.isoformat() == due
    assert wake(payment, payment.due_at - SECOND, policy) is None
    assert wake(payment, payment.due_at, policy).status == "funding"


@pytest.mark.parametrize(
    ("original", "terms", "taken", "reason"),
    [
        (sent("push", PAID), {}, False, None),
        (sent("push", PAID), {}, True, "already_refunded"),
        (sent("push", "query succeeded"), {}, False, "no_receipt"),
        (sent("push", *ESCALATED, ("decide succeeded", {"receipt": "TYPO1"})), {}, False, "no_receipt"),
        (sent("push", PAID, paid(receipt="RCPT2")), {}, False, "not_refundable"),
        (None, {}, False, "not_refundable"),
        (sent("push", ACKNOWLEDGED), {}, False, "not_refundable"),
        (sent("b2c", PAID), {}, False, "not_refundable"),
        (sent("push", PAID), {"amount_minor": 100}, False, "not_refundable"),
        (sent("push", PAID), {"merchant_id": "other"}, True, "not_refundable"),
        (sent("push", PAID), {"wallet_id": "other"}, False, "not_refundable"),
        (sent("push", PAID), {"counterparty": {"account": "254700000999"}}, False, "not_refundable"),
    ],
)
def test_only_the_whole_of_a_paid_collection_is_refunded(original, terms, taken, reason):
    context = AdmissionContext("main", taken=taken, original=original)
    refund = admit(requested("KES", "refund", **terms), CONNECTORS["mpesa"], context, NOW, NOW, POLICY)
    expected = ("failed", reason, None) if reason else ("funding", None, "RCPT1")
    assert (refund.status, refund.reason, refund.original_receipt) == expected


def test_the_ledgers_answer_counts_once_and_only_while_it_is_awaited():
    funding = admitted("bank")
    refused = fund(funding, "insufficient_funds", NOW)
    assert (refused.status, refused.reason) == ("failed", "insufficient_funds")
    for moved in (refused, ready("bank"), sent("bank"), after(funding, "cancel")):
        assert fund(moved, None, NOW) is fund(moved, "insufficient_funds", NOW) is None


@pytest.mark.parametrize(
    ("payment", "status"),
    [
        (admitted("bank", settlement_date=date(2030, 1, 1)), "cancelled"),
        (admitted("bank"), "cancelled"),
        (ready("push"), "cancelled"),
        (sent("b2c", "reply refused"), "cancelled"),
        (sent("b2c", *REFUSED_FIVE_TIMES), "cancelled"),
        (sent("b2c"), "submitting"),
        (sent("bank", "reply unknown"), "ready"),
        (sent("b2c", "reply unknown"), "unknown"),
        (sent("b2c", *ESCALATED), "escalated"),
        (sent("b2c", PAID), "succeeded"),
    ],
)
def test_a_cancel_stops_only_what_is_provably_unsent(payment, status):
    cancelled = after(payment, "cancel")
    assert cancelled.status == status
    assert after(cancelled, "cancel") == cancelled


def test_a_cancel_that_came_too_late_holds_if_the_attempt_did_nothing():
    assert sent("b2c", "cancel", "reply not_sent").status == "cancelled"


@pytest.mark.parametrize(
    "payment", [admitted("b2c"), sent("b2c"), sent("b2c", "timer"), sent("b2c", *REFUSED_FIVE_TIMES)]
)
def test_only_a_ready_payment_is_claimed(payment):
    assert claim(payment) is None


def test_a_resend_has_the_same_bytes_and_stays_inside_the_keys_window():
    first = sent("bank", "reply unknown")
    second = claim(first, NOW + SECOND)
    assert (second.submission, second.resend_until) == (first.submission, NOW + WINDOW)
    late = claim(first, NOW + WINDOW - POLICY.lease)
    assert (late.status, late.reason, late.attempt) == ("unknown", "idempotency_window_over", 1)


def test_after_a_refusal_the_bytes_are_made_afresh():
    refused = sent("bank", "reply refused")
    assert claim(refused, NOW + SECOND).submission != refused.submission


def test_the_backoff_doubles_within_its_jitter():
    payment = ready("b2c")
    for seconds in (1, 2, 4, 8):
        payment = after(payment, "claim", "reply refused")
        assert seconds * 0.5 <= (payment.due_at - NOW).total_seconds() <= seconds * 1.5


def test_a_prompt_expires_counted_from_its_request_and_only_while_unsent():
    late = NOW + POLICY.collection_expiry
    backlogged = admit(requested("KES", "collection"), CONNECTORS["mpesa"], IN_MAIN, NOW, late, POLICY)
    for expired in (claim(backlogged, late), wake(ready("push"), late, POLICY)):
        assert (expired.status, expired.reason, expired.attempt) == ("failed", "expired", 0)
    assert wake(ready("push"), late - SECOND, POLICY) is None
    assert wake(ready("b2c"), late, POLICY) is None
    assert wake(sent("push"), late, POLICY).status == "unknown"
    assert wake(sent("push", ACKNOWLEDGED), late, POLICY).status == "pending"


@pytest.mark.parametrize(
    ("before", "event", "reason"),
    [
        (sent("b2c"), "timer", "lease_expired"),
        (sent("b2c", ACKNOWLEDGED), "timer", "pending_too_long"),
        (sent("push"), ("reply unknown", {"reason": "timeout"}), "timeout"),
        (sent("push", "timer"), ACKNOWLEDGED, "lease_expired"),
        (sent("push", "timer", "escalate"), ACKNOWLEDGED, "checks_exhausted"),
        (sent("bank"), "timer", None),
        (sent("push"), ACKNOWLEDGED, None),
    ],
)
def test_recovery_gets_what_goes_quiet_and_again_when_there_is_a_reference_to_ask_by(before, event, reason):
    needed = recovery_needed(before, after(before, event), POLICY)
    assert (needed and needed.reason) == reason
