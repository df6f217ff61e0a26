"""Reconciliation with several connectors of each provider.

`mpesa` collects and `change` pays, both through one shortcode. `wages` pays through another M-Pesa app.
`increase` and `treasury` have one API key, so each lists the other's transfers.
"""

import asyncio
import json
import re
from datetime import timedelta

import httpx
import psycopg
import pytest

from payonce.local.environment import applied
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.providers.registry import all_connectors
from payonce.reconciliation import Applying, read_statements, reconcile
from payonce.schemas.base import utc_now
from tests.support.api import demo_merchant, ledger_client, payonce, payout, recovery_client
from tests.support.orders import collect, collection, with_receipt
from tests.support.second_app import second_app
from tests.support.topics import read_topic
from tests.support.waiting import eventually

SHARED_SHORTCODE, WAGES_SHORTCODE = "174379", "600777"
SECRET = re.compile(r"__(API_KEY|CONSUMER_\w+|PASSKEY|SECURITY_CREDENTIAL|\w+_SECRET)$")


def add_connectors(environment):
    """Gives `change` the settings of `mpesa`, and `treasury` those of `increase`."""
    for name, provider in (("CHANGE", "MPESA"), ("TREASURY", "INCREASE")):
        environment[f"PAYONCE_{name}__PROVIDER"] = provider.lower()
        for variable, value in list(environment.items()):
            if variable.startswith(f"PAYONCE_{provider}__"):
                environment[variable.replace(provider, name)] = value
    environment["PAYONCE_CHANGE__KINDS"] = '["payout"]'
    environment["PAYONCE_CONNECTORS"] = '["wages", "change", "treasury"]'
    return environment


def configure(process, environment):
    add_connectors(environment)
    if process == "console":
        for variable in list(filter(SECRET.search, environment)):
            del environment[variable]


@pytest.fixture(scope="module")
def wages(tmp_path_factory):
    own = {"KINDS": '["payout"]', "SHORTCODE": WAGES_SHORTCODE, "PAYOUT_SHORTCODE": WAGES_SHORTCODE}
    with second_app(tmp_path_factory.mktemp("wages"), "wages", **own) as wages:
        yield wages


@pytest.fixture(scope="module")
def stack(open_stack, wages):
    mpesa = {
        "PAYONCE_MPESA__KINDS": '["collection", "refund"]',
        "PAYONCE_MPESA__PAYOUT_SHORTCODE": SHARED_SHORTCODE,
    }
    processes = ["ingest", "processor", "recovery", "ledger", "console"]
    with open_stack(processes=processes, environment=wages.environment | mpesa, configure=configure) as stack:
        add_connectors(stack.environment)
        stack.folder.write("environment.json", stack.command_environment())
        yield stack
        assert not stack.crashes


@pytest.fixture(scope="module")
def merchant(stack):
    merchant = demo_merchant(stack)
    with merchant.http:
        yield merchant


@pytest.fixture(scope="module")
def simulator(stack):
    with Simulator(stack.simulator_url) as simulator:
        yield simulator


def run(stack, *files, connector=None, changes=(), **options):
    """`changes` replaces settings for this run alone. An empty value removes all with that prefix."""
    changes = dict(changes)
    removed = tuple(name for name, value in changes.items() if not value)
    environment = {
        name: value for name, value in (stack.environment | changes).items() if not name.startswith(removed)
    }
    with applied(environment):
        given = [one for file in files for one in read_statements(file, "s.csv", all_connectors(), connector)]
        return asyncio.run(reconcile(stack.settings, statements=given, **options))


def coverage(report):
    return {one.provider: one for one in report.providers}


def about(report, *subjects):
    return [one.kind for one in report.differences if {one.payment_id, one.reference} & set(subjects)]


def wage(connector, amount, account="254700000123"):
    return payout(connector=connector, currency="KES", amount=amount, beneficiaryAccount=account)


def paid(merchant, payment):
    merchant.pay(payment)
    merchant.wait_for(payment["paymentId"], "succeeded")
    return with_receipt(merchant, payment["paymentId"]) if payment["currency"] == "KES" else payment


def case_of(stack, payment_id):
    with recovery_client(stack) as recovery:
        return eventually(
            lambda: recovery.get("/api/Cases", params={"paymentId": payment_id}).json()["items"]
        )[0]


def around_now():
    return {"start": utc_now() - timedelta(hours=2), "end": utc_now() + timedelta(hours=2)}


def test_each_statement_is_compared_with_the_connectors_that_use_its_shortcode(
    stack, merchant, simulator, wages, tmp_path
):
    collect(merchant)
    paid(merchant, wage("change", "1100"))
    salary = paid(merchant, wage("wages", "1100"))

    shared = run(stack, simulator.statement())
    assert shared.differences == []
    assert shared.left_out == ["wages"]
    assert "for payouts." in coverage(shared)["change"].note
    assert "for collections and refunds." in coverage(shared)["mpesa"].note
    both = run(stack, simulator.statement(), wages.simulator.statement())
    assert (both.differences, both.left_out, coverage(both)["wages"].lines) == ([], [], 1)

    (tmp_path / "s.csv").write_bytes(wages.simulator.statement("newer"))
    command = ("reconcile", "--statement", tmp_path / "s.csv")
    refused = payonce(*command, stack=stack)
    assert refused.returncode == 2
    assert "could be a statement of change or mpesa or wages" in " ".join(refused.stderr.split())
    chosen = payonce(*command, "--connector", "wages", stack=stack)
    assert chosen.returncode == 0, chosen.stdout + chosen.stderr
    assert "wages: compared, 1 lines" in chosen.stdout
    assert "No differences. Not compared: change, mpesa." in chosen.stdout

    mistaken = run(stack, wages.simulator.statement("newer"), connector="change")
    assert coverage(mistaken)["change"].lines == 0
    assert "payments of wages, which were left out: 1." in coverage(mistaken)["change"].note
    assert "mpesa" in mistaken.left_out

    empty = wages.simulator.statement(payment_ids=[payout()["paymentId"]], **around_now())
    assert [(one.kind, one.payment_id) for one in run(stack, empty).differences] == [
        ("booked_not_moved", salary["paymentId"])
    ]


def test_evidence_names_the_payments_connector_and_a_charge_is_booked_once(
    stack, merchant, simulator, wages, tmp_path
):
    body = collection(amount=1201, counterparty={"account": FORCING_ACCOUNTS["both_lost"].phone})
    silent = merchant.http.post("/api/Payments", json=body).json()["paymentId"]
    salary = paid(merchant, wage("wages", "2900"))
    case_of(stack, silent)
    (tmp_path / "shared.csv").write_bytes(simulator.statement(payment_ids=[silent]))
    (tmp_path / "wages.csv").write_bytes(wages.simulator.statement(payment_ids=[salary["paymentId"]]))
    # This is how the release booked a charge, when there was only the connector `mpesa`.
    [movement] = wages.simulator.movements(salary["paymentId"])
    fee = {"merchantId": merchant.id, "walletId": merchant.wallet_id, "currency": "KES", "provider": "mpesa"}
    fee |= {"receipt": salary["receipt"], "amount": str(movement["feeMinor"] / 100)}
    fee |= {"paymentId": salary["paymentId"], "description": "M-Pesa charge"}
    with ledger_client(stack) as ledger:
        assert ledger.post("/api/Fees", json={"fees": [fee]}).json()["items"][0]["outcome"] == "booked"

    def apply(*options):
        done = payonce("reconcile", "--apply", "--json", *options, stack=stack, cwd=tmp_path)
        return json.loads(done.stdout or pytest.fail(done.stderr))["applied"]

    first = apply("--statement", "shared.csv", "--connector", "change")
    assert first == {"evidence": 1, "proposals": 0, "feesBooked": 1, "feesAlreadyBooked": 0}
    merchant.wait_for(silent, "succeeded")
    [evidence] = read_topic(stack.settings, "provider-result", source="statement")
    assert (evidence["paymentId"], evidence["provider"]) == (silent, "mpesa")
    again = apply("--statement", "shared.csv", "--statement", "wages.csv")
    assert again == {"evidence": 0, "proposals": 0, "feesBooked": 0, "feesAlreadyBooked": 2}


def test_a_new_shortcodes_statement_says_nothing_of_the_old_ones_payments(stack, merchant, simulator, wages):
    salary = paid(merchant, wage("wages", "1301"))
    lost = wage("wages", "1302", "254700000555")
    for fault in ("cut_before_acting", "query_not_found"):
        wages.simulator.fault(fault, payment_id=lost["paymentId"])
    merchant.pay(lost)
    case_of(stack, lost["paymentId"])
    empty = wages.simulator.statement(payment_ids=[lost["paymentId"]], **around_now())
    applying = Applying("operator-1")

    moved = {"PAYONCE_WAGES__SHORTCODE": "600888", "PAYONCE_WAGES__PAYOUT_SHORTCODE": "600888"}
    report = run(stack, empty.replace(WAGES_SHORTCODE.encode(), b"600888"), changes=moved, apply=applying)
    assert (report.differences, report.applied.proposals) == ([], 0)
    assert "earlier URL or account" in coverage(report)["wages"].note
    assert run(stack, simulator.statement(**around_now()), apply=applying).applied.proposals == 0

    report = run(stack, empty, apply=applying)
    assert about(report, salary["paymentId"]) == ["booked_not_moved"]
    assert case_of(stack, lost["paymentId"])["proposal"]["outcome"] == "failed"


def test_connectors_with_one_list_account_for_each_others_transfers(stack, merchant, simulator):
    first, second = (paid(merchant, payout(connector=name))["paymentId"] for name in ("increase", "treasury"))
    assert run(stack).differences == []

    removed = {"PAYONCE_TREASURY__": "", "PAYONCE_CHANGE__": "", "PAYONCE_CONNECTORS": '["wages"]'}
    report = run(stack, simulator.statement(), changes=removed)
    assert report.differences == []
    assert (
        coverage(report)["treasury"].note == coverage(report)["change"].note == "It is not configured here."
    )

    simulator.plant(provider="increase", amount_minor=77_00)
    simulator.plant(copy_of=second)
    report = run(stack)
    assert report.counts == {"duplicate_at_provider": 1, "unknown_at_provider": 1}
    assert (about(report, first), about(report, second)) == ([], ["duplicate_at_provider"])


def test_the_console_compares_an_upload_without_credentials_and_says_what_it_left_out(stack, wages):
    def last_run():
        with psycopg.connect(stack.database_url) as connection:
            return connection.execute("table recovery.last_reconciliation").fetchone()

    def post(path, files=None, **fields):
        csrf = re.search(r'name="csrf" value="([^"]+)"', browser.get(path).text)[1]
        return browser.post(path, data={"csrf": csrf, **fields}, files=files)

    run(stack)
    before, file = last_run(), {"statement": ("s.csv", wages.simulator.statement("newer"))}
    with httpx.Client(
        base_url=stack.console_url, follow_redirects=True, trust_env=False, timeout=60
    ) as browser:
        post("/sign-in", key=stack.operator_keys[0])
        refused = post("/reconcile", file, connector="")
        assert refused.status_code == 422
        assert "change or mpesa or wages" in refused.text and '<option value="wages">' in refused.text
        address = post("/reconcile", file, connector="wages").url.path
        eventually(lambda: "Running" not in browser.get(address).text)
        page = browser.get(address).text

    assert "These connectors were not compared: change, increase, mpesa, treasury." in page
    assert "no credentials to ask for its list" in page and "Everything agrees" not in page
    assert last_run() == before
