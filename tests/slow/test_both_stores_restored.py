"""Postgres and Kafka are both put back to a moment at which payouts were waiting. Most were paid since."""

import json
import uuid

import pytest

from payonce.local.simulators.client import Simulator
from payonce.runtime.database import to_json
from tests.support import eventually
from tests.support.adapters import requested
from tests.support.api import batch_body, demo_merchant, new_merchant, payout
from tests.support.disasters import (
    CORE,
    back_up_kafka,
    cases,
    run,
    shillings,
    times_paid,
    wait_until_paid,
)
from tests.support.topics import produce


@pytest.fixture
def stack(make_stack):
    return make_stack(own=("kafka", "postgres"), processes=CORE)


def back_up_both(stack):
    """Returns the function that restores both. Each leaves the services stopped."""
    restore_kafka, backup = back_up_kafka(stack), stack.postgres.backup()

    def restore():
        restore_kafka()
        stack.postgres.restore(backup)

    return restore


def condition_of_mpesa(stack):
    providers = json.loads(run(stack, "providers", "list", "--json"))["items"]
    return next(one["condition"] for one in providers if one["provider"] == "mpesa")


def test_sending_stops_by_itself_when_the_provider_has_a_waiting_payout(stack):
    merchant, payouts = (
        demo_merchant(stack),
        [*(shillings() for _ in range(30)), *(payout() for _ in range(5))],
    )
    stack.stop("processor")
    merchant.pay(*payouts)
    restore = back_up_both(stack)
    stack.start(*CORE)
    wait_until_paid(merchant, payouts)

    restore()
    stack.start(*CORE)

    wait_until_paid(merchant, payouts)  # recovery asks about each that was held
    assert times_paid(stack, payouts) == [1] * 35
    assert condition_of_mpesa(stack) == "held"
    eventually(
        lambda: {case["reason"] for case in cases(stack, status="open")}, equals={"paid_before_restore"}
    )


def test_an_ordinary_restart_of_postgres_costs_a_few_queries_and_stops_nothing(stack):
    merchant, payouts = demo_merchant(stack), [shillings() for _ in range(30)]
    stack.restart("postgres")
    merchant.pay(*payouts)

    wait_until_paid(merchant, payouts)
    with Simulator(stack.simulator_url) as simulator:
        assert next(call["call"] for call in simulator.calls() if call["call"] != "token") == "query"
    assert times_paid(stack, payouts) == [1] * 30
    assert (condition_of_mpesa(stack), cases(stack)) == ("ok", [])


def test_hold_unsent_holds_every_waiting_payout_even_if_the_provider_finds_none(stack, tmp_path):
    merchant, simulator = demo_merchant(stack), Simulator(stack.simulator_url)
    ready, on_the_topic, next_year = (
        [shillings() for _ in range(5)],
        [shillings() for _ in range(5)],
        shillings(),
    )
    for number, one in enumerate(ready + on_the_topic):
        one["amount"] = str(100 + number)  # so that a statement's line can look like only one of them
    run(stack, "providers", "pause", "mpesa")
    merchant.pay(*ready)
    merchant.pay(next_year, settlementDate="2999-01-01")
    for one in ready:
        merchant.wait_for(one["paymentId"], "ready")
    stack.stop("processor")
    merchant.pay(*on_the_topic)
    run(stack, "providers", "resume", "mpesa")
    restore = back_up_both(stack)
    never_paid = on_the_topic[0]
    simulator.fault("refuse", payment_id=never_paid["paymentId"], times=1)
    stack.start(*CORE)
    wait_until_paid(merchant, ready + on_the_topic[1:])
    merchant.wait_for(never_paid["paymentId"], "failed")

    restore()
    for one in ready + on_the_topic:
        simulator.fault("query_not_found", payment_id=one["paymentId"])
    assert "held_after_restore" in run(stack, "hold-unsent")
    stack.start(*CORE)
    run(stack, "providers", "resume", "mpesa")  # before the topics are read, which must not matter

    eventually(lambda: len(cases(stack, status="open", reason="held_after_restore")), equals=10)
    assert merchant.wait_for(next_year["paymentId"], "scheduled")
    (statement := tmp_path / "statement.csv").write_bytes(simulator.statement())
    run(stack, "reconcile", "--statement", statement, "--apply", status=1)
    proposed = {
        case["paymentId"]: case["proposal"]["outcome"] for case in cases(stack, awaitingApproval=True)
    }
    assert proposed == {one["paymentId"]: "succeeded" for one in ready + on_the_topic[1:]}

    new = shillings()
    eventually(lambda: '"every waiting payment is held"' in stack.log("processor"))
    merchant.pay(new)
    [case] = cases(stack, paymentId=never_paid["paymentId"])
    run(
        stack,
        "cases",
        "decide",
        case["caseId"],
        "--outcome",
        "resend",
        "--evidence",
        "Not on the statement",
        "--yes",
    )
    run(stack, "cases", "approve", case["caseId"], "--as", "operator-2", "--yes")
    wait_until_paid(merchant, [new, never_paid])
    assert times_paid(stack, [*ready, *on_the_topic, new]) == [1] * 11


def test_a_hold_takes_late_unfunded_and_resendable_payouts_until_the_provider_is_resumed(make_stack):
    stack = make_stack(processes=CORE)
    merchant, simulator, exhausted = demo_merchant(stack), Simulator(stack.simulator_url), shillings()
    simulator.fault("spike_arrest", payment_id=exhausted["paymentId"], times=5)
    merchant.pay(exhausted)
    eventually(lambda: cases(stack, reason="attempts_exhausted"))

    run(stack, "hold-unsent")
    eventually(lambda: cases(stack, reason="held_after_restore"))
    sent_again, unfunded = shillings(), shillings()
    merchant.pay(sent_again)
    merchant.pay(unfunded, wallet_id=merchant.new_wallet(KES=0))
    eventually(lambda: len(cases(stack, status="open", reason="held_after_restore")), equals=3)

    offers_resend = {case["paymentId"]: "resend" in case["outcomes"] for case in cases(stack)}
    assert [offers_resend[one["paymentId"]] for one in (exhausted, sent_again, unfunded)] == [
        True,
        True,
        False,
    ]
    [case] = cases(stack, paymentId=sent_again["paymentId"])
    run(stack, "cases", "decide", case["caseId"], "--outcome", "resend", "--evidence", "Not paid", "--yes")
    run(stack, "cases", "approve", case["caseId"], "--as", "operator-2", "--yes")
    merchant.wait_for(sent_again["paymentId"], "ready")
    run(stack, "providers", "resume", "mpesa")
    wait_until_paid(merchant, [sent_again])
    assert times_paid(stack, [exhausted, sent_again, unfunded]) == [0, 1, 0]


def test_a_lost_wallet_whose_payment_proves_paid_is_opened_where_it_can_spend_nothing(make_stack):
    stack = make_stack(processes=CORE, environment={"PAYONCE_INCREASE__POOL": "bank"})
    merchant, collection = demo_merchant(stack), requested("KES", "collection", wallet_id="lost")
    run(stack, "hold-unsent")
    produce(stack.settings, "payment-requested", to_json(collection).encode())
    [case] = eventually(lambda: cases(stack, paymentId=collection.payment_id))
    run(stack, "cases", "decide", case["caseId"], "--outcome", "succeeded", "--evidence", "Paid", "--yes")
    run(stack, "cases", "approve", case["caseId"], "--as", "operator-2", "--yes")
    eventually(lambda: merchant.http.get("/api/Wallets/lost", params={"currency": "KES"}).is_success)

    wallet = merchant.wallet("KES", "lost")
    assert (wallet["pool"], wallet["availableMinor"]) == ("unknown", collection.amount_minor)
    refused = merchant.http.post("/api/PaymentBatches", json=batch_body([shillings()], "lost"))
    assert (refused.status_code, "pool, unknown" in refused.text) == (422, True)


def test_a_cancel_during_a_hold_does_not_end_a_payout_that_may_have_been_paid(make_stack):
    stack = make_stack(processes=CORE)
    merchant, batch_id = demo_merchant(stack), str(uuid.uuid4())
    cancelled_after, cancelled_before, in_a_batch, next_year = (shillings() for _ in range(4))
    stack.stop("processor")
    run(stack, "hold-unsent")
    run(stack, "cancel", cancelled_before["paymentId"], "--payment")
    merchant.pay(cancelled_after, cancelled_before)
    merchant.pay(in_a_batch, batchId=batch_id)
    merchant.pay(next_year, settlementDate="2999-01-01")
    run(stack, "cancel", cancelled_after["paymentId"], "--payment")
    run(stack, "cancel", next_year["paymentId"], "--payment")
    run(stack, "cancel", batch_id, "--batch")
    stack.start("processor")

    doubtful = [cancelled_after, cancelled_before, in_a_batch]
    ends = [merchant.wait_for(one["paymentId"], "escalated", "cancelled")["status"] for one in doubtful]
    assert ends == ["escalated"] * 3
    assert merchant.wait_for(next_year["paymentId"], "cancelled")

    # The cancel is kept, so it takes effect once a person has found that nothing was paid.
    run(stack, "providers", "resume", "mpesa")
    for one in doubtful:
        [case] = eventually(lambda one=one: cases(stack, paymentId=one["paymentId"]))
        run(stack, "cases", "decide", case["caseId"], "--outcome", "resend", "--evidence", "Unpaid", "--yes")
        run(stack, "cases", "approve", case["caseId"], "--as", "operator-2", "--yes")
        merchant.wait_for(one["paymentId"], "cancelled")
    assert times_paid(stack, doubtful) == [0, 0, 0]


def test_the_restart_check_asks_about_the_payouts_that_would_go_first(stack):
    """The oldest ten are a suspended merchant's, and were never sent."""
    shop, suspended = demo_merchant(stack), new_merchant(stack)
    waiting, payouts = [shillings() for _ in range(10)], [shillings() for _ in range(8)]
    run(stack, "providers", "pause", "mpesa")
    suspended.pay(*waiting)
    for one in waiting:
        suspended.wait_for(one["paymentId"], "ready")
    run(stack, "merchants", "suspend", suspended.id)
    run(stack, "providers", "resume", "mpesa")
    stack.stop("processor")
    shop.pay(*payouts)
    restore = back_up_both(stack)
    stack.start(*CORE)
    wait_until_paid(shop, payouts)

    restore()
    stack.start(*CORE)

    wait_until_paid(shop, payouts)
    assert times_paid(stack, [*payouts, *waiting]) == [1] * 8 + [0] * 10
