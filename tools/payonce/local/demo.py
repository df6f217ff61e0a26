"""Runs the demo through the public APIs. Every figure and outcome that it prints is read from the stack."""

import asyncio
import time
import uuid
from collections.abc import Callable
from typing import Any

import psycopg

from payonce.client.http import Client
from payonce.local import seed
from payonce.local.environment import applied
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Json, Simulator
from payonce.local.stack import Stack
from payonce.providers.registry import all_connectors
from payonce.reconciliation import read_statements, reconcile
from payonce.runtime.admin import Admin
from payonce.schemas.money import format_minor, to_minor
from payonce.schemas.payments import FINAL, Status
from payonce.schemas.topics import Topic

# By default a quiet payment is first asked about after 30 seconds, and becomes a case after minutes.
SHORT_TIMINGS = {"PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[4, 1, 1]"}
_PATIENCE_SECONDS = 90

_PAYEES = {"Acme Supplies": "125.50", "Baobab Freight": "2400.00", "Cedar Print": "74.50"}
# For each customer: the simulator's account that forces a fault, the fault, the shillings and the ending.
_CUSTOMERS = (
    ("pays", "nothing is lost", 450, "succeeded by callback"),
    ("callback_lost", "the callback is lost", 1200, "succeeded by query"),
    ("reply_lost", "the reply is lost", 800, "succeeded by callback"),
    ("both_lost", "both are lost", 3000, "escalated to a person"),
)


class DemoFailed(Exception):
    """A step of the demo did not end as it should have."""


def tell(stack: Stack, say: Callable[[str], None]) -> Json:
    """Returns the case that it leaves open. Raises DemoFailed after the first unexpected result."""
    with (
        Client(stack.ingest_url, stack.merchant_key) as shop,
        Client(stack.recovery_url, stack.operator_keys[0]) as recovery,
        Simulator(stack.simulator_url) as simulator,
    ):
        demo = _Demo(stack, shop, recovery, simulator, say)
        demo.pay_a_batch_twice()
        case = demo.collect_from_four_customers()
        demo.compare_with_the_books(case)
        demo.reconcile(case)
        return case


class _Demo:
    def __init__(
        self,
        stack: Stack,
        shop: Client,
        recovery: Client,
        simulator: Simulator,
        say: Callable[[str], None],
    ) -> None:
        self._stack = stack
        self._shop = shop
        self._recovery = recovery
        self._simulator = simulator
        self._say = say

    def pay_a_batch_twice(self) -> None:
        payments = [
            {
                "paymentId": str(uuid.uuid4()),
                "beneficiaryName": name,
                "beneficiaryAccount": f"account-{number:03}",
                "currency": "USD",
                "amount": amount,
            }
            for number, (name, amount) in enumerate(_PAYEES.items(), 1)
        ]
        batch = {"batchId": str(uuid.uuid4()), "treasuryAccountId": seed.WALLET, "payments": payments}
        batch["settlementDate"] = time.strftime("%Y-%m-%d", time.gmtime())
        self._say(f"A batch of {len(payments)} payouts goes to the bank.")
        for occasion in ("sent", "sent again"):
            self._shop.post("/api/PaymentBatches", batch)
            self._wait_until_requests_are_read()
            paid = [self._outcome(one["paymentId"])["status"] for one in payments].count(Status.SUCCEEDED)
            moved = self._simulator.movements()
            total = format_minor(sum(one["amountMinor"] for one in moved), "USD")
            self._say(f"  {occasion:<22}{paid} succeeded; the bank has made {len(moved)} transfers, {total}")
            _expect(paid == len(moved) == len(payments), "each payee should have been paid once")

    def collect_from_four_customers(self) -> Json:
        self._say("")
        self._say(f"{len(_CUSTOMERS)} customers pay by M-Pesa, over a bad line.")
        ids = [self._prompt(account, shillings) for account, _, shillings, _ in _CUSTOMERS]
        for payment_id, (_, fault, _, expected) in zip(ids, _CUSTOMERS, strict=True):
            payment = self._outcome(payment_id)
            prompts = len(self._simulator.calls(payment_id, "submit"))
            amount, ending = format_minor(payment["amountMinor"], "KES"), _ending(payment)
            self._say(f"  {fault:<22}{amount:<14}{prompts} prompt, {ending}")
            _expect((prompts, ending) == (1, expected), f"it should have been 1 prompt, {expected}")
        cases = _wait("a case to open", lambda: self._recovery.get("/api/Cases", status="open")["items"])
        _expect([case["paymentId"] for case in cases] == ids[-1:], "only the last should be a case")
        return dict(cases[0])

    def compare_with_the_books(self, case: Json) -> None:
        def figures(currency: str, sign: int) -> tuple[int, int, int]:
            moved = sum(one["amountMinor"] for one in movements if one["currency"] == currency)
            posted = self._shop.get(f"/api/Wallets/{seed.WALLET}", currency=currency)["postedMinor"]
            booked = sign * (posted - to_minor(seed.FUNDS[currency], currency))
            return moved, booked, case["amountMinor"] if case["currency"] == currency else 0

        movements = self._simulator.movements()
        self._say("")
        self._say(f"{'':<12}{'Providers moved':>16}{'The books say':>16}{'In an open case':>18}")
        for label, currency, sign in (("paid out", "USD", -1), ("collected", "KES", 1)):
            # The ledger books a payment a moment after it succeeds.
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while (row := figures(currency, sign))[0] != sum(row[1:]) and time.monotonic() < deadline:
                time.sleep(0.1)
            moved, booked, in_case = (format_minor(amount, currency) for amount in row)
            self._say(f"  {label:<10}{moved:>16}{booked:>16}{in_case:>18}")
            _expect(row[0] == sum(row[1:]), "the books and the case should add up to what moved")

    def reconcile(self, case: Json) -> None:
        with applied(self._stack.environment):
            statements = read_statements(self._simulator.statement(), "statement.csv", all_connectors())
            report = asyncio.run(reconcile(self._stack.settings, statements=statements))
        others = [one for one in report.differences if one.payment_id != case["paymentId"]]
        twice = self._simulator.summary()["movedTwice"]
        self._say("")
        self._say(
            f"Reconciled {report.payments} payments: {len(others)} differences besides the open case. "
            f"Paid twice: {len(twice)}."
        )
        _expect(not others, "; ".join(one.detail for one in others))
        _expect(not twice, "nobody should have been paid twice")
        _expect(all(one.compared for one in report.providers), "every provider should have been compared")

    def _prompt(self, account: str, shillings: int) -> str:
        order = {
            "kind": "collection",
            "walletId": seed.WALLET,
            "amount": shillings,
            "currency": "KES",
            "counterparty": {"account": FORCING_ACCOUNTS[account].phone},
        }
        return str(self._shop.post("/api/Payments", order)["paymentId"])

    def _outcome(self, payment_id: str) -> Json:
        def ended() -> Any:
            payment = self._shop.get(f"/api/Payments/{payment_id}", wait=30)
            return payment["status"] in {*FINAL, Status.ESCALATED} and payment

        return dict(_wait("a payment to end", ended))

    def _wait_until_requests_are_read(self) -> None:
        """A repeat does not change its payment, so only the processor's offset shows that it was read."""
        topic = Topic.PAYMENT_REQUESTED
        written = sum(Admin(self._stack.settings.kafka).ends(topic).values())
        query = "select from processor.offsets where topic = %s having sum(next_offset) >= %s"
        with psycopg.connect(self._stack.database_url, autocommit=True) as connection:
            _wait("the batch to be read", lambda: connection.execute(query, [topic.value, written]).rowcount)


def _ending(payment: Json) -> str:
    if payment["status"] == Status.ESCALATED:
        return "escalated to a person"
    deciding = next(step for step in payment["history"] if step["status"] == payment["status"])
    return f"{payment['status']} by {deciding['event']}"


def _wait(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (seen := look()):
        _expect(time.monotonic() < deadline, f"it waited {_PATIENCE_SECONDS} seconds for {what}")
        time.sleep(0.1)
    return seen


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DemoFailed(otherwise)
