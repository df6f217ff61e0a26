"""Replies and callbacks that are lost, late or repeated: ask, and never send again."""

import pytest

from tests.support import eventually
from tests.support.scenarios import AMOUNT_MINOR, scenario
from tests.support.scenarios import started as started
from tests.support.topics import produce

LOST = "callback_missing"
CUT = "cut_after_acting"
TWICE = {"times": 2}

# The rail, the faults, and what may bring the news.
PAID = {
    "the callback arrives": ("push", [], "callback"),
    "the callback arrives twice": ("push", ["callback_duplicate"], "callback"),
    "the callback beats the reply": ("push", ["callback_early"], "callback"),
    "a payout's result beats its reply": ("b2c", ["callback_early"], "callback"),
    "the reply is lost": ("push", [CUT], "callback"),
    "the reply is unreadable": ("push", ["garbled_reply"], "callback"),
    "the reply is an internal error": ("b2c", ["error_after_acting"], "callback"),
    "a queue timeout comes first": ("b2c", ["queue_timeout"], "callback"),
    "the callback is lost": ("push", [LOST], "query"),
    "the callback is unreadable": ("push", ["callback_garbled"], "query"),
    "two queries say 4999": ("push", [LOST, ("query_processing", TWICE)], "query"),
    "two queries say 500.001.1001": ("push", [LOST, ("query_processing_error", TWICE)], "query"),
    "two queries say not found": ("push", [LOST, ("query_not_found", TWICE)], "query"),
    "the callback says 1037": ("push", [("doubtful_then_paid", {"seconds": 0.1})], "query"),
    "a payout's reply and result are lost": ("b2c", [CUT, LOST], "query"),
    "a transfer completes later, with no webhook": ("bank", ["complete_later", LOST], "query"),
}


@pytest.mark.parametrize(("rail", "faults", "source"), PAID.values(), ids=PAID)
@scenario
def test_it_is_paid_once_with_no_person_involved(shop, rail, faults, source):
    payment_id = shop.send(rail, *faults)

    def history():
        steps = shop.ends(payment_id, "succeeded", moved=1)["history"]
        assert (source, "succeeded") in [(step["event"], step["outcome"]) for step in steps]
        return steps

    assert not {"failed", "escalated"} & {step["status"] for step in eventually(history)}
    shop.books_show(rail, posted=1 if rail == "push" else -1)
    submits, queries = shop.calls(payment_id)
    assert submits == 1
    assert queries == 3 or not any(TWICE in fault for fault in faults if isinstance(fault, tuple))
    assert shop.cases(payment_id) == []


@pytest.mark.parametrize(
    ("rail", "fault", "reason"),
    [
        ("push", "reject", "cancelled_by_payer"),
        ("push", "doubtful_unpaid", "payer_unreachable"),
        ("b2c", ("reject", {"code": "SFC_IC0003"}), "invalid_account"),
        ("bank", "reject_later", "invalid_account"),
    ],
)
@scenario
def test_a_final_code_fails_it_and_frees_its_funds(shop, rail, fault, reason):
    payment_id = shop.send(rail, fault)
    assert shop.ends(payment_id, "failed", moved=0)["reason"] == reason
    shop.books_show(rail)
    assert shop.calls(payment_id)[0] == 1


@scenario
def test_a_push_with_reply_and_callback_lost_is_a_case_with_no_query_and_no_second_push(shop):
    payment_id = shop.send("push", CUT, LOST)
    shop.ends(payment_id, "escalated", moved=1)
    assert shop.case(payment_id, "nothing_to_ask_by")["outcomes"] == ["succeeded", "failed"]
    assert shop.calls(payment_id) == (1, 0)
    shop.books_show("push")


@pytest.mark.parametrize(
    ("faults", "moved"),
    [(["stay_pending"], 0), (["cut_before_acting"], 0), ([LOST, (LOST, {"call": "query"})], 1)],
    ids=["still pending", "never found", "the status query is only acknowledged"],
)
@scenario
def test_a_payout_unknown_after_the_last_check_is_a_case_and_its_funds_stay_set_aside(shop, faults, moved):
    payment_id = shop.send("b2c", *faults)
    shop.ends(payment_id, "escalated", moved=moved)
    shop.case(payment_id, "checks_exhausted")
    submits, queries = shop.calls(payment_id)
    assert (submits, queries >= 3) == (1, True)
    shop.books_show("b2c", pending=1)


@scenario
def test_a_webhook_settles_a_transfer_after_the_last_check_and_closes_its_case(shop):
    payment_id = shop.send("bank", "stay_pending")
    shop.ends(payment_id, "escalated", moved=0)
    shop.case(payment_id, "checks_exhausted")
    shop.simulator.release(payment_id)
    shop.ends(payment_id, "succeeded", moved=1)
    shop.case(payment_id, "checks_exhausted", "closed")
    shop.books_show("bank", posted=-1)


@scenario
def test_a_receipt_follows_a_success_that_a_query_proved_and_is_credited_once(shop):
    payment_id = shop.send("push", "callback_held")
    assert shop.ends(payment_id, "succeeded", moved=1)["receipt"] is None
    receipt = shop.simulator.movements(payment_id)[0]["receipt"]
    line = {"type": "provider.evidence", "evidenceId": receipt, "paymentId": payment_id, "provider": "mpesa"}
    line |= {"source": "statement", "outcome": "succeeded", "at": "2026-08-31T12:00:00Z"}
    shop.simulator.release(payment_id)
    produce(shop.stack.settings, "provider-result", line | {"receipt": receipt, "amountMinor": AMOUNT_MINOR})

    def told_by_both():
        payment = shop.get(f"/api/Payments/{payment_id}")
        assert {"callback", "statement"} <= {step["event"] for step in payment["history"]}
        return payment

    assert eventually(told_by_both)["receipt"] == receipt
    shop.books_show("push", posted=1)
    assert shop.cases(payment_id) == []
