"""`payonce wallets` and `payonce send` on a stack that has two connectors for one currency."""

import json

import pytest

from payonce.local.simulators.client import Simulator
from tests.support.api import ledger_client, new_id, new_merchant, payonce, payout
from tests.support.second_app import second_app
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def wages(tmp_path_factory):
    with second_app(tmp_path_factory.mktemp("wages"), "wages", KINDS='["payout"]', MAX_SHILLINGS=2000) as app:
        yield app


@pytest.fixture(scope="module")
def stack(open_stack, wages):
    with open_stack(environment=wages.environment) as stack:
        yield stack
        assert not stack.crashes


def test_a_wallet_is_closed_only_when_it_is_empty_and_idle_and_can_be_reopened(stack):
    merchant = new_merchant(stack, USD=10)
    names = (merchant.id, merchant.wallet_id, "usd")

    def wallets(command, *arguments):
        return payonce("wallets", command, *names, *arguments, stack=stack)

    assert "has USD 10.00 available" in wallets("close").stderr
    wallets("adjust", "debit", "10", "--description", "Paid back")
    later = payout()
    merchant.pay(later, settlementDate="2999-01-01")
    merchant.wait_for(later["paymentId"], "scheduled")
    assert "has 1 unresolved payment" in wallets("close").stderr
    merchant.http.post(f"/api/Payments/{later['paymentId']}/cancel").raise_for_status()
    merchant.wait_for(later["paymentId"], "cancelled")

    for _ in range(2):
        assert json.loads(wallets("close", "--json").stdout)["status"] == "closed"
    assert "is closed" in wallets("deposit", "5").stderr
    merchant.pay(refused := payout())
    assert merchant.wait_for(refused["paymentId"], "failed")["reason"] == "wallet_closed"
    assert len(merchant.get(f"/api/Wallets/{merchant.wallet_id}/entries", currency="USD")["items"]) == 2
    listed = payonce("wallets", "list", "--merchant", merchant.id, stack=stack).stdout
    assert {"main", "closed"} <= set(listed.split())

    assert json.loads(wallets("open", "--json").stdout)["status"] == "open"
    assert wallets("close").returncode == 0
    with ledger_client(stack) as ledger:
        fee = {"merchantId": merchant.id, "walletId": merchant.wallet_id, "currency": "USD", "amount": 1}
        ledger.post("/api/Fees", json={"fees": [fee | {"provider": "increase", "receipt": new_id()}]})
    assert (merchant.wallet()["status"], merchant.wallet()["owedMinor"]) == ("open", 100)
    assert "has USD 1.00 owed" in wallets("close").stderr


def test_a_mistyped_pool_opens_no_wallet(stack):
    merchant = new_merchant(stack, USD=0)
    command = ("wallets", "open", merchant.id, "till", "KES", "--pool", "mian")

    assert "The pools are: main." in payonce(*command, stack=stack).stderr
    assert len(merchant.get("/api/Wallets")["items"]) == 1
    assert payonce(*command, "--new-pool", stack=stack).returncode == 0
    assert merchant.wallet("KES", "till")["pool"] == "mian"


def test_a_payroll_goes_through_the_named_connector_and_another_one_pays_nobody_again(stack, wages, tmp_path):
    merchant, file = new_merchant(stack), tmp_path / "wages.csv"
    address = {"PAYONCE_INGEST_URL": stack.ingest_url, "PAYONCE_MERCHANT_KEY": merchant.key}

    def send(amounts, *flags):
        file.write_text(
            "\n".join(["name,phone,currency,amount", *(f"W{n},0711{n:06},KES,{n}" for n in amounts)])
        )
        options = ("--batch", "June", "--wallet", merchant.wallet_id, "--yes", "--json", *flags)
        done = payonce("send", file, *options, env=address)
        return json.loads(done.stdout), done.stderr

    def paid(simulator):
        return sorted(one["amountMinor"] // 100 for one in simulator.movements())

    report, errors = send([1000])
    assert report["sent"] == 0
    assert "--connector mpesa or --connector wages" in errors
    report, errors = send([1000, 3000], "--connector", "wages")
    assert report["sent"] == 0
    assert "Row 3, amount: A payout must be from KES 10.00 to KES 2,000.00" in errors

    report, _ = send([1000, 1001], "--connector", "wages")
    assert (report["connectors"], report["counts"]) == ({"KES": "wages"}, {"succeeded": 2})
    report, _ = send([1000, 1001, 3000], "--connector", "mpesa")
    assert (report["alreadySent"], report["sent"], report["counts"]) == (2, 1, {"succeeded": 3})

    with Simulator(stack.simulator_url) as first:
        eventually(lambda: (paid(wages.simulator), paid(first)), equals=([1000, 1001], [3000]))
