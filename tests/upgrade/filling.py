"""Fills a stack with released code, and records what the stack showed before it stopped."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.upgrade.api import new_id, wait_for
from tests.upgrade.payments import (
    BANK_ACCOUNT,
    BUSY_WALLET,
    MAIN_WALLET,
    PHONE,
    PROBE_WALLET,
    approve,
    batch,
    forcing_phone,
    order,
    propose,
    read_payment,
    request_record,
    send,
    wait_for_case,
    wait_for_event,
    wait_for_status,
    wait_until_topics_are_read,
)
from tests.upgrade.stacks import running
from tests.upgrade.topics import dead_letters, produce
from tests.upgrade.views import CURRENCIES, read_view, read_webhooks, reconcile

# Every later run of the stack has a higher limit.
_LOW_LIMIT = {"PAYONCE_MPESA__MAX_SHILLINGS": "10000"}
_SHORT_RECOVERY = {"PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[1, 1]"}

# The released code refuses these requests, and today's code would accept them.
REFUSED_REQUESTS = {
    "null description": lambda payment_id: request_record(payment_id, description=None),
    "byte-order mark": lambda payment_id: b"\xef\xbb\xbf" + request_record(payment_id),
    "amount with a decimal point": lambda payment_id: request_record(payment_id, amountMinor=150000.0),
    "over the old limit": lambda payment_id: request_record(payment_id, amountMinor=20_000_00),
}

# The last two rows have no reference, so their ids come from their account.
_PAYROLL = """\
beneficiaryName,beneficiaryAccount,currency,amount,description,reference
Zawadi Mfano,0700 000 201,KES,{0}500,Wages,E-001
Acme Supplies,account-001,USD,{0}25.50,Invoice 1042,E-002
Baraka Mfano,0700 000 202,KES,{0}800,Wages,
Baraka Mfano,0700 000 202,KES,{0}00,Bonus,
"""


class Write(NamedTuple):
    path: str
    body: dict | None
    answer: dict


class FilledStack:
    """A stopped stack in `folder`, an early backup of its database in `backup`, and what they hold."""

    def __init__(self, release, home, receiver):
        self.release, self.folder, self.backup = release, home / "stack", home / "backup"
        self.ids = {}  # payment ids, by a name that says what happened to the payment
        self.writes = {}  # by Idempotency-Key
        self.refused = {}  # the payment id and origin of each of REFUSED_REQUESTS

        # Cases need a recovery schedule that runs out, and unresolved payments need one that does not.
        with running(release, self.folder, _LOW_LIMIT | _SHORT_RECOVERY) as stack:
            self._set_up(stack, receiver)
            stack.back_up_database(self.backup)
            self._change_the_directory(stack)
            self._make_cases(stack)
        with running(release, self.folder, _LOW_LIMIT) as stack:
            self._make_finished_payments(stack)
            self._use_idempotency_keys(stack)
            self._send_payrolls(stack)
            self._make_conflict_and_cancel(stack)
            self._write_upstream_requests(stack)
            self._hold_funds(stack)
            self._make_unresolved_payments(stack)
            self._record(stack)
            self._stop_in_the_middle_of_work(stack)

    def payroll_command(self, name):
        """`name` is "paid" or "scheduled"."""
        date = ["--date", self._pay_day] if name == "scheduled" else []
        return ["send", self.folder / f"{name}.csv", "--batch", name, "--wallet", MAIN_WALLET, *date, "--yes"]

    def write_again(self, stack, key):
        """Repeats the write that used this Idempotency-Key, and returns the answer."""
        api = stack.ledger if key == "deposit" else stack.merchant
        return api.write(self.writes[key].path, self.writes[key].body, key=key)

    def _set_up(self, stack, receiver):
        """Makes what the release keeps on no topic, and a little history for the backup to hold."""
        self.endpoint = stack.merchant.write("/api/WebhookEndpoints", {"url": receiver.url})
        self.operator_keys = stack.facts["operatorKeys"]
        self.other_merchant_key = stack.run_json("merchants", "add", "other")["key"]
        self.revoked_key = stack.run_json("merchants", "add", "former")["key"]
        stack.run_json("merchants", "revoke", "former")
        self.key_revoked_after_the_backup = stack.run_json("merchants", "add", "leaked")["key"]
        other = stack.api("ingestUrl", self.other_merchant_key)
        self._other_endpoint = other.write("/api/WebhookEndpoints", {"url": receiver.url})
        stack.ledger.write("/api/Wallets", _wallet("USD", merchantId="keyless"))
        for action in ("pause", "resume"):  # so that the backup has an audit log
            stack.operator.write(f"/api/Providers/increase/{action}")
        for wallet in (BUSY_WALLET, PROBE_WALLET):
            for currency in CURRENCIES:
                stack.ledger.write("/api/Wallets", _wallet(currency, wallet))
                stack.ledger.write("/api/Deposits", _wallet(currency, wallet, amount="100000"))
        self.ids["paid before the backup"] = wait_for_status(stack, send(stack, "payout", PHONE), "succeeded")

    def _change_the_directory(self, stack):
        stack.run_json("merchants", "revoke", "leaked")
        path = f"/api/WebhookEndpoints/{self._other_endpoint['endpointId']}"
        other = stack.api("ingestUrl", self.other_merchant_key)
        other.answer("DELETE", path, headers={"Idempotency-Key": new_id()}).raise_for_status()
        self.key_issued_after_the_backup = stack.run_json("merchants", "add", "newer")["key"]
        stack.ledger.write("/api/Wallets", _wallet("USD", merchantId="newer-keyless"))

    def _make_cases(self, stack):
        ids = self.ids
        stack.simulator.arm("subscriber_busy", account="254700000301")
        stack.simulator.arm("cut_before_acting", account="254700000302", call="submit")
        cases = {
            "open dispute": ("collection", forcing_phone(14)),
            "open case": ("collection", forcing_phone(4)),
            "paid after failing": ("payout", forcing_phone(17)),
            "proposed": ("collection", forcing_phone(4)),
            "decided succeeded": ("collection", forcing_phone(4)),
            "decided failed": ("payout", "254700000302"),
            "turned away": ("collection", "254700000301"),
            "dispute decided failed": ("collection", forcing_phone(14)),
            "dispute decided succeeded": ("collection", forcing_phone(14)),
        }
        ids |= {name: send(stack, kind, account) for name, (kind, account) in cases.items()}
        opened = {name: wait_for_case(stack, ids[name])["caseId"] for name in cases}
        stack.operator.write(f"/api/Cases/{opened['open case']}/assign")
        propose(stack, ids["proposed"], "succeeded")
        for outcome in ("failed", "succeeded"):
            # The recheck leaves a proof of success on the topic. A replay must not judge it again.
            stack.operator.write(f"/api/Cases/{opened[f'dispute decided {outcome}']}/recheck")
            wait_for_event(stack, ids[f"dispute decided {outcome}"], "query")
            for name in (f"dispute decided {outcome}", f"decided {outcome}"):
                propose(stack, ids[name], outcome)
                approve(stack, ids[name])
                wait_for_status(stack, ids[name], outcome)

    def _make_finished_payments(self, stack):
        finished = {
            "paid by bank": (send(stack, "payout", BANK_ACCOUNT), "succeeded"),
            "settled by a query": (send(stack, "collection", forcing_phone(2)), "succeeded"),
            "called back twice": (send(stack, "payout", forcing_phone(12)), "succeeded"),
            "rejected": (send(stack, "payout", forcing_phone(5)), "failed"),
            "short of funds": (send(stack, "payout", BANK_ACCOUNT, amount=2_000_000), "failed"),
        }
        for name, (payment_id, status) in finished.items():
            self.ids[name] = wait_for_status(stack, payment_id, status)

    def _use_idempotency_keys(self, stack):
        def write(api, key, path, body):
            self.writes[key] = Write(path, body, api.write(path, body, key=key))
            return self.writes[key].answer

        collection = order("collection", PHONE, reference="order-1042")
        collected = write(stack.merchant, "collection", "/api/Payments", collection)["paymentId"]
        payout = write(stack.merchant, "payout", "/api/Payments", order("payout", PHONE))["paymentId"]
        wait_for(lambda: read_payment(stack, collected)["receipt"])
        refund = write(stack.merchant, "refund", f"/api/Payments/{collected}/refund", None)["paymentId"]
        write(stack.ledger, "deposit", "/api/Deposits", _wallet("USD", amount="700.25"))
        for payment_id in (payout, refund):
            wait_for_status(stack, payment_id, "succeeded")

    def _send_payrolls(self, stack):
        self._pay_day = f"{datetime.now(UTC) + timedelta(days=20):%Y-%m-%d}"
        self.payrolls = {}
        # The amounts differ, or the command would ask whether the second payroll repeats the first.
        for name, first_digit in (("paid", 1), ("scheduled", 2)):
            (self.folder / f"{name}.csv").write_text(_PAYROLL.format(first_digit))
            self.payrolls[name] = stack.run_json(*self.payroll_command(name))

    def _make_conflict_and_cancel(self, stack):
        first = self.ids["has a conflict"] = new_id()
        stack.merchant.write("/api/PaymentBatches", batch(new_id(), first))
        wait_for_status(stack, first, "succeeded")
        stack.merchant.write("/api/PaymentBatches", batch(new_id(), first, amount="99.00"))
        wait_for(lambda: read_payment(stack, first)["conflicts"])

        self.cancelled_batch, self.ids["cancelled"] = new_id(), new_id()
        scheduled = batch(self.cancelled_batch, self.ids["cancelled"]) | {"settlementDate": self._pay_day}
        stack.merchant.write("/api/PaymentBatches", scheduled)
        wait_for_status(stack, self.ids["cancelled"], "scheduled")
        stack.merchant.write(f"/api/PaymentBatches/{self.cancelled_batch}/cancel")
        wait_for_status(stack, self.ids["cancelled"], "cancelled")

    def _write_upstream_requests(self, stack):
        for name, record in REFUSED_REQUESTS.items():
            payment_id = new_id()
            self.refused[name] = (
                payment_id,
                produce(stack, "payment-requested", payment_id, record(payment_id)),
            )
        accepted = self.ids["unknown field"] = new_id()
        record = request_record(accepted, costCentre="Nairobi", metadata={"employeeId": 42})
        self.unknown_field_origin = produce(stack, "payment-requested", accepted, record)
        wait_for_status(stack, accepted, "succeeded")
        wait_for(lambda: {origin for _, origin in self.refused.values()} <= dead_letters(stack).keys())

    def _hold_funds(self, stack):
        for path in ("/api/Holds", "/api/Reserves"):
            stack.ledger.write(path, _wallet("KES", amount="5000"))
            released = stack.ledger.write(path, _wallet("USD", amount="40"))
            stack.ledger.write(f"{path}/{released['journalId']}/release")
        correction = _wallet("USD", amount="1.25", direction="debit", description="Bank charge")
        stack.ledger.write("/api/Adjustments", correction)

    def _make_unresolved_payments(self, stack):
        stack.simulator.arm("cut_after_acting", "stay_pending", account="254700000303", call="submit")
        unresolved = {
            "pending collection": (send(stack, "collection", forcing_phone(9)), "pending"),
            "pending M-Pesa payout": (send(stack, "payout", forcing_phone(9)), "pending"),
            "pending bank payout": (send(stack, "payout", "9999000009"), "pending"),
            "unknown M-Pesa payout": (send(stack, "payout", "254700000303"), "unknown"),
        }
        for name, (payment_id, status) in unresolved.items():
            self.ids[name] = wait_for_status(stack, payment_id, status)
        for payment_id, _ in unresolved.values():
            wait_for_event(stack, payment_id, "query")

    def _record(self, stack):
        wait_until_topics_are_read(stack)
        self.view = read_view(stack, [MAIN_WALLET])
        self.differences = reconcile(stack)
        self.dead_letters = dead_letters(stack)
        self.ingest_url = stack.facts["ingestUrl"]

        def all_delivered():
            webhooks = read_webhooks(stack)
            assert {delivery["status"] for delivery in webhooks["deliveries"].values()} == {"delivered"}
            return webhooks

        self.webhooks = wait_for(all_delivered)

    def _stop_in_the_middle_of_work(self, stack):
        """Leaves one payout in each of the statuses that a running stack passes through at once."""
        stack.operator.write("/api/Providers/mpesa/pause")
        ready = wait_for_status(stack, send(stack, "payout", PHONE, wallet=BUSY_WALLET), "ready")
        stack.simulator.arm("hang_after_acting", account="account-304", call="submit")
        submitting = send(stack, "payout", "account-304", wallet=BUSY_WALLET)
        wait_for(lambda: stack.simulator.movements(submitting))
        stack.crash("ledger")
        funding = wait_for_status(stack, send(stack, "payout", PHONE, wallet=BUSY_WALLET), "funding")
        self.waiting = {"ready": ready, "submitting": submitting, "funding": funding}
        for status, payment_id in self.waiting.items():
            assert read_payment(stack, payment_id)["status"] == status
        stack.crash("processor")
        self.submits = stack.simulator.submits()


def _wallet(currency, wallet=MAIN_WALLET, **fields):
    return {"merchantId": "demo", "walletId": wallet, "currency": currency} | fields
