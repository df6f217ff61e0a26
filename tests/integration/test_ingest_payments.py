import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from payonce.local.simulators import behaviours
from payonce.local.simulators.client import Simulator
from payonce.schemas.ids import derive_id
from tests.support import eventually
from tests.support.api import new_id, new_merchant, payout
from tests.support.orders import at_once, collect, collection, problem, with_receipt
from tests.support.topics import read_topic

PAYMENTS = "/api/Payments"


@pytest.fixture(scope="module")
def simulator(stack):
    with Simulator(stack.simulator_url) as simulator:
        yield simulator


@pytest.fixture(scope="module")
def shop(stack):
    shop = new_merchant(stack, USD=1000, KES=100_000)
    with shop.http:
        yield shop


def send(merchant, body, key, path=PAYMENTS):
    return merchant.http.post(path, json=body, headers={"Idempotency-Key": key})


def forget_answer(stack, key, lease="0s"):
    """Leaves the key as a crash between publishing and answering does."""
    with psycopg.connect(stack.database_url) as connection:
        connection.execute(
            "update ingest.idempotency set status = null, body = null, leased_until = now() + %s::interval"
            " where key = %s",
            [lease, key],
        )


def charges(merchant, simulator, responses):
    """How often money moved for these requests, once each has its outcome."""
    ids = {response.json()["paymentId"] for response in responses if response.status_code == 202}
    for payment_id in ids:
        merchant.wait_for(payment_id, "succeeded", "failed")
    return sum(len(simulator.movements(payment_id)) for payment_id in ids)


def test_a_collection_takes_both_lanes_and_is_charged_once(stack, shop, simulator):
    paid = collect(shop)
    assert (paid["counterparty"]["account"], paid["amountMinor"]) == ("254700000123", 45000)
    assert [moved["receipt"] for moved in simulator.movements(paid["paymentId"])] == [paid["receipt"]]
    [slow], [fast] = (
        read_topic(stack.settings, topic, paymentId=paid["paymentId"])
        for topic in ("payment-requested", "prompt-requested")
    )
    assert slow == fast


def test_a_single_payout_is_paid(shop):
    body = collection(kind="payout", currency="USD", counterparty={"account": "account-001", "name": "Acme"})
    assert shop.http.post(f"{PAYMENTS}?wait=50", json=body).json()["status"] == "succeeded"


def test_an_invalid_payment_does_not_use_up_its_key(shop):
    key = new_id()
    response = send(shop, collection(amount="10.50"), key)
    assert (*problem(response), response.json()["field"]) == (422, "fractional_amount", "amount")
    assert send(shop, collection(), key).status_code == 202


def test_the_idempotency_key_rules(stack, shop, merchant):
    key, body = new_id(), collection()
    assert problem(send(shop, body, "")) == (400, "idempotency_key_missing")
    first = send(shop, body, key)
    assert (first.status_code, "Idempotent-Replayed" in first.headers) == (202, False)

    respelt = json.dumps(dict(reversed(body.items())) | {"amount": 450.0}, indent=3)
    headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
    again = shop.http.post(PAYMENTS, content=respelt, headers=headers)
    assert (again.status_code, again.text, again.headers["Idempotent-Replayed"]) == (202, first.text, "true")
    assert problem(send(shop, collection(amount=451), key)) == (422, "idempotency_key_reused")
    assert send(merchant, body, key).json()["paymentId"] != first.json()["paymentId"]

    forget_answer(stack, key, lease="1 hour")
    assert problem(send(shop, body, key)) == (409, "idempotency_key_in_flight")


def test_ten_concurrent_requests_with_one_key_charge_once(shop, simulator):
    key, body = new_id(), collection()
    responses = at_once(lambda: send(shop, body, key), 10)
    refusals = {problem(one) for one in responses if one.status_code != 202}
    assert refusals <= {(409, "idempotency_key_in_flight")}
    assert charges(shop, simulator, responses) == 1


def test_racing_orders_with_one_reference_charge_once(shop, simulator):
    body = collection(reference=new_id())
    assert charges(shop, simulator, at_once(lambda: shop.http.post(PAYMENTS, json=body), 4)) == 1
    [paid] = shop.get(PAYMENTS, reference=body["reference"], status="succeeded")["items"]
    late = shop.http.post(PAYMENTS, json=body)
    assert (*problem(late), late.json()["paymentId"]) == (409, "duplicate_reference", paid["paymentId"])


def test_a_reference_is_free_after_a_failure_and_for_another_merchant(shop, merchant):
    reference, declines = new_id(), {"account": behaviours.FORCING_ACCOUNTS["rejected"].phone}
    declined = shop.http.post(
        f"{PAYMENTS}?wait=50", json=collection(reference=reference, counterparty=declines)
    )
    assert declined.json()["status"] == "failed"
    assert (
        collect(shop, reference=reference)["paymentId"] != collect(merchant, reference=reference)["paymentId"]
    )


def test_a_retry_after_a_crash_is_not_refused_because_of_its_own_payment(stack, shop, simulator):
    path, body = PAYMENTS, collection(reference=new_id())
    for _ in ("the collection", "its refund"):
        key = new_id()
        first = send(shop, body, key, path)
        with_receipt(shop, first.json()["paymentId"])
        forget_answer(stack, key)
        retry = send(shop, body, key, path)
        assert (retry.status_code, retry.text) == (202, first.text)
        assert charges(shop, simulator, [retry]) == 1
        path, body = f"{PAYMENTS}/{first.json()['paymentId']}/refund", {}


def test_racing_refunds_return_the_money_once(shop, simulator):
    original = collect(shop)
    path = f"{PAYMENTS}/{original['paymentId']}/refund"
    assert charges(shop, simulator, at_once(lambda: shop.http.post(path), 4)) == 1

    [refund] = shop.get(PAYMENTS, refundOf=original["paymentId"], status="succeeded")["items"]
    assert refund["kind"] == "refund"
    for field in ("walletId", "amountMinor", "currency", "counterparty"):
        assert refund[field] == original[field]
    late = shop.http.post(path)
    assert (*problem(late), late.json()["paymentId"]) == (409, "already_refunded", refund["paymentId"])
    assert problem(shop.http.post(f"{PAYMENTS}/{refund['paymentId']}/refund")) == (409, "not_refundable")


def test_a_partial_refund_or_another_merchants_is_refused(shop, merchant):
    path = f"{PAYMENTS}/{collect(shop)['paymentId']}/refund"
    assert problem(shop.http.post(path, json={"amount": 1})) == (422, "invalid_field")
    assert problem(merchant.http.post(path)) == (404, "payment_not_found")


def test_a_cancel_that_comes_first_is_remembered(shop, simulator):
    key = new_id()
    payment_id = derive_id("payment", shop.id, key)
    assert shop.http.post(f"{PAYMENTS}/{payment_id}/cancel").status_code == 202
    assert send(shop, collection(), key, f"{PAYMENTS}?wait=50").json()["status"] == "cancelled"
    assert simulator.calls(payment_id) == []


def test_more_waiters_than_connections_all_see_a_payment_that_came_after_them(shop):
    payment = payout(amount=1)
    path = f"{PAYMENTS}/{payment['paymentId']}"
    with ThreadPoolExecutor(40) as threads:
        waiters = [threads.submit(shop.get, path, wait=50) for _ in range(40)]
        assert problem(shop.http.get(path, params={"wait": 0.3})) == (404, "payment_not_found")
        shop.pay(payment)
        assert {waiter.result()["status"] for waiter in waiters} == {"succeeded"}


def test_a_wait_that_runs_out_shows_the_payment_as_it_stands(shop):
    payment = payout()
    shop.pay(payment, settlementDate="2999-01-01")
    path = f"{PAYMENTS}/{payment['paymentId']}"
    eventually(lambda: shop.get(path, wait=0.2)["status"], equals="scheduled")
    assert problem(shop.http.get(path, params={"wait": 61})) == (422, "invalid_field")


def test_a_callback_with_a_wrong_token_changes_nothing(stack):
    payment_id = new_id()
    with httpx.Client(base_url=f"{stack.ingest_url}/callbacks", trust_env=False) as anyone:
        assert problem(anyone.post(f"/daraja/{payment_id}/1/push/{'0' * 64}", json={})) == (
            403,
            "forged_callback",
        )
        assert problem(anyone.post("/increase", json={})) == (403, "forged_callback")
        assert problem(anyone.post("/nobody", json={})) == (404, "not_found")
    assert read_topic(stack.settings, "provider-result", paymentId=payment_id) == []
