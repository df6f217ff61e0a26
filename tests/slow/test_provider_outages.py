"""What holds back a whole provider or store, on a stack with two processors and a one-person team."""

import os
import time
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import eventually
from tests.support.api import demo_merchant, payonce, payout
from tests.support.scenarios import FUNDS_MINOR, Shop
from tests.support.topics import read_topic

RATE = 20
ZONE = "Pacific/Kiritimati"  # UTC+14
# Three times all the retries (under half a second here) and all the checks (four seconds).
OUTAGE_SECONDS = int(os.environ.get("OUTAGE_SECONDS", "14"))


@pytest.fixture(scope="module")
def stack(open_stack):
    environment = {
        "PAYONCE_INCREASE__REQUESTS_PER_SECOND": str(RATE),
        "PAYONCE_RETRY_BACKOFF_SECONDS": "0.02",
        "PAYONCE_REQUIRE_SECOND_OPERATOR": "false",
        "PAYONCE_TIME_ZONE": ZONE,
    }
    with open_stack(
        processes=["ingest", "processor", "recovery", "ledger"],
        copies={"processor": 2},
        own=("postgres",),
        environment=environment,
    ) as stack:
        yield stack
        assert not stack.crashes


@pytest.fixture
def shop(stack):
    with closing(Shop(stack)) as shop:
        yield shop
        shop.simulator.heal()


@contextmanager
def paused(shop, provider):
    shop.operators[0].post(f"/api/Providers/{provider}/pause").raise_for_status()
    yield
    shop.operators[0].post(f"/api/Providers/{provider}/resume").raise_for_status()


def state_of(shop, provider):
    states = shop.operators[0].get("/api/Providers").json()["items"]
    return next((one["condition"], one["pauseReason"]) for one in states if one["provider"] == provider)


def test_a_recheck_outlives_the_copy_that_began_it(stack, shop):
    # First in the file: after an outage, a restart would recheck every case anyway.
    payment_id = shop.send("bank", "stay_pending", "callback_missing")
    case = shop.case(payment_id, "checks_exhausted")
    shop.simulator.release(payment_id)
    shop.simulator.fault("hang_before_acting", payment_id=payment_id, call="query", times=1)
    _, queries = shop.calls(payment_id)
    shop.act(case, "recheck").raise_for_status()
    eventually(lambda: shop.calls(payment_id), equals=(1, queries + 1))
    stack.kill("recovery")
    stack.start("recovery")
    shop.ends(payment_id, "succeeded", moved=1)


def test_an_unreachable_provider_fails_nothing_opens_no_case_and_all_are_paid_after(shop):
    pending = shop.send("bank", "stay_pending", "callback_missing")
    shop.wait_for(pending, "pending")
    shop.simulator.unreachable(OUTAGE_SECONDS)
    shop.simulator.release(pending)
    waiting = [shop.send(rail) for rail in ("bank", "b2c", "push") for _ in range(3)]
    for provider in ("increase", "mpesa"):
        eventually(lambda provider=provider: state_of(shop, provider), equals=("tripped", None))
    for payment_id in (pending, *waiting):
        history = shop.ends(payment_id, "succeeded", moved=1, seconds=OUTAGE_SECONDS + 60)["history"]
        assert not {"failed", "escalated"} & {step["status"] for step in history}
        assert shop.cases(payment_id) == []
    shop.books_show("bank", posted=-4)


def test_payments_go_on_while_only_the_status_api_is_refused(shop):
    def bank():
        states = shop.operators[0].get("/api/Providers").json()["items"]
        return next(
            (one["condition"], one["queriesFailing"]) for one in states if one["provider"] == "increase"
        )

    pending = shop.send("bank", "stay_pending", "callback_missing", ("bad_credentials", {"call": "query"}))
    eventually(bank, equals=("ok", True))
    shop.ends(shop.send("bank"), "succeeded", moved=1)
    assert (bank(), shop.calls(pending)) == (("ok", True), (1, 1))

    shop.simulator.clear(payment_id=pending)
    shop.simulator.release(pending)
    shop.operators[0].post("/api/Providers/increase/resume").raise_for_status()
    shop.ends(pending, "succeeded", moved=1)


def test_two_copies_share_one_rate_limit(stack, shop):
    began = time.monotonic()
    batch = shop.pay(*[payout() for _ in range(4 * RATE)])
    path = f"/api/PaymentBatches/{batch['batchId']}"
    eventually(lambda: shop.get(path, limit=1)["counts"], equals={"succeeded": 4 * RATE})
    # A lower bound, which a slow machine cannot break. A quarter of a second's calls may go at once.
    assert time.monotonic() - began >= 3.75
    claims = read_topic(stack.settings, "payment-status", batchId=batch["batchId"], status="submitting")
    assert len({claim["claimedBy"].rpartition("/")[0] for claim in claims}) == 2
    assert shop.simulator.summary()["movedTwice"] == []


def test_an_empty_float_pauses_payouts_alone_and_fails_no_payment(shop):
    first = shop.send("b2c", ("empty_float", {"times": 1}))
    eventually(lambda: state_of(shop, "mpesa"), equals=("paused", "float_empty"))
    second = shop.send("b2c")
    for payment_id in (first, second):
        shop.wait_for(payment_id, "ready")
    shop.books_show("b2c", pending=2)
    shop.ends(shop.send("push"), "succeeded", moved=1)
    assert state_of(shop, "mpesa") == ("paused", "float_empty")
    assert "Only payouts and refunds wait" in " ".join(
        payonce("providers", "list", stack=shop.stack, env={"COLUMNS": "200"}).stdout.split()
    )
    assert (shop.calls(first)[0], shop.calls(second)[0]) == (1, 0)
    shop.operators[0].post("/api/Providers/mpesa/resume").raise_for_status()
    for payment_id in (first, second):
        shop.ends(payment_id, "succeeded", moved=1)
    shop.books_show("b2c", posted=-1)  # two out, and the collection in


def test_behind_an_operators_pause_a_prompt_expires_and_a_cancel_frees_funds(shop):
    with paused(shop, "mpesa"):
        prompt = shop.collect_as_of(seconds_ago=299)
        cancelled, kept = shop.send("b2c"), shop.send("b2c")
        shop.books_show("b2c", pending=2)
        shop.post(f"/api/Payments/{cancelled}/cancel")
        shop.books_show("b2c", pending=1)
        assert shop.ends(prompt, "failed", moved=0)["reason"] == "expired"
    shop.ends(kept, "succeeded", moved=1)
    shop.ends(cancelled, "cancelled", moved=0)
    assert shop.calls(prompt) == shop.calls(cancelled) == (0, 0)


def test_a_token_that_another_system_ended_costs_no_payment(shop):
    shop.ends(shop.send("push", ("token_revoked", {"times": 1})), "succeeded", moved=1)


def test_a_one_person_team_decides_alone(shop):
    payment_id = shop.send("push", "subscriber_busy")
    case = shop.case(payment_id, "attempts_exhausted")
    proposal = shop.act(case, "decision", outcome="failed", evidence="Paid in cash").json()["proposal"]
    assert proposal["approvedBy"] == proposal["proposedBy"]
    assert shop.ends(payment_id, "failed", moved=0)["reason"] == "decided_by_operator"
    shop.case(payment_id, "attempts_exhausted", "closed")


def test_a_settlement_date_is_a_day_in_the_configured_zone(stack, shop):
    today = datetime.now(ZoneInfo(ZONE)).date()
    now, later = payout(), payout()
    shop.pay(later, settlementDate=str(today + timedelta(days=2)))
    shop.pay(now, settlementDate=str(today))
    shop.ends(now["paymentId"], "succeeded", moved=1)
    shop.wait_for(later["paymentId"], "scheduled")
    (snapshot,) = read_topic(stack.settings, "payment-status", paymentId=later["paymentId"])
    assert snapshot["dueAt"] == f"{today + timedelta(days=1)}T10:00:00Z"
    eventually(shop.balances, equals=(FUNDS_MINOR - 125_50, 0))


def test_a_batch_accepted_while_postgres_is_down_is_paid_once_it_is_back(stack, shop):
    merchant = demo_merchant(stack)  # ingest takes up to a second to keep a new key in memory
    with merchant.http:
        before = merchant.wallet()["postedMinor"]
        stack.postgres.kill()
        ids = [payment["paymentId"] for payment in merchant.pay(payout(), payout())["payments"]]
        assert [shop.calls(payment_id) for payment_id in ids] == [(0, 0)] * 2
        stack.postgres.start()
        eventually(lambda: merchant.wallet()["postedMinor"], equals=before - 2 * 125_50)
    assert [len(shop.simulator.movements(payment_id)) for payment_id in ids] == [1, 1]
