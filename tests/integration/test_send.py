"""`payonce send` against a whole stack, judged by the simulator's own record."""

import csv
import json
import os
import pty
import random
import signal
import subprocess
import sys

import openpyxl
import pytest

from payonce.cli.send.batch import BatchClient
from payonce.cli.send.plan import Payout
from payonce.client.http import Client
from payonce.local.simulators.client import Simulator
from tests.support import eventually
from tests.support.api import payonce

HEADER = ["beneficiaryName", "beneficiaryAccount", "currency", "amount"]
FAILS, BECOMES_A_CASE = "254799990005", "254799990009"


def save(path, rows, header=HEADER):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def staff(count):
    return [[f"Worker {n}", f"0711{n:06}", "KES", 1000 + n] for n in range(count)]


@pytest.fixture
def send(stack, merchant):
    """Returns the exit code and the report. `typed` is what someone enters at a terminal."""

    def run(file, *flags, batch="June wages", typed=None):
        arguments = ["send", file, "--batch", batch, "--wallet", merchant.wallet_id, "--json", *flags]
        keyboard, terminal = pty.openpty()
        os.write(keyboard, (typed or "").encode())
        stdin = subprocess.DEVNULL if typed is None else terminal
        done = payonce(*arguments, stack=stack, env={"PAYONCE_MERCHANT_KEY": merchant.key}, stdin=stdin)
        os.close(keyboard)
        os.close(terminal)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


@pytest.fixture
def paid(stack, merchant):
    """The amounts that really left for this merchant's payments, in shillings."""

    def amounts():
        with Client(stack.ingest_url, merchant.key) as ingest, Simulator(stack.simulator_url) as simulator:
            own = {payment["paymentId"] for payment in ingest.items("/api/Payments")}
            return sorted(m["amountMinor"] // 100 for m in simulator.movements() if m["paymentId"] in own)

    return amounts


def test_a_payroll_that_is_interrupted_resent_and_corrected_pays_everyone_once(
    stack, merchant, send, paid, tmp_path
):
    rows = staff(300)
    for row in rows[::25]:
        row[1] = FAILS
    file = save(tmp_path / "wages.csv", rows)
    command = [sys.executable, "-m", "payonce.cli", "send", file, "--batch", "June wages", "--yes"]
    environment = os.environ | {"PAYONCE_DIR": str(stack.folder.path), "PAYONCE_MERCHANT_KEY": merchant.key}
    with subprocess.Popen(
        [*command, "--wallet", merchant.wallet_id],
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        assert first.stderr.readline().startswith("Sent 100 of 300")
        first.send_signal(signal.SIGINT)
        assert "Run the same command again" in first.stderr.read()
    assert first.returncode == 130

    random.Random(1).shuffle(rows)
    book = openpyxl.Workbook()
    for row in [["June wages"], [], ["Name", "Phone", "CURRENCY", "Amount "]]:
        book.active.append(row)
    for name, phone, currency, amount in rows:
        book.active.append([name, int(phone), currency, amount])
    book.save(tmp_path / "wages.xlsx")
    code, report = send(tmp_path / "wages.xlsx", "--yes", batch="JUNE  Wages")
    assert (code, report["counts"]) == (1, {"succeeded": 288, "failed": 12})

    with (tmp_path / "wages.failed.csv").open(encoding="utf-8-sig", newline="") as failed:
        header, *lines = csv.reader(failed)
    assert {line[header.index("reason")] for line in lines} == {"invalid_account"}
    for n, line in enumerate(lines):
        line[header.index("beneficiaryAccount")] = f"0722{n:06}"
    fixed = save(tmp_path / "wages.failed.csv", lines, header)
    code, report = send(fixed, "--yes", "--retry-failed")
    assert (code, report["corrected"], report["counts"]) == (0, 12, {"succeeded": 12})

    for again in fixed, file:
        code, report = send(again, "--yes", "--retry-failed")
        assert (code, report["sent"], report["alreadySent"]) == (0, 0, report["rows"])
    assert paid() == list(range(1000, 1300))


def test_paying_again_takes_a_typed_yes_of_its_own(send, paid, tmp_path):
    rows = staff(2)
    file = save(tmp_path / "wages.csv", rows)
    assert send(file)[0] == 2
    assert send(file, typed="y\n")[0] == 0

    code, report = send(file, "--yes", batch="June wages, second try")
    assert code == 2
    assert "looks like batch 'June wages'" in report["doubts"][0]

    rows[0][3] = 5000
    save(file, rows)
    assert send(file, "--yes", typed="y\n")[0] == 2
    assert paid() == [1000, 1001]
    assert send(file, "--yes", typed="pay again\n")[0] == 0
    assert paid() == [1000, 1001, 5000]


def test_a_file_that_may_be_on_its_way_is_guarded_before_any_of_it_can_be_seen(stack, merchant):
    def rows(**fields):
        return [Payout(row=2, currency="KES", account="254711000001", amount_minor=1000, **fields)]

    with Client(stack.ingest_url, merchant.key) as ingest:
        june, july = (BatchClient(ingest, name, merchant.wallet_id, None) for name in ("June", "July"))
        june.announce(rows(), june.make_plan(rows(), False))

        assert not june.make_plan(rows(), False).doubts
        assert june.make_plan(rows(reference="A1"), False).doubts
        assert july.make_plan(rows(), False).doubts
        assert not july.make_plan(rows(reference="A1"), False).doubts


def test_one_bad_row_stops_the_file_and_all_are_listed(merchant, send, tmp_path):
    rows = [["A", "0711000001", "KES", "500"], ["B", "12", "KES", "500"], ["C", "0711000003", "KES", "1,500"]]
    code, report = send(save(tmp_path / "wages.csv", rows), "--yes")

    assert (code, report["sent"]) == (2, 0)
    assert [(fault["row"], fault["column"]) for fault in report["errors"]] == [
        (3, "beneficiaryAccount"),
        (4, "amount"),
    ]
    assert merchant.get("/api/Payments")["items"] == []


def test_scheduled_and_escalated_rows_end_the_watch_and_are_never_retried(send, tmp_path):
    forever = "--wait", "9999"
    later = save(tmp_path / "later.csv", staff(1))
    code, report = send(later, "--yes", "--date", "2999-01-01", *forever, batch="Later")
    assert (code, report["counts"]) == (0, {"scheduled": 1})

    file = save(tmp_path / "wages.csv", [["A", BECOMES_A_CASE, "KES", 500]])
    assert send(file, "--yes", *forever)[1]["counts"] == {"escalated": 1}
    code, report = send(file, "--yes", "--retry-failed")
    assert (code, report["sent"], report["alreadySent"]) == (1, 0, 1)


def test_the_rows_of_a_cancelled_batch_can_be_paid_under_a_new_name(merchant, send, paid, tmp_path):
    _, report = send(file := save(tmp_path / "wages.csv", staff(2)), "--yes", "--date", "2999-01-01")
    batch = f"/api/PaymentBatches/{report['batchId']}"
    merchant.http.post(f"{batch}/cancel").raise_for_status()
    eventually(lambda: merchant.get(batch)["counts"], equals={"cancelled": 2})

    code, report = send(file, "--yes")
    assert (code, report["sent"], report["cancelledFile"]) == (1, 0, str(tmp_path / "wages.cancelled.csv"))
    assert send(report["cancelledFile"], "--yes", batch="June wages, after all")[0] == 0
    assert paid() == [1000, 1001]
