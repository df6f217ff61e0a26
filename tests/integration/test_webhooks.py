"""Every endpoint here is a server of the test's own, on loopback."""

import json

import psycopg
import pytest

from payonce.local import seed
from payonce.webhooks.poster import Poster
from payonce.webhooks.settings import WebhookSettings
from tests.support import eventually
from tests.support.api import Merchant, new_id, payout
from tests.support.orders import problem
from tests.support.topics import produce, read_topic
from tests.support.webhook_receiver import ENDPOINTS, deliveries, receiver, register  # noqa: F401


@pytest.fixture(scope="module")
def pair(open_stack):
    """Two copies of the webhooks process, with the tests standing in for the processor."""
    environment = {
        "PAYONCE_WEBHOOKS__RETRY_SCHEDULE_SECONDS": "[0.1, 0.1]",
        "PAYONCE_WEBHOOKS__TIMEOUT_SECONDS": "30",
    }
    with open_stack(
        processes=["ingest", "webhooks"], copies={"webhooks": 2}, environment=environment
    ) as pair:
        yield pair
        assert not pair.crashes


@pytest.fixture
def shop(pair):
    merchant_id = new_id()
    shop = Merchant(pair, merchant_id, seed.issue_key(pair.database_url, "ingest", merchant_id))
    with shop.http:
        yield shop
        for endpoint in shop.get(ENDPOINTS)["items"]:
            shop.http.delete(f"{ENDPOINTS}/{endpoint['endpointId']}")


def snapshot(merchant_id, status="succeeded", version=5, **fields):
    at = "2026-08-31T12:00:00Z"
    return {
        "paymentId": new_id(),
        "merchantId": merchant_id,
        "walletId": "till",
        "kind": "collection",
        "amountMinor": 45000,
        "currency": "KES",
        "counterparty": {"account": "254700000123"},
        "provider": "mpesa",
        "createdAt": at,
        "version": version,
        "status": status,
        "step": {"version": version, "at": at, "event": "callback", "status": status},
    } | fields


def test_a_merchant_hears_of_a_payout_in_a_signed_message(merchant, receiver):
    endpoint = register(merchant, receiver)
    payment = payout(beneficiaryName="Zoë")
    merchant.pay(payment)
    [delivery] = eventually(lambda: deliveries(merchant, endpoint, status="delivered"))

    [message] = receiver.messages(endpoint)
    assert (message["id"], message["type"]) == (delivery["deliveryId"], "payment.succeeded")
    shown = merchant.get(f"/api/Payments/{payment['paymentId']}")
    assert message["data"] == {name: shown[name] for name in shown.keys() - {"history", "conflicts"}}
    assert endpoint["secret"] not in json.dumps(merchant.get(ENDPOINTS))


def test_each_change_of_outcome_is_told_once_and_to_its_own_merchant(pair, shop, receiver):
    endpoint, payment_id = register(shop, receiver), new_id()
    life = [
        ("pending", 3),
        ("escalated", 4),
        ("failed", 5),
        ("escalated", 4),
        ("succeeded", 6),
        ("succeeded", 7),
    ]
    records = [snapshot(shop.id, *step, paymentId=payment_id) for step in life]
    stranger = snapshot("stranger")
    broken = snapshot(shop.id, paymentId=payment_id, amountMinor="many")
    produce(pair.settings, "payment-status", stranger, *records)
    eventually(lambda: len(deliveries(shop, endpoint, status="delivered")), equals=3)
    produce(pair.settings, "payment-status", *records, broken)
    eventually(lambda: read_topic(pair.settings, "dead-letter", paymentId=payment_id))

    told = sorted((message["data"]["version"], message["type"]) for message in receiver.messages(endpoint))
    assert told == [(4, "payment.escalated"), (5, "payment.failed"), (6, "payment.succeeded")]
    assert len(deliveries(shop, endpoint)) == 3


def test_a_redirect_is_not_followed_and_what_was_abandoned_can_be_redelivered(pair, shop, receiver):
    endpoint = register(shop, receiver)
    receiver.answers["/hook"] = 307
    produce(pair.settings, "payment-status", snapshot(shop.id))
    [abandoned] = eventually(lambda: deliveries(shop, endpoint, status="abandoned"))
    assert [attempt["statusCode"] for attempt in abandoned["attempts"]] == [307] * 3

    receiver.answers.clear()
    path = f"{ENDPOINTS}/{endpoint['endpointId']}/redeliver"
    for attempts, body in ((4, {}), (5, {"deliveryId": abandoned["deliveryId"]})):
        assert shop.http.post(path, json=body).json() == {"queued": 1}
        [delivered] = eventually(lambda: deliveries(shop, endpoint, status="delivered"))
        assert len(delivered["attempts"]) == attempts
    assert shop.http.post(path).json() == {"queued": 0}
    assert [message["id"] for message in receiver.messages(endpoint)] == [abandoned["deliveryId"]] * 5
    assert {path for path, _, _ in receiver.received} == {"/hook"}


def test_a_hung_endpoint_delays_no_other_and_two_copies_send_each_message_once(pair, shop, receiver):
    receiver.answers["/hung"] = None
    hung, healthy = register(shop, receiver, "/hung"), register(shop, receiver)
    produce(pair.settings, "payment-status", *(snapshot(shop.id) for _ in range(150)))
    eventually(lambda: len(deliveries(shop, healthy, status="delivered", limit=200)), equals=150)
    assert len(receiver.messages(healthy)) == 150
    assert 0 < len(receiver.messages(hung)) <= 2 * 16
    assert not any(delivery["attempts"] for delivery in deliveries(shop, hung, limit=200))


def test_endpoints_are_limited_and_private_to_their_merchant(pair, shop, receiver):
    endpoints = [register(shop, receiver, f"/{number}") for number in range(5)]
    assert problem(shop.http.post(ENDPOINTS, json={"url": receiver.url})) == (409, "too_many_endpoints")
    with_password = receiver.url.replace("//", "//me:secret@")
    assert problem(shop.http.post(ENDPOINTS, json={"url": with_password})) == (422, "url_not_allowed")

    path = f"{ENDPOINTS}/{endpoints[0]['endpointId']}"
    with Merchant(pair, pair.merchant_id, pair.merchant_key).http as other:
        for response in (
            other.delete(path),
            other.get(f"{path}/deliveries"),
            other.post(f"{path}/redeliver"),
        ):
            assert problem(response) == (404, "endpoint_not_found")
    assert shop.http.delete(path).status_code == 200
    assert len(shop.get(ENDPOINTS)["items"]) == 4


def test_an_outcome_from_before_an_endpoint_is_not_sent_and_old_logs_are_forgotten(pair, shop, receiver):
    endpoint = register(shop, receiver)
    produce(pair.settings, "payment-status", snapshot(shop.id))
    eventually(lambda: deliveries(shop, endpoint, status="delivered"))
    for name in pair.copies["webhooks"]:
        assert pair.stop(name) == 0
    with psycopg.connect(pair.database_url) as connection:
        connection.execute("update ingest.webhook_deliveries set created_at = now() - interval '31 days'")
    missed = snapshot(shop.id)
    produce(pair.settings, "payment-status", missed)
    newer = register(shop, receiver, "/newer")

    pair.start("webhooks")
    eventually(lambda: [one["paymentId"] for one in deliveries(shop, endpoint)], equals=[missed["paymentId"]])
    assert deliveries(shop, newer) == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_by_default_the_address_connected_to_must_be_public(receiver, host):
    url = f"http://{host}:{receiver.server_port}/hook"
    async with Poster(WebhookSettings()) as poster:
        refused = await poster.post(url, "whsec_c2VjcmV0", "message-1", "{}")
    assert (refused.error, receiver.received) == ("address_not_allowed", [])
    async with Poster(WebhookSettings(allow_loopback=True)) as poster:
        assert (await poster.post(url, "whsec_c2VjcmV0", "message-1", "{}")).status_code == 204


async def test_silence_is_a_timeout(receiver):
    receiver.answers["/"] = None
    async with Poster(WebhookSettings(allow_loopback=True, timeout_seconds=0.1)) as poster:
        assert (await poster.post(receiver.url, "whsec_c2VjcmV0", "message-1", "{}")).error == "timeout"
