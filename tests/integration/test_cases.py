"""Contradictions, and what operators do with a case."""

import json

import httpx
import pytest

from payonce.schemas.masking import mask_numbers
from tests.support import eventually
from tests.support.orders import problem
from tests.support.scenarios import scenario
from tests.support.scenarios import started as started
from tests.support.topics import read_topic


def unanswered(shop, rail="push", *faults):
    """A payment that the provider made and will not admit to, and its case."""
    payment_id = shop.send(rail, *(faults or ["callback_missing"]), "query_processing")
    shop.ends(payment_id, "escalated", moved=1)
    return payment_id, shop.case(payment_id, "checks_exhausted")


def call_back_paid(shop, payment_id, receipt, spoil=lambda url: url):
    items = [{"Name": "Amount", "Value": 450}, {"Name": "MpesaReceiptNumber", "Value": receipt}]
    body = {"Body": {"stkCallback": {"ResultCode": 0, "CallbackMetadata": {"Item": items}}}}
    url = shop.simulator.movements(payment_id)[0]["callbackUrl"]
    return httpx.post(spoil(url), json=body, trust_env=False, timeout=60)


@scenario
def test_refused_five_times_is_a_case_that_allows_a_resend(shop):
    payment_id = shop.send("push", ("subscriber_busy", {"times": 5}))
    shop.ends(payment_id, "escalated", moved=0)
    case = shop.case(payment_id, "attempts_exhausted")
    assert shop.calls(payment_id) == (5, 0)
    shop.decide(case, "resend")
    shop.ends(payment_id, "succeeded", moved=1)
    shop.case(payment_id, "attempts_exhausted", "closed")


@pytest.mark.parametrize("rail", ["b2c", "bank"])
@scenario
def test_a_success_after_an_approved_failure_is_booked_and_only_a_person_closes_its_case(shop, rail):
    payment_id = shop.send(rail, "stay_pending", "callback_duplicate")
    shop.ends(payment_id, "escalated", moved=0)
    shop.decide(shop.case(payment_id, "checks_exhausted"), "failed")
    shop.ends(payment_id, "failed", moved=0)
    shop.books_show(rail)

    shop.simulator.release(payment_id)
    shop.ends(payment_id, "succeeded", moved=1)
    shop.books_show(rail, posted=-1)
    eventually(lambda: [one["status"] for one in shop.simulator.callbacks(payment_id)].count(200) >= 2)
    case = shop.case(payment_id, "success_after_failure")
    refused = shop.act(case, "decision", outcome="failed", evidence="I still say so")
    assert problem(refused) == (409, "outcome_not_allowed")
    shop.decide(case, "succeeded")
    shop.case(payment_id, "success_after_failure", "closed")
    assert shop.calls(payment_id)[0] == 1


@scenario
def test_a_bank_that_rejects_after_an_approved_success_opens_a_case(shop):
    payment_id = shop.send("bank", "stay_pending")
    shop.ends(payment_id, "escalated", moved=0)
    shop.decide(shop.case(payment_id, "checks_exhausted"), "succeeded")
    shop.books_show("bank", posted=-1)
    shop.simulator.release(payment_id, code="account_closed")
    shop.decide(shop.case(payment_id, "failure_after_success"), "failed")
    shop.ends(payment_id, "failed", moved=0)
    shop.books_show("bank")


@pytest.mark.parametrize("wrong", ["amount", "reference"])
@scenario
def test_a_callback_that_does_not_match_credits_nothing_until_a_person_decides(shop, wrong):
    payment_id, _ = unanswered(shop, "push", f"callback_wrong_{wrong}", "callback_held")
    shop.simulator.release(payment_id)
    case = shop.case(payment_id, f"{wrong}_mismatch")
    shop.ends(payment_id, "escalated", moved=1)
    shop.books_show("push")
    shop.decide(case, "succeeded")
    shop.books_show("push", posted=1)


@scenario
def test_a_wrong_token_changes_nothing_and_a_receipt_is_credited_once(shop):
    first_id = shop.send("push")
    payment_id, _ = unanswered(shop)
    receipt = eventually(lambda: shop.ends(first_id, "succeeded", moved=1)["receipt"])
    forged = call_back_paid(shop, payment_id, "FORGED0001", lambda url: url[:-8] + "0" * 8)
    assert problem(forged) == (403, "forged_callback")
    call_back_paid(shop, payment_id, receipt).raise_for_status()
    case = shop.case(payment_id, "receipt_reused")
    assert mask_numbers(receipt) in case["history"][-1]["detail"]
    assert "FORGED0001" not in json.dumps(case)
    assert shop.ends(payment_id, "escalated", moved=1)["receipt"] is None
    shop.books_show("push", posted=1)


@scenario
def test_an_operators_receipt_is_credited_once_and_yields_to_the_providers_proof(shop):
    (mistaken, first), (copied, second), (paid, third) = (unanswered(shop) for _ in range(3))
    receipt = shop.simulator.movements(paid)[0]["receipt"]
    shop.decide(first, "succeeded", receipt=receipt)
    shop.decide(third, "failed")
    assert shop.ends(mistaken, "succeeded", moved=1)["receipt"] == receipt
    shop.ends(paid, "failed", moved=1)

    shop.decide(second, "succeeded", receipt=f" {receipt.lower()}")
    shop.case(copied, "receipt_reused")
    shop.books_show("push", posted=1)

    call_back_paid(shop, paid, receipt).raise_for_status()
    assert shop.ends(paid, "succeeded", moved=1)["receipt"] == receipt
    shop.books_show("push", posted=2)
    case = shop.case(mistaken, "receipt_reused")
    assert (case["receipt"], paid in case["history"][-1]["detail"]) == (None, True)
    shop.decide(case, "failed")
    shop.books_show("push", posted=1)


@scenario
def test_a_recheck_asks_once_more_and_its_answer_closes_the_case(shop):
    payment_id, case = unanswered(shop)
    shop.simulator.clear(payment_id=payment_id)
    shop.act(case, "recheck")  # a 409 if a breaker's closing has had it asked about already
    shop.ends(payment_id, "succeeded", moved=1)
    shop.case(payment_id, "checks_exhausted", "closed")
    assert problem(shop.act(case, "recheck")) == (409, "case_closed")


@scenario
def test_a_decision_takes_two_operators_and_every_change_is_published_masked(shop):
    payment_id, case = unanswered(shop, "b2c")
    wish = {"outcome": "failed", "evidence": f"Nothing for {shop.phone} in the portal"}
    assert problem(shop.act(case, "assign", owner="nobody")) == (422, "unknown_operator")
    owner = shop.act(case, "assign").json()["owner"]
    assert problem(shop.act(case, "decision", version=case["version"], **wish)) == (409, "case_changed")
    assert problem(shop.act(case, "decision", **wish | {"outcome": "resend"})) == (409, "outcome_not_allowed")
    assert shop.act(case, "decision", **wish).json()["proposal"]["proposedBy"] == owner
    assert problem(shop.act(case, "approve")) == (403, "own_decision")
    assert shop.act(case, "reject", operator=1, reason="It is on page two").json()["proposal"] is None
    assert problem(shop.act(case, "approve", operator=1)) == (409, "no_decision")
    shop.ends(payment_id, "escalated", moved=1)

    receipt = shop.simulator.movements(payment_id)[0]["receipt"]
    shop.decide(case, "succeeded", receipt=receipt)
    assert shop.ends(payment_id, "succeeded", moved=1)["receipt"] == receipt
    shop.books_show("b2c", posted=-1)
    shop.case(payment_id, "checks_exhausted", "closed")

    eventually(lambda: read_topic(shop.stack.settings, "escalated", paymentId=payment_id, type="case.closed"))
    records = read_topic(shop.stack.settings, "escalated", paymentId=payment_id)
    changes = ["opened", "assigned", "proposed", "rejected", "proposed", "approved", "closed"]
    assert [record["type"] for record in records] == [f"case.{change}" for change in changes]
    assert (records[0]["amountMinor"], records[0]["currency"]) == (45000, "KES")
    assert records[0]["counterparty"]["account"] == "***" + shop.phone[-4:]
    assert shop.phone not in json.dumps(records)
    events = {step["event"] for step in records[-1]["history"]}
    assert events >= {"requested", "funded", "claimed", "reply", "query", "escalation", "decision"}
