"""A stack as its merchants and operators see it."""

import os
import secrets
import subprocess
import sys
import uuid

import httpx

from payonce.client.http import Client
from payonce.local import seed
from tests.support.waiting import eventually


def new_id():
    return str(uuid.uuid4())


def http_client(url, key):
    """Never retries or raises. A write gets a new Idempotency-Key unless the test gives one."""

    def add_key(request):
        if request.method != "GET":
            request.headers.setdefault("Idempotency-Key", new_id())

    headers = {"Authorization": f"Bearer {key}"}
    # A pool past its limit closes idle connections, even one that another thread has just been given.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
    return httpx.Client(
        base_url=url,
        headers=headers,
        event_hooks={"request": [add_key]},
        limits=limits,
        timeout=60,
        trust_env=False,
    )


def recovery_client(stack, operator=0):
    return http_client(stack.recovery_url, stack.operator_keys[operator])


def ledger_client(stack, operator=0):
    return http_client(stack.ledger_url, stack.operator_keys[operator])


def payout(**fields):
    """One payment of a batch."""
    return {
        "paymentId": new_id(),
        "beneficiaryName": "Acme Supplies",
        "beneficiaryAccount": "account-001",
        "currency": "USD",
        "amount": "125.50",
        "description": "Invoice 1042",
    } | fields


def batch_body(payments, wallet_id=seed.WALLET, **fields):
    batch = {"batchId": new_id(), "treasuryAccountId": wallet_id, "settlementDate": "2026-08-31"}
    return batch | {"payments": list(payments)} | fields


class Merchant:
    def __init__(self, stack, merchant_id, key):
        self.id = merchant_id
        self.key = key
        self.wallet_id = seed.WALLET
        self.http = http_client(stack.ingest_url, key)
        self._stack = stack

    def new_wallet(self, wallet_id=None, **funds):
        """`new_wallet(USD="300.00", KES=0)` gives the wallet's id."""
        wallet_id = wallet_id or f"wallet-{secrets.token_hex(4)}"
        with Client(self._stack.ledger_url, self._stack.operator_keys[0]) as ledger:
            for currency, amount in funds.items():
                seed.fund_wallet(ledger, self.id, wallet_id, currency, amount)
        return wallet_id

    def pay(self, *payments, wallet_id=seed.WALLET, **fields):
        """Sends a batch that must be accepted, and returns its body."""
        body = batch_body(payments, wallet_id, **fields)
        response = self.http.post("/api/PaymentBatches", json=body)
        assert response.status_code == 202, response.text
        return body

    def get(self, path, **query):
        response = self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def wallet(self, currency="USD", wallet_id=seed.WALLET):
        return self.get(f"/api/Wallets/{wallet_id}", currency=currency)

    def wait_for(self, payment_id, *statuses, seconds=60):
        """The payment, once it has one of these statuses."""

        def reached():
            payment = self.get(f"/api/Payments/{payment_id}")
            assert payment["status"] in statuses, payment
            return payment

        return eventually(reached, seconds=seconds)


def demo_merchant(stack):
    return Merchant(stack, stack.merchant_id, stack.merchant_key)


def new_merchant(stack, **funds):
    """A merchant of the test's own, whose `treasury-001` holds `funds`, or as much as the demo's."""
    merchant_id = f"merchant-{secrets.token_hex(2)}x{secrets.token_hex(2)}"  # seven digits would be masked
    merchant = Merchant(stack, merchant_id, seed.issue_key(stack.database_url, "ingest", merchant_id))
    merchant.new_wallet(seed.WALLET, **(funds or seed.FUNDS))
    return merchant


def payonce(*arguments, stack=None, env=None, **options):
    """Runs the command as a user would, and returns the finished process."""
    environment = os.environ | ({"PAYONCE_DIR": str(stack.folder.path)} if stack else {}) | (env or {})
    command = [sys.executable, "-m", "payonce.cli", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)
