"""What the benchmarks share: a stack with default settings, load for it, and the checks that end a run."""

import asyncio
import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import aiohttp
import confluent_kafka
import psutil
import uvloop

from payonce.client.http import Client
from payonce.local import seed
from payonce.local.simulators.client import Simulator
from payonce.local.stack import Stack, throwaway

PROVIDER_SECONDS = 0.1
AMOUNT_MINOR = 1000
_OPENING = 10**9  # in major units


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"The run is void: {complaint}")


def wait_until(condition, seconds: float = 900, every: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, f"it did not finish in {seconds} s")
        time.sleep(every)


def account(currency: str, number: int) -> str:
    return f"2547{number % 10**7:08}" if currency == "KES" else f"account-{number}"


def batches(wallet: str, count: int, currency: str) -> list[bytes]:
    batch = {"batchId": str(uuid.uuid4()), "treasuryAccountId": wallet, "settlementDate": "2026-08-31"}
    payments = [
        {
            "paymentId": str(uuid.uuid4()),
            "beneficiaryName": f"Supplier {number}",
            "beneficiaryAccount": account(currency, number),
            "currency": currency,
            "amount": "10.00",
            "description": f"Invoice {number}",
        }
        for number in range(count)
    ]
    return [json.dumps(batch | {"payments": payments[at : at + 100]}).encode() for at in range(0, count, 100)]


def collection(wallet: str, number: int) -> bytes:
    payer = {"account": account("KES", number)}
    body = {"kind": "collection", "walletId": wallet, "amount": 10, "currency": "KES", "counterparty": payer}
    return json.dumps(body).encode()


def requests(wallet: str, count: int, currency: str = "USD", kind: str = "payout") -> Iterator[dict]:
    """Records for `payment-requested`, as an upstream system would write them."""
    for number in range(count):
        yield {
            "schemaVersion": 1,
            "type": "payment.requested",
            "paymentId": str(uuid.uuid4()),
            "merchantId": seed.MERCHANT,
            "walletId": wallet,
            "kind": kind,
            "amountMinor": AMOUNT_MINOR,
            "currency": currency,
            "counterparty": {"account": account(currency, number), "name": f"Supplier {number}"},
            "description": f"Invoice {number}",
        }


@dataclass(frozen=True)
class Run:
    rate: float
    cpu_ms: dict[str, float]  # for each payment, by process

    def __str__(self) -> str:
        parts = ", ".join(
            f"{name} {ms:.3f}" for name, ms in Counter(self.cpu_ms).most_common() if ms >= 0.0005
        )
        return f"{self.rate:,.0f}/s; CPU ms a payment {sum(self.cpu_ms.values()):.2f}: {parts}"


class Rig:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.simulator = Simulator(stack.simulator_url)
        self.simulator.configure(latency_seconds=PROVIDER_SECONDS)
        self.ingest = Client(stack.ingest_url, stack.merchant_key)
        self.ledger = Client(stack.ledger_url, stack.operator_keys[0])

    def new_wallet(self, currency: str) -> str:
        wallet = f"bench-{uuid.uuid4().hex[:8]}"
        seed.fund_wallet(self.ledger, seed.MERCHANT, wallet, currency, _OPENING)
        return wallet

    def moved_minor(self, wallet: str, currency: str) -> int:
        """What the books have posted to or from the wallet."""
        return abs(
            self.ingest.get(f"/api/Wallets/{wallet}", currency=currency)["postedMinor"] - _OPENING * 100
        )

    def session(self) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self.stack.merchant_key}", "Content-Type": "application/json"}
        connector = aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(self.stack.ingest_url, headers=headers, connector=connector)

    def post_all(self, path: str, bodies: Iterable[bytes], at_once: int) -> None:
        left = iter(bodies)

        async def client(session: aiohttp.ClientSession) -> None:
            for body in left:
                await post(session, path, body)

        async def clients() -> None:
            async with self.session() as session:
                await asyncio.gather(*(client(session) for _ in range(at_once)))

        uvloop.run(clients())

    def produce(self, topic: str, records: Iterable[dict]) -> None:
        settings = {"partitioner": "murmur2_random", "enable.idempotence": True, "compression.type": "lz4"}
        producer = confluent_kafka.Producer({"bootstrap.servers": self.stack.kafka_bootstrap, **settings})
        for number, record in enumerate(records):
            producer.produce(topic, json.dumps(record, separators=(",", ":")), record["paymentId"])
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()

    def processes(self) -> Iterator[tuple[str, psutil.Process]]:
        for name, pid in self.stack.pids.items():
            parent = psutil.Process(pid)
            yield from ((name, process) for process in (parent, *parent.children(recursive=True)))

    def cpu_seconds(self) -> Counter:
        used = Counter({"load": sum(os.times()[:2])})
        for name, process in self.processes():
            with suppress(psutil.NoSuchProcess):
                used[name] += sum(process.cpu_times()[:4])
        return used

    def timed(self, wallet: str, currency: str, count: int, send) -> Run:
        """From the first request until the books have posted every payment."""
        before, cpu, started = self.simulator.summary()["movements"], self.cpu_seconds(), time.monotonic()
        send()
        wait_until(lambda: self.moved_minor(wallet, currency) >= count * AMOUNT_MINOR, every=0.2)
        seconds, used = time.monotonic() - started, self.cpu_seconds() - cpu
        self.check_moved(before, count)
        require(self.moved_minor(wallet, currency) == count * AMOUNT_MINOR, "the wallet moved by too much")
        require(self.ledger.get("/api/TrialBalance")["balanced"], "the books do not balance")
        return Run(count / seconds, {name: 1000 * spent / count for name, spent in used.items()})

    def payouts(self, count: int, currency: str = "USD") -> Run:
        wallet = self.new_wallet(currency)
        bodies = batches(wallet, count, currency)
        return self.timed(wallet, currency, count, lambda: self.post_all("/api/PaymentBatches", bodies, 8))

    def check_moved(self, before: int, count: int) -> None:
        record = self.simulator.summary()
        require(record["movements"] - before == count, f"{record['movements'] - before} moved, not {count}")
        require(not record["movedTwice"], "a payment moved twice")
        require(not self.stack.crashes, f"a process crashed: {self.stack.crashes}")

    @contextmanager
    def only(self, *names: str) -> Iterator[None]:
        """Stops every other service meanwhile, so that it takes no CPU."""
        others = [name for copies in self.stack.copies.values() for name in copies if name not in names]
        for name in others:
            self.stack.stop(name)
        yield
        self.stack.start(*others)


async def post(session: aiohttp.ClientSession, path: str, body: bytes) -> dict:
    async with session.post(path, data=body, headers={"Idempotency-Key": uuid.uuid4().hex}) as reply:
        answer = await reply.json()
        require(reply.status == 202, f"{path} answered {answer}")
        return answer


@contextmanager
def open_rig(environment: dict[str, str] | None = None, **options) -> Iterator[Rig]:
    """Everything that `payonce up` starts, on default settings apart from rate limits."""
    unlimited = {"PAYONCE_REQUESTS_PER_KEY_PER_SECOND": "100000"}
    with throwaway(environment=unlimited | (environment or {}), **options) as stack:
        yield Rig(stack)
