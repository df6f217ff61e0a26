"""Reconciliation on a stack of its own. Tests that leave differences behind look only at their own."""

import asyncio
import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Event

import httpx
import psycopg
import pytest

from payonce.local.environment import applied
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.providers.registry import all_connectors
from payonce.reconciliation import Applying, provider_lists, read_statements, reconcile
from payonce.runtime.database import to_json
from payonce.schemas.base import utc_now
from tests.support.adapters import requested
from tests.support.api import demo_merchant, new_id, payonce, payout, recovery_client
from tests.support.orders import collect, collection
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def stack(open_stack):
    # With one operator enough, to show that reconciliation's own proposals still wait for one.
    environment = {"PAYONCE_REQUIRE_SECOND_OPERATOR": "false"}
    with open_stack(
        processes=["ingest", "processor", "recovery", "ledger", "console"], environment=environment
    ) as stack:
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


@pytest.fixture
def superuser(stack, stores):
    with psycopg.connect(stores.as_superuser(stack.database_url), autocommit=True) as connection:
        connection.execute("set session_replication_role = replica")
        yield connection


def run(stack, *statements, **options):
    with applied(stack.environment):
        files = [
            one for file in statements for one in read_statements(file, "statement.csv", all_connectors())
        ]
        return asyncio.run(reconcile(stack.settings, statements=files, **options))


def kinds(report, subject):
    return {one.kind for one in report.differences if subject in (one.payment_id, one.reference)}


def wage(**fields):
    return payout(currency="KES", amount="1200", beneficiaryAccount="254700000123") | fields


def paid(merchant, *payments):
    merchant.pay(*payments)
    ids = [merchant.wait_for(payment["paymentId"], "succeeded")["paymentId"] for payment in payments]
    eventually(lambda: merchant.wallet()["pendingMinor"], equals=0)
    return ids


def case_of(stack, payment_id):
    with recovery_client(stack) as recovery:
        return eventually(
            lambda: recovery.get("/api/Cases", params={"paymentId": payment_id}).json()["items"]
        )[0]


@contextmanager
def tampered(superuser, table, payment_id, statement):
    """Changes one payment's rows behind the triggers, and puts them back afterwards."""
    whose = f"where payment_id = '{payment_id}'"
    kept = "kept_" + payment_id[:8]
    superuser.execute(f"create temp table {kept} as select * from {table} {whose}")
    assert superuser.execute(statement.format(table=table, whose=whose)).rowcount == 1
    try:
        yield
    finally:
        superuser.execute(f"delete from {table} {whose}; insert into {table} table {kept}")


def test_a_healthy_stack_is_clean_under_load(stack, merchant, simulator):
    stop, sent = Event(), []

    def load():
        while not stop.is_set():
            batch = [*(payout() for _ in range(8)), wage(), wage(), payout(amount="9000000")]
            sent.extend(merchant.pay(*batch)["payments"])
            assert merchant.http.post("/api/Payments", json=collection()).status_code == 202
            stop.wait(0.1)

    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(load)
        try:
            eventually(lambda: len(simulator.movements()) > 20)
            reports = [run(stack, simulator.statement(layout)) for layout in ("classic", "newer")]
        finally:
            stop.set()
        loading.result()

    assert [report.differences for report in reports] == [[], []]
    assert any(report.in_flight for report in reports)
    assert all(one.compared and one.lines for one in reports[-1].providers)
    merchant.wait_for(sent[-1]["paymentId"], "failed")
    eventually(lambda: merchant.wallet()["pendingMinor"], equals=0)


def test_the_command_says_what_it_left_out_and_exits_0(stack, merchant):
    paid(merchant, payout())

    done = payonce("reconcile", stack=stack)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "increase: compared" in done.stdout
    assert "mpesa: NOT compared. No statement was given." in done.stdout
    assert "Replaying payment-status" in done.stderr


def test_edits_behind_the_triggers_are_found_in_their_range(stack, merchant, superuser):
    paid(merchant, payout())
    before = utc_now()
    ids = paid(merchant, *(payout() for _ in range(4)))
    # The edit comes straight after the gap, where the books hold no hash to check it against.
    payments = (
        "select payment_id::text from ledger.journals where payment_id = any(%s::uuid[]) and kind = 'paid'"
    )
    lost, edited, redirected, gone = (
        id for (id,) in superuser.execute(f"{payments} order by sequence", [ids])
    )
    shift = "entries.available = (entries).available - 1, entries.held = 1"

    with (
        tampered(superuser, "ledger.journals", lost, "delete from {table} {whose} and kind = 'paid'"),
        tampered(
            superuser, "ledger.journals", edited, f"update {{table}} set {shift} {{whose}} and kind = 'paid'"
        ),
        tampered(superuser, "processor.payments", redirected, "update {table} set account = 'other' {whose}"),
        tampered(superuser, "processor.payments", gone, "delete from {table} {whose}"),
    ):
        whole, recent, earlier = run(stack), run(stack, since=before), run(stack, until=before)

    for report in (whole, recent):
        assert kinds(report, lost) >= {"journal_missing", "wrong_booking"}
        assert "journal_edited" in kinds(report, edited)
        assert "payment_differs" in kinds(report, redirected)
        assert kinds(report, gone) >= {"payment_missing", "request_lost", "unknown_at_provider"}
    assert {one.payment_id for one in recent.differences} <= {lost, edited, redirected, gone, None}
    assert recent.payments < whole.payments
    # A wallet's balance belongs to no range.
    assert earlier.counts == {"wrong_balance": 1}


def test_a_request_in_the_millisecond_that_starts_a_range_is_in_it(stack, merchant, superuser):
    second = utc_now().replace(microsecond=0)
    request = requested(merchant_id=merchant.id, wallet_id=merchant.wallet_id)
    value, stamp = to_json(request).encode(), int(second.timestamp()) * 1000
    produce(stack.settings, "payment-requested", value, key=request.payment_id, timestamp=stamp)
    merchant.wait_for(request.payment_id, "succeeded")
    edge = second + timedelta(microseconds=900)

    with tampered(superuser, "processor.payments", request.payment_id, "delete from {table} {whose}"):
        later, earlier = run(stack, since=edge), run(stack, until=edge)

    assert "request_lost" in kinds(later, request.payment_id)
    assert "request_lost" not in kinds(earlier, request.payment_id)


def test_a_journal_that_the_ledger_never_wrote_is_found(stack, merchant, superuser):
    """Only how far the ledger has read tells this from a journal that is on its way."""
    wallet_id, payment = merchant.new_wallet(USD="500"), payout()
    with Simulator(stack.simulator_url) as simulator:
        simulator.fault("stay_pending", payment_id=payment["paymentId"])
        merchant.pay(payment, wallet_id=wallet_id)
        merchant.wait_for(payment["paymentId"], "pending", "escalated")
        stack.stop("ledger")
        simulator.release(payment["paymentId"])
    merchant.wait_for(payment["paymentId"], "succeeded")
    superuser.execute(
        "insert into ledger.offsets select * from processor.offsets where topic = 'payment-status'"
        " on conflict (topic, partition) do update set next_offset = excluded.next_offset"
    )
    stack.start("ledger")

    assert eventually(lambda: kinds(run(stack), payment["paymentId"])) == {"wrong_booking"}


def test_what_the_providers_did_differently_is_found(stack, merchant, simulator, tmp_path):
    dollars, shillings = paid(merchant, payout(), wage(amount="1300", beneficiaryAccount="254700000777"))
    twice, short, absent = (collect(merchant, amount=amount) for amount in (451, 452, 453))
    for payment_id in (dollars, shillings, twice["paymentId"]):
        simulator.plant(copy_of=payment_id)
    simulator.plant(provider="increase", amount_minor=77_00)
    walk_in = simulator.plant(provider="mpesa", amount_minor=88_00)
    rows = simulator.statement("newer", end=utc_now() + timedelta(minutes=1)).decode().splitlines()
    rows = [row for row in rows if absent["receipt"] not in row]
    rows.append("SAA0000001,01/01/2020 00:00:00,Utility Account to Working Account,Completed,0.00,5.00,0.00")
    (tmp_path / "s.csv").write_text("\n".join(rows).replace(",452.00,", ",425.00,"))

    done = payonce(
        "reconcile", "--statement", "s.csv", "--json", "--csv", "out.csv", stack=stack, cwd=tmp_path
    )

    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert {(one["kind"], one["paymentId"], one["amountMinor"]) for one in report["differences"]} >= {
        ("duplicate_at_provider", dollars, 125_50),
        ("duplicate_at_provider", shillings, 1300_00),
        ("duplicate_at_provider", twice["paymentId"], 451_00),
        ("wrong_amount", short["paymentId"], 425_00),
        ("booked_not_moved", absent["paymentId"], 453_00),
        ("unknown_at_provider", None, 77_00),
        ("unknown_at_provider", None, 88_00),
    }
    assert report["differenceCount"] - report["counts"].get("wrong_booking", 0) == 7
    written = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))
    assert {row["reference"]: row["amount"] for row in written}[walk_in["receipt"]] == "88.00"
    gauge = f"payonce_reconciliation_differences {report['differenceCount']}.0"
    eventually(lambda: gauge in httpx.get(f"{stack.console_url}/metrics", trust_env=False).text)


def test_applying_a_statement_acts_once(stack, merchant, simulator, tmp_path):
    def ask(account, amount, *faults):
        if faults:
            simulator.fault(*faults, account=account)
        body = collection(amount=amount, counterparty={"account": account})
        return merchant.http.post("/api/Payments", json=body).json()["paymentId"]

    silent = ask(FORCING_ACCOUNTS["both_lost"].phone, 1001)
    no_receipt = ask(FORCING_ACCOUNTS["callback_lost"].phone, 1002)
    unpaid = ask("254700000555", 1003, "cut_before_acting")
    alike = wage(amount="1004", beneficiaryAccount=FORCING_ACCOUNTS["both_lost"].phone)
    simulator.fault("query_not_found", payment_id=alike["paymentId"])
    merchant.pay(alike)
    assert not merchant.wait_for(no_receipt, "succeeded").get("receipt")
    for payment_id in (silent, unpaid, alike["paymentId"]):
        case_of(stack, payment_id)
    ours = {"payment_ids": [silent, no_receipt, alike["paymentId"]], "start": utc_now() - timedelta(hours=2)}

    too_soon = run(stack, simulator.statement(**ours))
    assert kinds(too_soon, silent) == kinds(too_soon, alike["paymentId"]) == {"moved_not_booked"}
    assert merchant.get(f"/api/Payments/{silent}")["status"] == "escalated"

    file = tmp_path / "statement.csv"
    whole = simulator.statement(**ours, end=utc_now() + timedelta(hours=2))
    file.write_bytes(whole.replace(b"1,001.00", b"1,0O1.00"))
    refused = payonce("reconcile", "--statement", file, "--apply", stack=stack)
    assert refused.returncode == 2
    assert "row " in refused.stderr
    assert "'1,0O1.00' is not an amount" in refused.stderr
    assert not read_topic(stack.settings, "provider-result", source="statement")

    file.write_bytes(whole)
    command = ("reconcile", "--statement", file, "--apply", "--json")
    first = json.loads(payonce(*command, stack=stack).stdout)
    assert first["applied"] == {"evidence": 2, "proposals": 2, "feesBooked": 2, "feesAlreadyBooked": 0}
    for payment_id in (silent, no_receipt):
        receipt = simulator.movements(payment_id)[0]["receipt"]
        eventually(lambda id=payment_id: merchant.get(f"/api/Payments/{id}").get("receipt"), equals=receipt)
    eventually(lambda: case_of(stack, silent)["status"], equals="closed")
    proposals = [case_of(stack, one)["proposal"] for one in (unpaid, alike["paymentId"])]
    assert [(one["outcome"], one["proposedBy"], one.get("approvedBy")) for one in proposals] == [
        ("failed", "reconciliation", None),
        ("succeeded", "reconciliation", None),
    ]
    assert {one["statementBy"] for one in proposals} == {"operator-1"}

    with recovery_client(stack) as recovery:
        assert recovery.post(f"/api/Cases/{case_of(stack, unpaid)['caseId']}/reject", json={}).is_success
    second = json.loads(payonce(*command, stack=stack).stdout)
    assert second["applied"] == {"evidence": 0, "proposals": 0, "feesBooked": 0, "feesAlreadyBooked": 2}
    assert silent not in {one["paymentId"] for one in second["differences"]}
    assert len(read_topic(stack.settings, "ledger-result", kind="fee")) == 2
    assert run(stack, whole, apply=Applying("operator-1")).applied.fees_already_booked == 0


def decide(stack, payment_id, outcome):
    path = f"/api/Cases/{case_of(stack, payment_id)['caseId']}/decision"
    with recovery_client(stack) as recovery:
        recovery.post(path, json={"outcome": outcome, "evidence": "A mistake"}).raise_for_status()


def backdate(superuser, payment_id, days):
    """As if all but its last step had been taken that long ago."""
    [history] = superuser.execute(
        "select to_json(history) from processor.payments where payment_id = %s", [payment_id]
    ).fetchone()
    then = utc_now() - timedelta(days=days)
    steps = [json.dumps(step | {"at": then.isoformat()}) for step in history[:-1]] + [json.dumps(history[-1])]
    superuser.execute(
        "update processor.payments set created_at = %s, history = %s::json[] where payment_id = %s",
        [then, steps, payment_id],
    )
    return then


def test_a_wrong_success_decided_days_later_shows_on_the_statement_of_its_day(
    stack, merchant, simulator, superuser
):
    body = collection(amount=1777, counterparty={"account": FORCING_ACCOUNTS["stays_pending"].phone})
    unpaid = merchant.http.post("/api/Payments", json=body).json()
    decide(stack, unpaid["paymentId"], "succeeded")
    merchant.wait_for(unpaid["paymentId"], "succeeded")
    sent_at = backdate(superuser, unpaid["paymentId"], days=3)
    statement = simulator.statement(start=sent_at - timedelta(hours=2), end=sent_at + timedelta(hours=2))

    assert "booked_not_moved" in kinds(run(stack, statement), unpaid["paymentId"])


def test_a_statement_is_compared_from_the_start_of_its_day_in_nairobi(stack, simulator):
    midnight = datetime(2026, 4, 3, tzinfo=UTC)
    rows = [
        "Receipt No,Completion Time,Details,Transaction Status,Paid In,Withdrawn",
        "SAB0000001,02/04/2026 23:00:00,Pay Bill from 25470****123,Completed,5.00,0.00",
        "SAB0000002,03/04/2026 01:00:00,Pay Bill from 25470****123,Completed,5.00,0.00",
    ]
    report = run(stack, "\n".join(rows).encode(), since=midnight, until=midnight + timedelta(days=1))

    assert (kinds(report, "SAB0000001"), kinds(report, "SAB0000002")) == (set(), {"unknown_at_provider"})
    assert "left out: 1." in report.providers[-1].note


def test_own_moves_are_shown_apart_from_unexplained_money(stack, merchant, simulator, tmp_path):
    [payment_id] = paid(merchant, wage(amount="2900"))
    [movement] = simulator.movements(payment_id)
    rows = [
        "Receipt No,Completion Time,Details,Transaction Status,Paid In,Withdrawn",
        f"{movement['receipt']},{movement['at']},B2C Payment Charge,Completed,0.00,9.00",
        f"{movement['receipt']},{movement['at']},Overdraft Repayment,Completed,0.00,40.00",
        f"{movement['receipt']},{movement['at']},Salary Payment to 25470****123,Completed,0.00,2900.00",
        f"SAC0000001,{movement['at']},Business Transfer from MMF Account to Ut,Completed,800.00,0.00",
        f"SAC0000002,{movement['at']},Agency Withdrawal of funds to Bank,Completed,0.00,300.00",
    ]
    (tmp_path / "s.csv").write_text("\n".join(rows))
    command = ("reconcile", "--statement", "s.csv", "--statement", "s.csv")

    done = payonce(*command, "--apply", "--json", stack=stack, cwd=tmp_path)

    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert [(one["kind"], one["paidIn"], one["amountMinor"]) for one in report["ownMoves"]] == [
        ("withdrawal", False, 300_00),
        ("transfer", True, 800_00),
    ]
    receipts = (movement["receipt"], "SAC0000001", "SAC0000002")
    [unknown] = [one for one in report["differences"] if one["reference"] in receipts]
    assert (unknown["kind"], unknown["paymentId"], unknown["amountMinor"]) == (
        "unknown_at_provider",
        None,
        40_00,
    )
    assert "Overdraft Repayment" in unknown["detail"]
    assert report["applied"]["evidence"] == 0
    [fee] = eventually(lambda: read_topic(stack.settings, "ledger-result", kind="fee", paymentId=payment_id))
    assert int(fee["amountMinor"]) == 9_00
    text = payonce(*command, stack=stack, cwd=tmp_path).stdout
    assert "Moves of your own money, which are not differences: 2." in text
    assert "Charges of matched payments: 1, for KES 9.00." in text


def test_a_tills_line_is_proposed_for_the_only_collection_that_it_fits(
    stack, merchant, simulator, monkeypatch
):
    def ask(amount):
        body = collection(amount=amount, counterparty={"account": FORCING_ACCOUNTS["both_lost"].phone})
        return merchant.http.post("/api/Payments", json=body).json()["paymentId"]

    alone, *twins = ids = [ask(amount) for amount in (1811, 1812, 1812)]
    for payment_id in ids:
        case_of(stack, payment_id)
    [movement], [of_a_twin] = simulator.movements(alone), simulator.movements(twins[0])
    rows = ["Short Code:,7000123", "Receipt No,Completion Time,Details,Transaction Status,Paid In,Withdrawn"]
    for one in (movement, of_a_twin):
        details = f"Merchant Payment Online from {one['account'][:6]}***{one['account'][-3:]} - JUMA MFANO"
        rows.append(f"{one['receipt']},{one['at']},{details},Completed,{one['amountMinor'] // 100}.00,")
    monkeypatch.setitem(stack.environment, "PAYONCE_MPESA__STORE_NUMBER", "7000123")

    report = run(stack, "\n".join(rows).encode(), apply=Applying("operator-1"))

    assert kinds(report, alone) == {"moved_not_booked"}
    assert kinds(report, of_a_twin["receipt"]) == {"ambiguous_line"}
    assert (report.applied.evidence, report.applied.proposals) == (0, 1)
    proposal = case_of(stack, alone)["proposal"]
    assert (proposal["outcome"], proposal["receipt"]) == ("succeeded", movement["receipt"])


def test_a_range_lists_the_transfer_of_an_older_payment_that_we_take_for_unpaid(
    stack, merchant, simulator, monkeypatch
):
    monkeypatch.setattr(provider_lists, "CLOCK_SKEW", timedelta(0))
    simulator.fault("stay_pending", payment_id=(payment := payout())["paymentId"])
    for fault in ("callback_missing", "query_processing"):
        simulator.fault(fault, payment_id=payment["paymentId"])
    merchant.pay(payment)
    merchant.wait_for(payment["paymentId"], "escalated")
    since = utc_now()
    simulator.release(payment["paymentId"])

    assert kinds(run(stack, since=since), payment["paymentId"]) == {"moved_not_booked"}


def test_dead_letters_are_listed_and_sent_again(stack, merchant, simulator):
    payment = payout()
    early = {
        "type": "provider.evidence",
        "evidenceId": "early",
        "paymentId": payment["paymentId"],
        "at": utc_now().isoformat(),
        "provider": "increase",
        "source": "query",
        "outcome": "acknowledged",
        "detail": "Sent before its payment, for account 254700000123",
    }
    produce(stack.settings, "provider-result", early)
    produce(stack.settings, "payment-requested", b"\xff not JSON", key=new_id())
    eventually(lambda: len(read_topic(stack.settings, "dead-letter")), equals=2)
    produce(stack.settings, "dead-letter", *read_topic(stack.settings, "dead-letter"))
    merchant.pay(payment)
    merchant.wait_for(payment["paymentId"], "succeeded")

    listed = payonce("dead-letters", "--code", "unknown_payment", "--json", stack=stack)
    [letter] = json.loads(listed.stdout)["items"]
    assert "254700000123" not in listed.stdout
    origin = "{topic}:{partition}:{offset}".format(**letter["origin"])
    assert payonce("dead-letters", "--resend", origin, stack=stack, input="").returncode == 2
    assert payonce("dead-letters", "--resend", "payment-requested:0:0", "--yes", stack=stack).returncode == 2
    assert payonce("dead-letters", "--resend", origin, "--yes", stack=stack).returncode == 0

    assert read_topic(stack.settings, "provider-result", evidenceId="early") == [early, early]
    path = f"/api/Payments/{payment['paymentId']}"
    eventually(lambda: merchant.get(path)["history"][-1].get("outcome"), equals="acknowledged")
