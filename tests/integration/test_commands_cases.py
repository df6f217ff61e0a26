"""`payonce cases`, `payonce providers` and the example that watches cases."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema_rs

from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from tests.support import eventually
from tests.support.api import new_id, payonce, recovery_client
from tests.support.orders import collection
from tests.support.topics import read_topic

ROOT = Path(__file__).parents[2]


def open_cases(stack, merchant, *shillings):
    for amount in shillings:
        order = collection(amount=amount, counterparty={"account": FORCING_ACCOUNTS["both_lost"].phone})
        assert merchant.http.post("/api/Payments", json=order).status_code == 202
    with recovery_client(stack) as case_service:

        def opened():
            cases = case_service.get("/api/Cases", params={"merchantId": merchant.id}).json()["items"]
            assert len(cases) == len(shillings)
            return sorted(cases, key=lambda case: case["amountMinor"])

        return eventually(opened)


def test_two_operators_clear_cases_by_filter(stack, merchant):
    def cases(*arguments, **options):
        return payonce("cases", *arguments, "--merchant", merchant.id, stack=stack, **options)

    opened = open_cases(stack, merchant, 100, 250)
    before = merchant.wallet("KES")["postedMinor"]
    decide = ("decide", "--outcome", "succeeded", "--evidence", "On the statement")

    declined = cases(*decide, input="")
    assert declined.returncode == 2
    assert "2 cases, KES 350.00" in declined.stderr
    assert "Done for 2 of 2" in cases(*decide, input="y\n").stdout
    assert cases("list").stdout.count("succeeded, by operator-1, awaiting approval") == 2

    own = cases("approve", "--yes")
    assert own.returncode == 1
    assert "--as operator-2" in own.stdout
    approved = cases("approve", "--yes", "--json", "--as", "operator-2")
    assert "On the statement" in approved.stderr
    assert json.loads(approved.stdout) == {"done": 2, "refused": []}
    for case in opened:
        merchant.wait_for(case["paymentId"], "succeeded")
    eventually(lambda: merchant.wallet("KES")["postedMinor"], equals=before + 35_000)

    for topic in ("payment-requested", "payment-status", "escalated", "ledger-result"):
        schema = json.loads((ROOT / f"schemas/json/{topic}.json").read_text())
        records = read_topic(stack.settings, topic, merchantId=merchant.id)
        assert records
        for record in records:
            jsonschema_rs.validate(schema, record)


def test_one_case_is_worked_by_id_and_an_action_holds_only_for_what_was_previewed(stack, merchant):
    def cases(action, *arguments):
        return payonce("cases", action, case["paymentId"], *arguments, stack=stack)

    [case] = open_cases(stack, merchant, 100)
    command = [sys.executable, "-m", "payonce.cli", "cases", "recheck", "--dir", stack.folder.path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, case["caseId"]], text=True, **pipes) as slow:
        assert "1 case, KES 100.00" in slow.stderr.readline()
        assert cases("assign", "--assignee", "operator-2", "--yes").returncode == 0
        assert "has changed since you saw it" in slow.communicate("y\n")[0]

    decision = ("--outcome", "succeeded", "--evidence", "Seen", "--receipt", "RKT0000001", "--yes")
    assert cases("decide", *decision).returncode == 0
    assert "receipt RKT0000001" in cases("show").stdout
    assert cases("reject", "--why", "Another customer's", "--yes").returncode == 0
    shown = cases("show").stdout
    for part in ("operator-2", "connection_lost", "succeeded: Seen", "Another customer's"):
        assert part in shown
    assert FORCING_ACCOUNTS["both_lost"].phone not in shown


def test_a_mistake_says_what_to_do(stack):
    for arguments, advice in [
        (("cases", "recheck", "--yes"), "--all"),
        (("cases", "show", new_id()), "payonce cases list"),
        (("providers", "pause", "m-pesa"), "mpesa"),
    ]:
        run = payonce(*arguments, stack=stack)
        assert (run.returncode, advice in run.stderr) == (2, True), run.stderr


def test_a_provider_is_paused_and_resumed(stack):
    try:
        assert "Paused by operator-1" in payonce("providers", "pause", "increase", stack=stack).stdout
        listed = json.loads(payonce("providers", "list", "--json", stack=stack).stdout)["items"]
        assert [one["provider"] for one in listed if one["condition"] == "held"] == ["increase"]
    finally:
        resumed = payonce("providers", "resume", "increase", "--json", stack=stack)
    assert json.loads(resumed.stdout)["condition"] != "held"


def test_the_example_prints_a_case_as_it_opens(stack, merchant, tmp_path):
    kafka, printed = stack.settings.kafka, tmp_path / "printed"
    command = [sys.executable, ROOT / "examples/watch_cases.py", kafka.bootstrap_servers, kafka.prefix]
    with printed.open("w") as output, subprocess.Popen(command, stdout=output) as watcher:
        try:
            [case] = open_cases(stack, merchant, 100)
            line = f"case.opened {case['paymentId']} nothing_to_ask_by escalated"
            eventually(lambda: line in printed.read_text())
        finally:
            watcher.terminate()
