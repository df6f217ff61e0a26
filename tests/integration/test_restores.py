"""Two copies of every service, M-Pesa payouts, and a Postgres that loses what it had."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.runtime.admin import Admin
from tests.support import eventually
from tests.support.api import batch_body, ledger_client, new_merchant, payout, recovery_client
from tests.support.in_process import query

SHILLINGS = 100
FUNDS = 10_000_000
SERVICES = ("processor", "ledger", "recovery")
READS = {
    "processor": ("payment-requested", "ledger-result", "provider-result"),
    "ledger": ("payment-status",),
    "recovery": ("payment-status", "needs-recovery"),
}


@pytest.fixture(scope="module")
def stack(open_stack):
    environment = {
        "PAYONCE_PROVIDER_TIMEOUT_SECONDS": "8",
        "PAYONCE_LEASE_SECONDS": "10",
        "PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[3]",
    }
    processes = ["ingest", *SERVICES]
    with open_stack(own=("postgres",), processes=processes, copies=2, environment=environment) as stack:
        yield stack
        assert not stack.crashes, f"see {stack.folder.path}/logs"


@pytest.fixture
def simulator(stack):
    with Simulator(stack.simulator_url) as simulator:
        yield simulator


@pytest.fixture
def merchant(stack):
    merchant = new_merchant(stack, KES=FUNDS)
    with merchant.http:
        yield merchant


def shillings(way="pays"):
    return payout(currency="KES", amount=str(SHILLINGS), beneficiaryAccount=FORCING_ACCOUNTS[way].phone)


def send(merchant, batch):
    """As a merchant must: the same batch again, until it is accepted."""
    eventually(lambda: merchant.http.post("/api/PaymentBatches", json=batch).status_code, equals=202)


def every(http, path, **filters):
    items, page = [], {}
    while True:
        response = http.get(path, params={"limit": 100} | filters | page)
        assert response.status_code == 200, response.text
        items += response.json()["items"]
        if not (cursor := response.json()["nextCursor"]):
            return items
        page = {"cursor": cursor}


def cases_of(stack, merchant):
    with recovery_client(stack) as case_service:
        return {case["caseId"]: case for case in every(case_service, "/api/Cases", merchantId=merchant.id)}


def decide(stack, merchant, payment_id, outcome):
    def open_case():
        cases = cases_of(stack, merchant).values()
        return [one for one in cases if (one["paymentId"], one["status"]) == (payment_id, "open")]

    [case] = eventually(open_case)
    path = f"/api/Cases/{case['caseId']}"
    with recovery_client(stack, 0) as first, recovery_client(stack, 1) as second:

        def closed():
            """A late reply or answer may move the payment, and then the decision must be made again."""
            if (case := first.get(path).json()).get("status") == "closed":
                return case
            first.post(f"{path}/decision", json={"outcome": outcome, "evidence": "Seen"})
            second.post(f"{path}/approve")
            return None

        return eventually(closed)


def come_to_rest(stack, simulator):
    """Waits until every record has been read and published, and no payment or check is under way."""
    admin, settings = Admin(stack.settings.kafka), stack.settings

    def at_rest():
        under_way = "select from processor.payments where status not in ('succeeded', 'failed', 'escalated')"
        assert query(settings, f"{under_way} union all select from recovery.checks limit 1") == []
        assert simulator.summary()["callbacksToSend"] == 0
        for service, topics in READS.items():
            assert query(settings, f"select from {service}.outbox") == []
            for topic in topics:
                offsets = f"select partition, next_offset from {service}.offsets where topic = %s"
                read = dict(query(settings, offsets, topic))
                assert all(read.get(partition, 0) >= end for partition, end in admin.ends(topic).items())
        return True

    eventually(lambda: at_rest() and at_rest(), seconds=120)


def all_that_is_shown(stack, merchant):
    with ledger_client(stack) as ledger:
        statement = f"/api/Wallets/{merchant.wallet_id}/entries"
        return {
            "payments": {one["paymentId"]: one for one in every(merchant.http, "/api/Payments")},
            "cases": cases_of(stack, merchant),
            "wallet": merchant.wallet("KES"),
            "statement": every(ledger, statement, merchantId=merchant.id, currency="KES"),
        }


def tally(simulator, record, payments, **matching):
    ids = {one["paymentId"] for one in payments}
    return Counter(
        one["paymentId"]
        for one in simulator.stream(record)
        if one.get("paymentId") in ids and matching.items() <= one.items()
    )


def once_each(payments):
    return {one["paymentId"]: 1 for one in payments}


def test_after_a_restore_a_thousand_payouts_sent_again_pay_nobody_twice(stack, simulator, merchant):
    backup = stack.postgres.backup()
    paid = [shillings() for _ in range(980)]
    disputed, silent, rejected = (
        [shillings(way) for _ in range(count)]
        for way, count in (("wrong_amount", 5), ("stays_pending", 5), ("rejected", 10))
    )
    payouts = [*silent, *disputed, *rejected, *paid]
    batches = [batch_body(payouts[start : start + 100]) for start in range(0, 1000, 100)]
    for batch in batches:
        send(merchant, batch)
    decided = decide(stack, merchant, disputed[0]["paymentId"], "succeeded")
    come_to_rest(stack, simulator)
    before = all_that_is_shown(stack, merchant)
    assert len(before["payments"]) == 1000
    assert before["cases"][decided["caseId"]]["status"] == "closed"
    assert sum(case["status"] == "open" for case in before["cases"].values()) == 9

    stack.postgres.restore(backup)
    for batch in batches:
        send(merchant, batch)
    come_to_rest(stack, simulator)

    assert tally(simulator, "calls", payouts, call="submit") == once_each(payouts)
    assert tally(simulator, "movements", payouts) == once_each(paid + disputed)
    assert eventually(lambda: all_that_is_shown(stack, merchant)) == before


def test_promoting_a_lagging_replica_under_load_pays_nobody_twice(stack, simulator, merchant):
    replica = stack.postgres.start_replica()
    batches, enough = [], threading.Event()

    def keep_sending():
        while not enough.wait(0.2):
            batches.append(batch_body(shillings() for _ in range(10)))
            send(merchant, batches[-1])

    def wait_for_more_to_be_paid():
        so_far = simulator.summary()["movements"]
        eventually(lambda: simulator.summary()["movements"] >= so_far + 100)

    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(keep_sending)
        try:
            wait_for_more_to_be_paid()
            replica.lag()
            disputed = batch_body([shillings("wrong_amount")])
            send(merchant, disputed)
            decided = decide(stack, merchant, disputed["payments"][0]["paymentId"], "succeeded")
            wait_for_more_to_be_paid()
            shown = eventually(lambda: every(merchant.http, "/api/Payments", status="succeeded"))
            assert len(shown) > on_replica(replica, merchant)

            stack.postgres.promote(replica)
            for batch in [disputed, *batches]:
                send(merchant, batch)
            wait_for_more_to_be_paid()
        finally:
            enough.set()
        load.result()
    come_to_rest(stack, simulator)

    payouts = [one for batch in [disputed, *batches] for one in batch["payments"]]
    assert tally(simulator, "movements", payouts) == once_each(payouts)
    after = eventually(lambda: all_that_is_shown(stack, merchant))
    assert Counter(one["status"] for one in after["payments"].values()) == {"succeeded": len(payouts)}
    for payment in shown:
        again = after["payments"][payment["paymentId"]]
        # A receipt may have followed since.
        assert again == payment or again["version"] > payment["version"]
    assert after["cases"][decided["caseId"]]["actions"] == decided["actions"]
    assert [case for case in after["cases"].values() if case["status"] == "open"] == []
    left = (FUNDS - SHILLINGS * len(payouts)) * 100
    assert (after["wallet"]["postedMinor"], after["wallet"]["availableMinor"]) == (left, left)


def on_replica(replica, merchant):
    succeeded = "select from processor.payments where merchant_id = %s and status = 'succeeded'"
    with psycopg.connect(replica.superuser_url) as connection:
        return connection.execute(succeeded, [merchant.id]).rowcount
