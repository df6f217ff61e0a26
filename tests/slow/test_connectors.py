"""A business with a Paybill, a separate app for wages, and a seller who has a Paybill of their own."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from payonce.local.simulators.client import Simulator
from payonce.runtime.database import to_json
from tests.support.adapters import requested
from tests.support.api import batch_body, demo_merchant, new_id, new_merchant, recovery_client
from tests.support.disasters import CORE, items, run, shillings
from tests.support.second_app import second_app
from tests.support.topics import produce
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def business(open_stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    with (
        second_app(folder, "wages", KINDS='["payout"]') as wages,
        second_app(folder, "seller", POOL="sellers") as seller,
    ):
        own = {
            "PAYONCE_CONNECTORS": '["wages", "seller"]',
            "PAYONCE_MPESA__KINDS": '["collection", "refund"]',
        }
        with (
            open_stack(processes=CORE, environment=wages.environment | seller.environment | own) as stack,
            closing(Simulator(stack.simulator_url)) as paybill,
        ):
            apps = {"mpesa": paybill, "wages": wages.simulator, "seller": seller.simulator}
            yield SimpleNamespace(stack=stack, apps=apps, shop=demo_merchant(stack))
            assert not stack.crashes


def post(merchant, kind, wallet="treasury-001", **fields):
    body = {"kind": kind, "walletId": wallet, "amount": 100, "currency": "KES"}
    body |= {"counterparty": {"account": "0700 000 123"}} | fields
    return merchant.http.post("/api/Payments", params={"wait": 30}, json=body)


def ends(response):
    payment = response.json()
    assert response.status_code == 202, payment
    return payment["status"], payment["reason"]


def called(business, payment_id):
    """The apps that heard of this payment."""
    return [name for name, app in business.apps.items() if app.calls(payment_id)]


def conditions(stack):
    with recovery_client(stack) as recovery:
        return {one["connector"]: one["condition"] for one in items(recovery, "/api/Providers")}


def test_collections_and_refunds_go_through_one_app_and_payouts_through_another(business):
    shop = business.shop
    collection, payout = post(shop, "collection").json(), post(shop, "payout").json()
    refund = shop.http.post(f"/api/Payments/{collection['paymentId']}/refund", params={"wait": 30}).json()
    for payment, app in ((collection, "mpesa"), (payout, "wages"), (refund, "mpesa")):
        assert (payment["status"], payment["connector"]) == ("succeeded", app)
        assert payment["history"][-1]["event"] == "callback"
        assert called(business, payment["paymentId"]) == [app]


def test_a_wallet_cannot_pay_or_collect_through_another_pool(business):
    stack, seller = business.stack, new_merchant(business.stack)
    run(stack, "wallets", "open", seller.id, "sales", "KES", "--pool", "sellers")
    for kind in ("collection", "payout"):
        payment = post(seller, kind, "sales").json()
        assert (payment["status"], called(business, payment["paymentId"])) == ("succeeded", ["seller"])
    assert ends(post(seller, "collection", "sales")) == ("succeeded", None)

    for wallet, connector in (("sales", "wages"), ("treasury-001", "seller")):
        assert post(seller, "payout", wallet, connector=connector).json()["code"] == "unknown_connector"
        batch = batch_body([shillings()], wallet, connector=connector)
        assert seller.http.post("/api/PaymentBatches", json=batch).json()["code"] == "unknown_connector"
        request = requested(
            "KES", merchant_id=seller.id, wallet_id=wallet, amount_minor=5000, connector=connector
        )
        produce(stack.settings, "payment-requested", to_json(request).encode(), key=request.payment_id)
        path = f"/api/Payments/{request.payment_id}"
        [letter] = eventually(lambda path=path: seller.http.get(path).json().get("deadLetters"))
        assert (letter["code"], called(business, request.payment_id)) == ("unknown_connector", [])
    eventually(lambda: seller.wallet("KES", "sales")["availableMinor"], equals=100_00)


def test_a_mistyped_wallet_or_merchant_charges_nobody_and_opens_no_wallet(business):
    shop = business.shop
    mistyped = post(shop, "collection", "treasury-01")
    assert (ends(mistyped), called(business, mistyped.json()["paymentId"])) == (
        ("failed", "wallet_not_found"),
        [],
    )

    stray, after = requested("KES", "collection", merchant_id="dmeo"), requested("KES", "collection")
    produce(
        business.stack.settings,
        "payment-requested",
        *(to_json(one).encode() for one in (stray, after)),
        key="one",
    )
    shop.wait_for(after.payment_id, "succeeded")
    assert called(business, stray.payment_id) == []
    wallets = json.loads(run(business.stack, "wallets", "list", "--json"))["items"]
    assert not [one for one in wallets if one["merchantId"] == "dmeo" or one["walletId"] == "treasury-01"]


def test_an_operator_is_told_when_a_wallet_is_a_merchants_first(business):
    """A merchant that sends only through Kafka has no key, so opening its wallet is what adds it."""
    assert "first wallet of the merchant newco" in run(business.stack, "wallets", "open", "newco", "a", "KES")
    assert "first wallet" not in run(business.stack, "wallets", "open", "newco", "b", "KES")
    assert "newco" in run(business.stack, "merchants", "list")


def test_a_mistyped_wallet_holds_up_nobody_while_the_ledger_is_down(business):
    business.stack.stop("ledger")
    assert ends(post(business.shop, "collection", "treasury-01")) == ("failed", "wallet_not_found")
    assert ends(post(business.shop, "collection")) == ("succeeded", None)
    business.stack.start("ledger")


def test_nothing_is_sent_for_a_suspended_merchant(business):
    stack, merchant, earlier, others = business.stack, new_merchant(business.stack), shillings(), shillings()
    run(stack, "providers", "pause", "wages")
    merchant.pay(earlier)
    merchant.wait_for(earlier["paymentId"], "ready")
    run(stack, "merchants", "suspend", merchant.id)
    run(stack, "providers", "resume", "wages")
    for kind in ("payout", "collection"):
        assert ends(post(merchant, kind)) == ("failed", "merchant_suspended")
    business.shop.pay(others)
    business.shop.wait_for(others["paymentId"], "succeeded")
    assert called(business, earlier["paymentId"]) == []

    run(stack, "merchants", "reinstate", merchant.id)
    merchant.wait_for(earlier["paymentId"], "succeeded")


def test_a_retry_is_the_same_payment_even_if_it_could_not_be_routed_now(business):
    """A 422 would tell the merchant that nothing was paid."""
    shop, payout = business.shop, shillings()
    shop.pay(payout)
    shop.wait_for(payout["paymentId"], "succeeded")
    shop.pay(payout, connector="removed")
    conflicts = eventually(lambda: shop.get(f"/api/Payments/{payout['paymentId']}")["conflicts"])
    assert conflicts[0]["fields"] == ["connector"]
    assert len(business.apps["wages"].movements(payout["paymentId"])) == 1
    fresh = batch_body([payout, shillings(paymentId=new_id())], connector="removed")
    assert shop.http.post("/api/PaymentBatches", json=fresh).json()["field"] == "payments[1].connector"


def test_a_fault_or_a_pause_in_one_app_does_not_stop_the_other(business):
    stack, shop, payout = business.stack, business.shop, shillings()
    business.apps["wages"].fault("not_authorized", call="submit")
    shop.pay(payout)
    eventually(
        lambda: conditions(stack), equals={"increase": "ok", "mpesa": "ok", "seller": "ok", "wages": "paused"}
    )
    collection = post(shop, "collection")
    assert ends(collection) == ("succeeded", None)
    refund = shop.http.post(f"/api/Payments/{collection.json()['paymentId']}/refund", params={"wait": 30})
    assert ends(refund) == ("succeeded", None)

    business.apps["wages"].clear()
    run(stack, "providers", "pause", "mpesa")
    run(stack, "providers", "resume", "wages")
    shop.wait_for(payout["paymentId"], "succeeded")
    assert conditions(stack)["mpesa"] == "held"
    assert [len(app.movements(payout["paymentId"])) for app in business.apps.values()] == [0, 1, 0]
    run(stack, "providers", "resume", "mpesa")


def test_a_fee_is_booked_once_whether_it_names_the_connector_or_its_scope(business):
    fee = ("wallets", "fee", "demo", "treasury-001", "KES", "9", "--receipt", "RCPT9", "--json", "--provider")
    outcomes = [json.loads(run(business.stack, *fee, name))["outcome"] for name in ("wages", "mpesa")]
    assert outcomes == ["booked", "already_booked"]
