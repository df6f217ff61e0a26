"""`payonce status`, `cancel`, `merchants` and `operators`, run as a user runs them."""

import json
import secrets

import pytest

from payonce.local.folder import free_port
from payonce.local.processes import PROCESSES
from tests.support import eventually
from tests.support.api import http_client, new_id, payonce, payout


@pytest.fixture
def run(stack):
    def run(*arguments, exits=0, **env):
        finished = payonce(*arguments, stack=stack, env=env)
        assert finished.returncode == exits, finished.stderr
        return finished.stderr if exits == 2 else finished.stdout

    return run


def test_status_shows_each_service_and_exits_1_if_one_is_away(stack, run):
    services = eventually(lambda: json.loads(run("status", "--json"))["items"])
    assert {service["service"]: service["ready"] for service in services} == dict.fromkeys(PROCESSES, True)

    nobody = f"http://127.0.0.1:{free_port()}"
    table = run("status", exits=1, PAYONCE_INGEST_URL=nobody, PAYONCE_PROCESSOR_URL=stack.url("processor"))
    assert [line.split()[:2] for line in table.splitlines()[1:]] == [
        ["ingest", "not"],
        ["processor", "ready"],
    ]


def test_status_and_cancel_take_a_payment_or_a_batch(merchant, run):
    paid, too_large = payout(), payout(amount=9_000_000)
    sent = merchant.pay(paid, too_large)
    later = merchant.pay(payout(), settlementDate="2999-01-01")
    merchant.wait_for(paid["paymentId"], "succeeded")
    merchant.wait_for(too_large["paymentId"], "failed")
    merchant.wait_for(later["payments"][0]["paymentId"], "scheduled")
    key = {"PAYONCE_MERCHANT_KEY": merchant.key}

    payment = run("status", paid["paymentId"], **key)
    assert all(word in payment for word in ("succeeded", "USD 125.50", "Acme Supplies", "claimed"))
    batch = run("status", sent["batchId"], **key)
    assert all(word in batch for word in ("2 of 2", "USD 9,000,125.50", "insufficient_funds"))

    assert "Asked to cancel batch" in run("cancel", later["batchId"], **key)
    merchant.wait_for(later["payments"][0]["paymentId"], "cancelled")
    assert "Nothing to stop" in run("cancel", paid["paymentId"], **key)

    early = payout()
    assert "--payment" in run("cancel", early["paymentId"], exits=2, **key)
    run("cancel", early["paymentId"], "--payment", **key)
    merchant.pay(early)
    merchant.wait_for(early["paymentId"], "cancelled")


def test_a_merchants_keys_are_issued_rotated_and_revoked(stack, run):
    name = f"shop-{secrets.token_hex(4)}"

    def answers(*keys):
        codes = []
        for key in keys:
            with http_client(stack.ingest_url, key) as http:
                codes.append(http.get("/api/Payments").status_code)
        return codes

    first = run("merchants", "add", name).strip()
    assert "new-key" in run("merchants", "add", name.upper(), exits=2)
    second = json.loads(run("merchants", "new-key", name, "--json"))["key"]
    assert answers(first, second) == [200, 200]

    listing = run("merchants", "list", "--json")
    assert first not in listing
    older, _ = (key["keyId"] for key in json.loads(listing)["items"] if key["name"] == name)
    run("merchants", "revoke", name, "--key", older)
    eventually(lambda: answers(first, second), equals=[401, 200])


def test_an_operator_is_added_through_the_database(stack, run):
    name = f"ann-{secrets.token_hex(4)}"
    with http_client(stack.recovery_url, run("operators", "add", name).strip()) as http:
        assert http.get("/api/Cases").status_code == 200
        run("operators", "revoke", name)
        eventually(lambda: http.get("/api/Cases").status_code, equals=401)
    assert "no operator called" in run("operators", "new-key", new_id(), exits=2)
    assert "64 letters" in run("operators", "add", "ann smith", exits=2)
