"""For tests that lose a stack's stores, and compare what it shows before and after."""

import json
import shutil
import subprocess

from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from tests.support.api import ledger_client, payonce, payout, recovery_client
from tests.support.waiting import eventually

CORE = ["ingest", "processor", "recovery", "ledger"]


def shillings(way="pays", **fields):
    return payout(currency="KES", amount="100", beneficiaryAccount=FORCING_ACCOUNTS[way].phone) | fields


def stop_all(stack):
    for name in stack.copies:
        stack.stop(name)


def back_up_kafka(stack):
    """Returns the function that restores it. Each leaves the services stopped."""
    data, copy = stack.folder.path / "kafka" / "data", stack.folder.path / "kafka-copy"
    stop_all(stack)
    stack.kafka.stop()
    subprocess.run(["cp", "-a", data, copy], check=True)  # it keeps the sparse index files small
    stack.kafka.start()

    def restore():
        stop_all(stack)
        stack.kafka.kill()
        shutil.rmtree(data)
        copy.rename(data)
        stack.kafka.start()

    return restore


def items(http, path, **filters):
    response = http.get(path, params={"limit": 1000} | filters)
    assert response.status_code == 200, response.text
    return response.json()["items"]


def cases(stack, **filters):
    with recovery_client(stack) as case_service:
        return items(case_service, "/api/Cases", **filters)


def shown(stack, merchant):
    """The merchant's payments, cases and books."""

    def read():
        with ledger_client(stack) as ledger:
            entries = f"/api/Wallets/{merchant.wallet_id}/entries"
            return {
                "payments": items(merchant.http, "/api/Payments"),
                "cases": cases(stack),
                "wallets": items(merchant.http, "/api/Wallets"),
                "journals": [
                    items(ledger, entries, merchantId=merchant.id, currency=one) for one in ("KES", "USD")
                ],
            }

    return eventually(read)


def wait_until_paid(merchant, payouts):
    def unpaid():
        paid = {one["paymentId"] for one in items(merchant.http, "/api/Payments", status="succeeded")}
        return [one["paymentId"] for one in payouts if one["paymentId"] not in paid]

    eventually(unpaid, equals=[])


def times_paid(stack, payouts):
    with Simulator(stack.simulator_url) as simulator:
        moved = [movement["paymentId"] for movement in simulator.movements()]
    return [moved.count(one["paymentId"]) for one in payouts]


def run(stack, *arguments, status=0, env=None):
    """Runs a command with the stack's settings, and returns all that it printed."""
    environment = stack.command_environment() | {"PAYONCE_PORT": "0"} | (env or {})
    finished = payonce(*arguments, stack=stack, env=environment, timeout=120)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def differences(stack):
    finished = payonce("reconcile", "--json", stack=stack)
    assert finished.returncode in (0, 1), finished.stderr
    return json.loads(finished.stdout)["differences"]
