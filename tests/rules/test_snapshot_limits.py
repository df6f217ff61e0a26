"""No snapshot is written that Kafka would refuse, or that a catch-up could not read."""

import json

import pytest
from pydantic import ValidationError

from payonce.ledger.payments import BOOKED_AT, matters
from payonce.processor.rules.steps import Transition
from payonce.processor.store import read_snapshot
from payonce.recovery.rules import cases
from payonce.runtime.database import to_json
from payonce.runtime.errors import Fatal
from payonce.runtime.outbox import Change, unpack
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.notes import STEPS_IN_A_NOTE, PaymentNoted
from payonce.schemas.payments import STATUS_HEADERS, Status, Step, headers_except
from payonce.schemas.topics import Topic
from payonce.schemas.views import REPORTED_STATUSES
from payonce.webhooks.outcomes import SnapshotSummary, is_outcome
from tests.support.rules import ESCALATED, NOW, PAID, after, paid, sent

LONGEST_LABEL, LONGEST_REMARK = "😀" * 140, "\x01" * 1000
LONGEST_STEP = Step(
    version=1,
    at=NOW,
    event="funds_refused",
    status="escalated",
    **dict.fromkeys(("outcome", "reason", "provider_code", "evidence_id", "dispute"), LONGEST_LABEL),
    **dict.fromkeys(("detail", "actor"), LONGEST_REMARK),
)


def emit(event):
    change = Change(None, "processor")
    change.emit(Topic.PAYMENT_STATUS, [event])
    return change.lines


def test_ever_more_contradictions_leave_a_snapshot_small_and_each_raises_its_case():
    payment = sent("push", PAID, paid(receipt="RCPT2"))
    for number in range(1000):
        payment = after(payment, paid(receipt=LONGEST_LABEL, provider_reference=f"{number:04}" + "😀" * 136))
        assert payment.step.dispute == "reference_mismatch"

    assert payment.version > 1000
    assert len(to_json(payment).encode()) < MAX_RECORD_BYTES / 5
    # This one keeps the collection from being refunded.
    assert any(dispute.startswith("second_receipt") for dispute in payment.disputes)


def test_a_case_with_the_longest_texts_fits_and_keeps_its_newest_lines():
    case = cases.follow(None, sent("push", *ESCALATED), NOW)
    for _ in range(60):
        case = cases.propose(case, "ann", NOW, outcome="failed", evidence=LONGEST_REMARK)
        case = cases.reject(case, "bob", NOW, reason=LONGEST_REMARK)
    newest = LONGEST_STEP.model_copy(update={"version": 2})

    fitted = cases.with_history(case, [*[LONGEST_STEP] * 300, newest])

    assert len(to_json(fitted).encode()) <= MAX_RECORD_BYTES
    assert (fitted.history[-1], fitted.actions[-1]) == (newest, case.actions[-1])


def test_a_note_with_the_longest_steps_fits():
    assert emit(PaymentNoted(payment_id=sent("push").payment_id, steps=(LONGEST_STEP,) * STEPS_IN_A_NOTE))


def test_a_snapshot_that_is_invalid_or_too_large_is_not_queued():
    with pytest.raises(ValidationError, match="receipt"):
        Transition(sent("push"), NOW, "reply", {}).amend(receipt="")
    with pytest.raises(ValueError, match="over 500,000 bytes"):
        emit(sent("push").model_copy(update={"disputes": ("x" * MAX_RECORD_BYTES,)}))


def test_a_stored_snapshot_with_an_unknown_field_is_not_rewritten():
    stored = json.loads(to_json(sent("push"))) | {"splits": []}
    with pytest.raises(Fatal, match="splits: unknown field"):
        read_snapshot(json.dumps(stored))


@pytest.mark.parametrize("has_case", [False, True])
@pytest.mark.parametrize("status", Status)
def test_a_service_skips_by_its_header_only_a_snapshot_that_it_would_not_act_on(status, has_case):
    payment = sent("push").changed({"status": status, "has_case": has_case})
    [record] = unpack("\n".join(emit(payment)))
    outcome = is_outcome(SnapshotSummary.model_validate_json(record.value))
    assert record.header == (None if has_case else f"payonce-status-{status}")
    assert (record.header in headers_except(BOOKED_AT)) == (not has_case and not matters(payment))
    assert (record.header in headers_except(REPORTED_STATUSES)) == (not has_case and not outcome)
    assert (record.header in STATUS_HEADERS.values()) == (not has_case)
