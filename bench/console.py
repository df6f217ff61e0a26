"""Opens many cases with a simulated outage, times the console's pages, and then clears the cases."""

import argparse
import html
import re
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import httpx

from payonce.client.http import Client
from payonce.local.simulators.client import Simulator
from payonce.local.stack import Stack, throwaway

_UNPAID_PHONE = "254711000000"
_SHORT_WAITS = {"PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[2]"}


class Operator:
    """Someone signed in to the console, with a browser that runs no script."""

    def __init__(self, url: str, key: str) -> None:
        self.http = httpx.Client(base_url=url, follow_redirects=True, timeout=120, trust_env=False)
        self.csrf = hidden_fields(self.get("/sign-in"))["csrf"]
        self.csrf = hidden_fields(self.post("/sign-in", key=key))["csrf"]

    def get(self, address: str) -> str:
        return self.http.get(address).raise_for_status().text

    def post(self, address: str, **fields: Any) -> str:
        return self.http.post(address, data={"csrf": self.csrf} | fields).raise_for_status().text

    def act_on_all(self, query: str, action: str, **typed: str) -> str:
        """Previews an action on every case that matches, and confirms it."""
        preview = self.post(f"/cases/preview?{query}", scope="all", action=action)
        return self.post("/cases/act", **hidden_fields(preview) | typed)

    def close(self) -> None:
        self.http.close()


def hidden_fields(page: str) -> dict[str, str]:
    found = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page)
    return {name: html.unescape(value) for name, value in found}


def _links(page: str, start: str) -> list[str]:
    return [html.unescape(address) for address in re.findall(rf'href="({re.escape(start)}[^"]*)"', page)]


def addresses(operator: Operator) -> Iterator[tuple[str, str]]:
    """One of each kind of page, found by following links. Those with no data on the stack are left out."""
    lists = {"cases": "/cases", "batches": "/batches", "wallets": "/wallets", "reconcile": "/reconcile"}
    yield from {"overview": "/", **lists, "audit": "/audit"}.items()
    yield "cases, filtered", "/cases?view=unassigned&reason=checks_exhausted&amount=10"
    yield "search by phone", "/search?q=0711+000+000"
    yield "search by account", "/search?q=account-001"
    for name, listing, start in (
        ("cases, next page", "/cases", "/cases?cursor="),
        ("case", "/cases", "/payments/"),
        ("batch", "/batches", "/batches/"),
        ("report", "/reconcile", "/reconcile/"),
        ("audit entry", "/audit", "/audit/"),
    ):
        yield from ((name, address) for address in _links(operator.get(listing), start)[:1])
    for address in _links(operator.get("/wallets"), "/wallets/")[:2]:
        yield f"wallet, {address[-3:]}", address


def time_pages(stack: Stack, repeats: int = 7) -> dict[str, tuple[float, float]]:
    """Each page's median and slowest time in milliseconds. It changes no payment or case."""
    with closing(Operator(stack.console_url, stack.operator_keys[0])) as operator:
        times = {name: _time(repeats, operator.get, address) for name, address in addresses(operator)}
        times["preview of all"] = _time(
            repeats, operator.post, "/cases/preview", scope="all", action="failed"
        )
    return times


def _time(repeats: int, fetch: Callable[..., str], address: str, **fields: str) -> tuple[float, float]:
    taken = []
    for _ in range(repeats):
        started = time.perf_counter()
        fetch(address, **fields)
        taken.append(1000 * (time.perf_counter() - started))
    return statistics.median(taken), max(taken)


def _open_cases(recovery: Client) -> int:
    return sum(tally["count"] for tally in recovery.get("/api/CaseTallies", status="open")["items"])


def _wait_for_cases(stack: Stack, count: int) -> None:
    deadline = time.monotonic() + 900
    with Client(stack.recovery_url, stack.operator_keys[0]) as recovery:
        while (found := _open_cases(recovery)) != count:
            if time.monotonic() > deadline:
                raise SystemExit(f"{found:,} cases are open, not {count:,}.")
            time.sleep(0.25)


def leave_cases(stack: Stack, simulator: Simulator, count: int, unpaid: int) -> None:
    """Opens `count` cases. M-Pesa never calls back or answers a query, and it does not pay `unpaid`."""
    simulator.fault("callback_missing", "query_processing", provider="mpesa")
    simulator.fault("stay_pending", account=_UNPAID_PHONE)
    payments = [
        {
            "paymentId": str(uuid.uuid4()),
            "beneficiaryName": f"Employee {number + 1}",
            "beneficiaryAccount": _UNPAID_PHONE if number < unpaid else f"2547220{number:05}",
            "currency": "KES",
            "amount": 1500 + number * 37 % 9000,
            "description": "Wages",
        }
        for number in range(count)
    ]
    batch = {
        "batchId": str(uuid.uuid4()),
        "treasuryAccountId": stack.wallet_id,
        "settlementDate": "2026-08-31",
    }
    with Client(stack.ingest_url, stack.merchant_key) as ingest:
        for start in range(0, count, 100):
            ingest.post("/api/PaymentBatches", batch | {"payments": payments[start : start + 100]})
    _wait_for_cases(stack, count)


def clear_cases(stack: Stack, simulator: Simulator, unpaid: int) -> dict[str, float]:
    """The seconds that each action took to have its effect, once M-Pesa answers again."""
    simulator.clear()
    seconds = {}
    with (
        closing(Operator(stack.console_url, stack.operator_keys[0])) as first,
        closing(Operator(stack.console_url, stack.operator_keys[1])) as second,
    ):
        for operator, query, action, left in (
            (first, "provider=mpesa", "recheck", unpaid),
            (first, "provider=mpesa", "failed", unpaid),
            (second, "view=approval", "approve", 0),
        ):
            started = time.perf_counter()
            operator.act_on_all(query, action, evidence="Safaricom confirms that it dropped these.")
            _wait_for_cases(stack, left)
            seconds[action] = time.perf_counter() - started
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    count = parser.parse_args().cases
    unpaid = max(1, count // 10)
    with throwaway(environment=_SHORT_WAITS) as stack, Simulator(stack.simulator_url) as simulator:
        leave_cases(stack, simulator, count, unpaid)
        print(f"{f'With {count:,} cases open':<26}{'median':>10}{'slowest':>10}")
        for name, (median, slowest) in time_pages(stack).items():
            print(f"{name:<26}{median:>7.0f} ms{slowest:>7.0f} ms")
        for action, seconds in clear_cases(stack, simulator, unpaid).items():
            print(f"Bulk action '{action}' took effect in {seconds:.1f} s")
        summary = simulator.summary()
        print(f"No case is open. Paid: {summary['movements']:,}. Paid twice: {summary['movedTwice'] or 0}.")
        if summary["movements"] != count - unpaid or summary["movedTwice"]:
            raise SystemExit(f"The simulator should have paid {count - unpaid:,}, each once.")


if __name__ == "__main__":
    main()
