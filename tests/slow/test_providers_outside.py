"""A provider is installed from outside the tree, and pays beside Increase with no edit to Payonce."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from payonce.local.simulators.client import Simulator
from tests.support.api import batch_body, new_merchant, payonce, payout
from tests.support.waiting import eventually
from tests.upgrade.releases import REPOSITORY


def python(*arguments, **options):
    finished = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Yields the copied source. Every process that is started meanwhile finds the installed package."""
    folder = tmp_path_factory.mktemp("outside")
    source = shutil.copytree(REPOSITORY / "examples/provider", folder / "source")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site", source)
    shutil.rmtree(source / "src")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
        yield source


@pytest.fixture(scope="module")
def examplepay(package):
    """The package's own simulator."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent / "site")
        from examplepay.simulator import Simulator
    with Simulator() as simulator:
        yield simulator


@pytest.fixture(scope="module")
def stack(open_stack, examplepay):
    own = examplepay.settings | {"BASE_URL": examplepay.url}

    def keep_the_key_from_ingest(name, environment):
        if name not in ("processor", "recovery"):
            environment.pop("PAYONCE_EXAMPLEPAY__API_KEY", None)

    variables = {f"PAYONCE_EXAMPLEPAY__{name}": value for name, value in own.items()}
    with open_stack(environment=variables, configure=keep_the_key_from_ingest) as stack:
        yield stack
        assert not stack.crashes, f"see {stack.folder.path}/logs"


@pytest.fixture
def merchant(stack):
    merchant = new_merchant(stack, USD="100000.00", JPY="50000")
    with merchant.http:
        yield merchant


def outside_payout(**fields):
    return payout(beneficiaryAccount="ex 1234 5678", **fields)


def problem_codes(merchant, payment):
    response = merchant.http.post("/api/PaymentBatches", json=batch_body([payment]))
    assert response.status_code == 422, response.text
    return [error["code"] for error in response.json()["errors"]]


def test_the_package_passes_the_conformance_tests(package):
    python("-m", "pytest", "--junitxml", "report.xml", cwd=package)
    [totals] = ElementTree.parse(package / "report.xml").getroot()
    assert int(totals.get("tests")) > 30
    assert [one.get("message") for one in totals.iter("skipped")] == ["The provider has no statement reader."]


def test_a_dollar_payout_goes_through_the_connector_that_it_names(stack, merchant, examplepay):
    assert problem_codes(merchant, outside_payout()) == ["connector_required"]

    outside, built_in = outside_payout(connector="examplepay"), payout(connector="increase", amount="7.25")
    merchant.pay(outside, built_in)
    paid = [merchant.wait_for(one["paymentId"], "succeeded") for one in (outside, built_in)]
    assert [payment["connector"] for payment in paid] == ["examplepay", "increase"]
    assert paid[0]["counterparty"]["account"] == "EX12345678"
    assert [examplepay.money_moved(one["paymentId"]) for one in paid] == [[125_50], []]
    with Simulator(stack.simulator_url) as increase:
        moved = [[line["amountMinor"] for line in increase.movements(one["paymentId"])] for one in paid]
    assert moved == [[], [7_25]]


def test_callbacks_come_by_put_and_get_the_providers_own_reply(stack, merchant, examplepay):
    merchant.pay(payment := outside_payout(connector="examplepay"))
    merchant.wait_for(payment["paymentId"], "succeeded")

    def settled_by_callback():
        history = merchant.get(f"/api/Payments/{payment['paymentId']}")["history"]
        return ("callback", "succeeded") in {(step["event"], step["outcome"]) for step in history}

    eventually(settled_by_callback)
    reply = eventually(lambda: examplepay.callback_replies)[-1]
    assert (reply.request.method, reply.status_code, reply.json()) == ("PUT", 200, {"received": True})
    assert merchant.http.put(reply.url, content=reply.request.content).status_code == 403
    assert merchant.http.post(reply.url, content=reply.request.content).status_code == 405


def test_a_batch_goes_out_in_few_calls_and_each_payment_once(merchant, examplepay):
    earlier = len(examplepay.submissions)
    dollars = [outside_payout(amount=str(amount)) for amount in range(1, 81)]
    yen = [outside_payout(currency="JPY", amount=str(amount)) for amount in range(100, 120)]
    examplepay.to_decline.add(dollars[7]["paymentId"])
    batch = merchant.pay(*dollars, *yen, connector="examplepay")
    eventually(
        lambda: {
            status: count
            for status, count in merchant.get(f"/api/PaymentBatches/{batch['batchId']}")["counts"].items()
            if count
        },
        equals={"succeeded": 99, "failed": 1},
    )

    for payments, minor_units in ((dollars, 100), (yen, 1)):
        for payment in payments:
            expected = [] if payment is dollars[7] else [int(payment["amount"]) * minor_units]
            assert examplepay.money_moved(payment["paymentId"]) == expected
    calls = examplepay.submissions[earlier:]
    assert len(calls) <= 20 and max(map(len, calls)) <= 50
    assert all(len({line["currency"] for line in call}) == 1 for call in calls)


def test_a_currency_with_no_decimals_is_right_in_the_api_and_the_books(stack, merchant, examplepay):
    assert problem_codes(merchant, outside_payout(currency="JPY", amount="1250.5")) == ["invalid_amount"]
    assert problem_codes(merchant, outside_payout(currency="JPY", amount="99")) == ["amount_out_of_range"]

    merchant.pay(payment := outside_payout(currency="JPY", amount="1250"))  # only one connector takes yen
    paid = merchant.wait_for(payment["paymentId"], "succeeded")
    assert (paid["amount"], paid["amountMinor"], paid["connector"]) == ("1250", 1250, "examplepay")
    assert examplepay.money_moved(payment["paymentId"]) == [1250]

    def balances():
        wallet = merchant.wallet("JPY")
        return wallet["availableMinor"], wallet["pendingMinor"]

    eventually(balances, equals=(48_750, 0))
    shown = payonce("wallets", "list", stack=stack, env={"COLUMNS": "200"})
    assert "48,750 " in shown.stdout, shown.stdout + shown.stderr


def test_reconciliation_agrees_with_the_providers_own_list(stack, merchant):
    payments = [outside_payout(), outside_payout(currency="JPY", amount="300")]
    merchant.pay(*payments, connector="examplepay")
    for payment in payments:
        merchant.wait_for(payment["paymentId"], "succeeded")
    finished = payonce("reconcile", "--json", stack=stack)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    [coverage] = [one for one in json.loads(finished.stdout)["providers"] if one["provider"] == "examplepay"]
    assert coverage["compared"] and coverage["lines"] >= 2
