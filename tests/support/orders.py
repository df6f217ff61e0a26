"""Single payments, as a shop sends them."""

from concurrent.futures import ThreadPoolExecutor

from payonce.local import seed
from tests.support.waiting import eventually


def collection(**fields):
    return {
        "kind": "collection",
        "walletId": seed.WALLET,
        "amount": 450,
        "currency": "KES",
        "counterparty": {"account": "0700 000 123"},
        "description": "Order 7",
    } | fields


def collect(merchant, **fields):
    """A collection that has been paid."""
    response = merchant.http.post("/api/Payments?wait=50", json=collection(**fields))
    assert response.status_code == 202, response.text
    assert response.json()["status"] == "succeeded", response.text
    return with_receipt(merchant, response.json()["paymentId"])


def with_receipt(merchant, payment_id):
    """A status query can prove a collection before its callback brings the receipt."""
    eventually(lambda: merchant.get(f"/api/Payments/{payment_id}").get("receipt"))
    return merchant.get(f"/api/Payments/{payment_id}")


def problem(response):
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    return response.status_code, response.json()["code"]


def at_once(call, times):
    with ThreadPoolExecutor(times) as threads:
        return list(threads.map(lambda _: call(), range(times)))
