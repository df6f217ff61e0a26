"""Each stage alone, with the others stopped: `python -m bench.stages`."""

import argparse
import json
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg

from bench.rig import AMOUNT_MINOR, Rig, batches, open_rig, requests, require, wait_until
from payonce.local import seed
from payonce.runtime.admin import Admin
from payonce.schemas.base import utc_now


def per_second(count: int, work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return count / (time.monotonic() - started)


def drain(rig: Rig, connection: psycopg.Connection, service: str, topic: str) -> None:
    """Until the service has read the whole topic, and published all that came of it."""
    end = sum(Admin(rig.stack.settings.kafka).ends(topic).values())
    done = (
        f"select (select sum(next_offset) from {service}.offsets where topic = %s) >= %s"
        f" and not exists (select from {service}.outbox)"
    )
    wait_until(lambda: connection.execute(done, [topic, end]).fetchone()[0], every=0.05)


def through(rig: Rig, connection: psycopg.Connection, service: str, topic: str, records: list[dict]) -> float:
    """The producer runs beside the service, and its time counts."""
    return per_second(
        len(records), lambda: (rig.produce(topic, records), drain(rig, connection, service, topic))
    )


def funding_snapshots(wallets: list[str], count: int) -> Iterator[dict]:
    now = utc_now().isoformat()
    step = {"version": 1, "at": now, "event": "requested", "status": "funding"}
    state = {
        "type": "payment.status",
        "version": 1,
        "status": "funding",
        "provider": "increase",
        "createdAt": now,
    }
    for number, request in enumerate(requests("", count)):
        yield request | state | {"walletId": wallets[number % len(wallets)], "step": step}


def row_at_a_time_ledger(connection: psycopg.Connection, count: int) -> float:
    connection.execute((Path(__file__).parent / "peers" / "job.sql").read_text())
    book = "select peer.set_aside(%s, %s::bigint)"
    return per_second(
        count, lambda: [connection.execute(book, [uuid.uuid4(), AMOUNT_MINOR]) for _ in range(count)]
    )


def publisher(connection: psycopg.Connection, count: int) -> float:
    """Snapshots a second from a full outbox to Kafka."""
    lines = [
        f"payment-status\t{one['paymentId']}\t{json.dumps(one)}" for one in funding_snapshots(["none"], count)
    ]
    with connection.transaction():
        for at in range(0, count, 1000):
            connection.execute(
                "insert into processor.outbox (events) values (%s)", ["\n".join(lines[at : at + 1000])]
            )
        connection.execute("notify processor")
    empty = "select not exists (select from processor.outbox)"
    return per_second(count, lambda: wait_until(lambda: connection.execute(empty).fetchone()[0], every=0.02))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=100_000)
    parser.add_argument("--wallets", type=int, default=10_000)
    options = parser.parse_args()
    count = options.payments

    def report(what: str, rate: float) -> None:
        print(f"{what}: {rate:,.0f} a second", flush=True)

    with (
        open_rig(processes=["ingest", "processor", "ledger"]) as rig,
        psycopg.connect(rig.stack.database_url, autocommit=True) as connection,
    ):
        rig.stack.stop("processor")
        hot = rig.new_wallet("USD")
        with ThreadPoolExecutor(16) as threads:
            many = [f"many-{number}" for number in range(options.wallets)]
            list(
                threads.map(
                    lambda name: seed.fund_wallet(rig.ledger, seed.MERCHANT, name, "USD", 10**6), many
                )
            )
        for name, wallets in (("one hot wallet", [hot]), (f"{len(many):,} wallets", many)):
            snapshots = list(funding_snapshots(wallets, count))
            report(f"Ledger, {name}", through(rig, connection, "ledger", "payment-status", snapshots))
        [(journals,)] = connection.execute("select count(*) from ledger.journals where kind = 'set_aside'")
        require(
            journals == 2 * count and rig.ledger.get("/api/TrialBalance")["balanced"], "journals are missing"
        )
        report("Row-at-a-time ledger, one hot wallet", row_at_a_time_ledger(connection, count // 10))

    with (
        open_rig(processes=["ingest", "processor", "ledger"]) as rig,
        psycopg.connect(rig.stack.database_url, autocommit=True) as connection,
    ):
        rig.stack.stop("ledger")  # it has opened the wallet
        records = list(requests(seed.WALLET, count))
        report(
            "Topic intake, to admitted and published",
            through(rig, connection, "processor", "payment-requested", records),
        )
        require(
            connection.execute("select count(*) from processor.payments").fetchone()[0] == count,
            "some are missing",
        )
        report("One publisher", publisher(connection, count))
        rig.stack.stop("processor")
        bodies = batches(seed.WALLET, count, "USD")
        report(
            "Batch intake, HTTP to Kafka",
            per_second(count, lambda: rig.post_all("/api/PaymentBatches", bodies, 8)),
        )


if __name__ == "__main__":
    main()
