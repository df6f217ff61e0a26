import json

import pytest

from payonce.client.http import Client
from payonce.local.simulators.client import Simulator
from tests.support import eventually
from tests.support.api import batch_body, new_id, new_merchant, payout
from tests.support.orders import problem
from tests.support.topics import read_topic

BATCHES = "/api/PaymentBatches"
JSON = {"Content-Type": "application/json"}
LATER = "2999-01-01"


@pytest.fixture(scope="module")
def shop(stack):
    shop = new_merchant(stack, USD="1000.00", KES=1000)
    with shop.http:
        yield shop


def counts(merchant, batch):
    return merchant.get(f"{BATCHES}/{batch['batchId']}")["counts"]


@pytest.fixture(scope="module")
def mixed_batch(shop):
    """Five paid in dollars, one in shillings, and one too large for the wallet."""
    payments = [payout(amount="10.01", reference=f"row {row}") for row in range(5)]
    payments += [payout(currency="KES", amount=100, beneficiaryAccount="0700000123"), payout(amount=5000)]
    batch = shop.pay(*payments)
    eventually(lambda: counts(shop, batch), equals={"succeeded": 6, "failed": 1})
    return batch


def test_a_batch_sent_twice_is_paid_once_and_its_number_is_read_exactly(stack, merchant):
    payment = payout(amount="AMOUNT")
    body = json.dumps(batch_body([payment])).replace('"AMOUNT"', "1100.10")
    for _ in range(2):
        response = merchant.http.post(BATCHES, content=body, headers=JSON)
        assert (response.status_code, response.json()["accepted"]) == (202, 1)

    paid = merchant.get(f"/api/Payments/{payment['paymentId'].upper()}", wait=50)
    assert (paid["status"], paid["amountMinor"], paid["amount"]) == ("succeeded", 110010, "1100.10")
    assert paid["conflicts"] == []
    first, second = read_topic(stack.settings, "payment-requested", paymentId=payment["paymentId"])
    assert first == second
    with Simulator(stack.simulator_url) as simulator:
        assert [moved["amountMinor"] for moved in simulator.movements(payment["paymentId"])] == [110010]


def test_a_payment_shows_its_history_and_none_of_our_internals(shop, mixed_batch):
    response = shop.http.get(f"/api/Payments/{mixed_batch['payments'][0]['paymentId']}")
    statuses = [step["status"] for step in response.json()["history"]]
    assert (statuses[:3], statuses[-1]) == (["funding", "ready", "submitting"], "succeeded")
    for internal in ("submission", "claimedBy", "dispute", "actor", "openAttempts", "evidenceId"):
        assert internal not in response.text


def test_one_bad_payment_publishes_nothing(stack, shop):
    batch = batch_body([payout(), payout(amount="1.001"), payout(beneficiaryAccount="")])
    response = shop.http.post(BATCHES, json=batch)
    assert problem(response) == (422, "invalid_amount")
    assert [(fault["field"], fault["paymentId"]) for fault in response.json()["errors"]] == [
        ("payments[1].amount", batch["payments"][1]["paymentId"]),
        ("payments[2].beneficiaryAccount", batch["payments"][2]["paymentId"]),
    ]
    assert read_topic(stack.settings, "payment-requested", batchId=batch["batchId"]) == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        pytest.param(json.dumps(batch_body([])), (422, "invalid_field"), id="empty"),
        pytest.param(json.dumps(batch_body(payout() for _ in range(101))), (422, "invalid_field"), id="101"),
        pytest.param(
            json.dumps(batch_body([payout(description="x" * 141)])), (422, "invalid_field"), id="text"
        ),
        pytest.param(json.dumps(batch_body([payout(amount=10**30)])), (422, "invalid_amount"), id="amount"),
        pytest.param(
            json.dumps(batch_body([payout(**{"\ud800": 1})])), (422, "invalid_field"), id="surrogate"
        ),
        pytest.param(json.dumps(batch_body([payout(amount=float("nan"))])), (400, "invalid_json"), id="NaN"),
        pytest.param('{"amount": ' + "9" * 100_000 + "}", (400, "invalid_json"), id="digits"),
        pytest.param('{"amount": 1, "amount": 2}', (400, "invalid_json"), id="field twice"),
        pytest.param("[" * 100_000, (400, "invalid_json"), id="nesting"),
        pytest.param(" " * (512 * 1024 + 1), (413, "body_too_large"), id="size"),
        pytest.param(b"\xff\xfe{", (400, "invalid_json"), id="bytes"),
    ],
)
def test_a_body_past_a_limit_is_refused(shop, body, expected):
    assert problem(shop.http.post(BATCHES, content=body, headers=JSON)) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("limit", 1001),
        ("limit", 0),
        ("cursor", "nonsense"),
        ("status", "paid"),
        ("from", "20260831"),
        ("to", "0001-01-01T00:00:00+23:59"),
        ("reference", "a\x00"),
    ],
)
def test_a_bad_filter_is_refused_by_name(shop, name, value):
    response = shop.http.get("/api/Payments", params={name: value})
    assert problem(response) == (422, "invalid_field")
    assert response.json()["field"].startswith(name)


def test_a_batch_has_totals_and_pages_that_a_status_narrows(stack, shop, mixed_batch):
    path = f"{BATCHES}/{mixed_batch['batchId']}"
    failed = shop.get(path, status="failed")
    assert [(one["amount"], one["reason"]) for one in failed["payments"]] == [
        ("5000.00", "insufficient_funds")
    ]
    assert failed["totals"]["KES"]["succeededMinor"] == 10000
    assert failed["totals"]["USD"] == {
        "amountMinor": 505005,
        "succeededMinor": 5005,
        "failedMinor": 500000,
        "cancelledMinor": 0,
        "unresolvedMinor": 0,
    }
    with Client(stack.ingest_url, shop.key) as client:
        paged = [one["paymentId"] for one in client.items(path, under="payments", limit=2)]
    assert paged == sorted(one["paymentId"] for one in mixed_batch["payments"])


def test_payments_are_listed_newest_first_and_by_filter(stack, shop, mixed_batch):
    newest = payout()
    shop.new_wallet("other", USD=0)
    shop.pay(newest, wallet_id="other", settlementDate=LATER)
    created = shop.wait_for(newest["paymentId"], "scheduled")["createdAt"]
    with Client(stack.ingest_url, shop.key) as client:

        def listed(**filters):
            return [one["paymentId"] for one in client.items("/api/Payments", limit=3, **filters)]

        ids = [one["paymentId"] for one in mixed_batch["payments"]]
        assert listed()[0] == newest["paymentId"]
        assert sorted(listed(batchId=mixed_batch["batchId"])) == sorted(ids)
        assert listed(reference="row 3") == [ids[3]]
        assert listed(walletId="other") == listed(**{"from": created}) == [newest["paymentId"]]
        assert set(listed(to=created)) == set(listed()[1:])
        assert {ids[6], newest["paymentId"]} == set(listed(status=["failed", "scheduled"]))
        assert listed(kind="collection") == []


def test_a_reused_id_is_a_conflict_and_reveals_nothing_of_another_merchant(merchant, shop, mixed_batch):
    theirs = mixed_batch["payments"][0]
    assert problem(merchant.http.get(f"/api/Payments/{theirs['paymentId']}")) == (404, "payment_not_found")
    assert problem(merchant.http.get(f"{BATCHES}/{mixed_batch['batchId']}")) == (404, "batch_not_found")
    assert merchant.get("/api/Payments", batchId=mixed_batch["batchId"])["items"] == []

    own = payout()
    merchant.pay(own, settlementDate=LATER)
    again = merchant.pay(own | {"amount": 1}, theirs)
    path = f"{BATCHES}/{again['batchId']}"
    eventually(lambda: merchant.get(path)["conflictCount"], equals=2)
    assert {one["paymentId"]: one["fields"] for one in merchant.get(path)["conflicts"]} == {
        own["paymentId"]: ["amountMinor"],
        theirs["paymentId"]: [],
    }
    assert merchant.get(f"/api/Payments/{own['paymentId']}")["conflicts"][0]["fields"] == ["amountMinor"]
    assert problem(merchant.http.get(f"/api/Payments/{theirs['paymentId']}")) == (404, "payment_id_taken")
    assert shop.get(f"/api/Payments/{theirs['paymentId']}")["conflicts"] == []


def test_a_cancel_stops_a_batch_and_its_later_parts_but_not_another_merchants(merchant, shop):
    batch_id = new_id()
    mine, theirs = (one.pay(payout(), batchId=batch_id, settlementDate=LATER) for one in (merchant, shop))
    eventually(lambda: (counts(merchant, mine), counts(shop, theirs)), equals=({"scheduled": 1},) * 2)
    assert merchant.http.post(f"{BATCHES}/{batch_id}/cancel").status_code == 202
    eventually(lambda: counts(merchant, mine), equals={"cancelled": 1})
    merchant.pay(payout(), batchId=batch_id)
    eventually(lambda: counts(merchant, mine), equals={"cancelled": 2})
    assert counts(shop, theirs) == {"scheduled": 1}
