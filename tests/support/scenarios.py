"""End-to-end tests that mostly wait, run side by side.

A module imports `started` and marks such tests with `@scenario`. Each gets a `Shop` of its own, then
its parameters, and no fixture.
"""

import functools
import inspect
import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from payonce.local.simulators.client import Simulator
from payonce.schemas.ids import derive_id
from tests.support.api import Merchant, new_id, new_merchant, recovery_client
from tests.support.orders import collection
from tests.support.waiting import eventually

AMOUNT_MINOR = 450_00
FUNDS_MINOR = 100_000_00
_CURRENCIES = {"push": "KES", "b2c": "KES", "bank": "USD"}


class Shop(Merchant):
    """A new merchant, with the simulator and the two operators at hand."""

    def __init__(self, stack):
        merchant = new_merchant(stack, USD=FUNDS_MINOR // 100, KES=FUNDS_MINOR // 100)
        merchant.http.close()
        super().__init__(stack, merchant.id, merchant.key)
        self.stack = stack
        self.simulator = Simulator(stack.simulator_url)
        self.operators = [recovery_client(stack, number) for number in (0, 1)]
        self.phone = f"25471{secrets.randbelow(10**7):07}"

    def close(self):
        for client in (self.http, self.simulator, *self.operators):
            client.close()

    def send(self, rail, *faults):
        """One payment by "push", "b2c" or "bank". A fault is a behaviour, or a pair of one and its scope."""
        key = new_id()
        payment_id = derive_id("payment", self.id, key)
        for fault in faults:
            behaviour, scope = (fault, {}) if isinstance(fault, str) else fault
            self.simulator.fault(behaviour, payment_id=payment_id, **scope)
        body = collection(
            kind="collection" if rail == "push" else "payout",
            currency=_CURRENCIES[rail],
            counterparty={"account": "account-001" if rail == "bank" else self.phone, "name": "Zawadi Mfano"},
        )
        self.post("/api/Payments", body, **{"Idempotency-Key": key})
        return payment_id

    def post(self, path, body=None, **headers):
        response = self.http.post(path, json=body, headers=headers)
        assert response.status_code == 202, response.text
        return response.json()

    def upstream_record(self, **fields):
        return {
            "schemaVersion": 1,
            "type": "payment.requested",
            "paymentId": new_id(),
            "merchantId": self.id,
            "walletId": self.wallet_id,
            "kind": "payout",
            "amountMinor": AMOUNT_MINOR,
            "currency": "KES",
            "counterparty": {"account": self.phone, "name": "Zawadi Mfano"},
            "description": "Wages",
        } | fields

    def collect_as_of(self, seconds_ago):
        """A collection that has spent this long in Kafka."""
        record, kafka = self.upstream_record(kind="collection"), self.stack.settings.kafka
        producer, written = Producer(kafka.client_config()), int((time.time() - seconds_ago) * 1000)
        producer.produce(kafka.prefix + "payment-requested", json.dumps(record), timestamp=written)
        assert producer.flush(60) == 0
        return record["paymentId"]

    def ends(self, payment_id, status, *, moved, seconds=60):
        """The payment, once it has this status. By then the provider has moved money `moved` times."""

        def reached():
            payment = self.get(f"/api/Payments/{payment_id}", wait=10)
            assert payment["status"] == status, payment
            return payment

        payment = eventually(reached, seconds=seconds)
        assert len(self.simulator.movements(payment_id)) == moved
        return payment

    def calls(self, payment_id):
        """How many submits and how many queries reached the provider."""
        calls = [call["call"] for call in self.simulator.calls(payment_id)]
        return calls.count("submit"), calls.count("query")

    def books_show(self, rail, *, posted=0, pending=0):
        """Waits until the wallet has changed by this many payments."""
        expected = (FUNDS_MINOR + posted * AMOUNT_MINOR, pending * AMOUNT_MINOR)
        eventually(lambda: self.balances(_CURRENCIES[rail]), equals=expected)

    def balances(self, currency="USD", **where):
        wallet = self.wallet(currency, **where)
        return wallet["postedMinor"], wallet["pendingMinor"]

    def cases(self, payment_id):
        return self.operators[0].get("/api/Cases", params={"paymentId": payment_id}).json()["items"]

    def case(self, payment_id, reason, status="open"):
        """The payment's latest case, once it is like this."""

        def latest():
            cases = self.cases(payment_id)
            assert [(case["reason"], case["status"]) for case in cases[-1:]] == [(reason, status)]
            return cases[-1]

        return eventually(latest)

    def act(self, case, action, operator=0, **body):
        return self.operators[operator].post(f"/api/Cases/{case['caseId']}/{action}", json=body)

    def decide(self, case, outcome, **body):
        self.act(case, "decision", outcome=outcome, evidence="Seen in the portal", **body).raise_for_status()
        self.act(case, "approve", operator=1).raise_for_status()


def scenario(test):
    @functools.wraps(test)
    def outcome(request, started, **_):
        started[request.node].result()

    names = ["request", "started", *list(inspect.signature(test).parameters)[1:]]
    outcome.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    outcome.scenario = test
    return outcome


@pytest.fixture(scope="module")
def started(request, stack):
    """Sets going every scenario of the module that was selected."""

    def run(item):
        shop = Shop(stack)
        try:
            item.function.scenario(shop, **(item.callspec.params if hasattr(item, "callspec") else {}))
        finally:
            shop.close()

    items = [item for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(12) as threads:
        yield {item: threads.submit(run, item) for item in items if hasattr(item.function, "scenario")}
