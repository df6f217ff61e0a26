"""Time added to the provider's, and a checkout prompt beside other work: `python -m bench.latency`."""

import argparse
import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from statistics import median, quantiles

import confluent_kafka
import uvloop

from bench.rig import PROVIDER_SECONDS, Rig, batches, collection, open_rig, post, require, wait_until


def send_steadily(rig: Rig, path: str, bodies: list[bytes], per_second: float) -> list[tuple[float, dict]]:
    """On a fixed clock, however slow the replies. Gives each reply with the time that its request was due."""

    async def send_all() -> list[tuple[float, dict]]:
        async with rig.session() as session:
            start, sending = time.time(), []
            for number, body in enumerate(bodies):
                due = start + number / per_second
                await asyncio.sleep(due - time.time())
                sending.append((due, asyncio.create_task(post(session, path, body))))
            return [(due, await reply) for due, reply in sending]

    return uvloop.run(send_all())


def watch_successes(rig: Rig, count: int) -> dict[str, float]:
    """When an outside reader of `payment-status` first sees each payment succeed."""
    settings = {
        "bootstrap.servers": rig.stack.kafka_bootstrap,
        "group.id": "bench",
        "fetch.queue.backoff.ms": 10,
    }
    consumer, seen = confluent_kafka.Consumer(settings), {}
    partitions = range(rig.stack.settings.kafka.partitions)
    consumer.assign([confluent_kafka.TopicPartition("payment-status", number, 0) for number in partitions])
    while len(seen) < count:
        message = consumer.poll(30)
        require(message, "payments stopped")
        if b'"status":"succeeded"' in message.value():
            seen.setdefault(message.key().decode(), time.time())
    consumer.close()
    return seen


def added_time(rig: Rig, seconds: int) -> None:
    wallet, warm_up = rig.new_wallet("USD"), 500
    bodies = [batches(wallet, 1, "USD")[0] for _ in range(warm_up + 100 * seconds)]
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch_successes, rig, len(bodies))
        sent = send_steadily(rig, "/api/PaymentBatches", bodies, 100)
        seen = watching.result()
    ids = [json.loads(body)["payments"][0]["paymentId"] for body in bodies]
    added = [1000 * (seen[id_] - due - PROVIDER_SECONDS) for id_, (due, _) in zip(ids, sent, strict=True)][
        warm_up:
    ]
    rig.check_moved(0, len(bodies))
    print(
        f"Added at 100 a second: median {median(added):.0f} ms, p99 {quantiles(added, n=100)[-1]:.0f} ms",
        flush=True,
    )


def prompts(rig: Rig, beside: str, count: int) -> None:
    """From the shop's request until the provider has the push."""
    wallet = rig.new_wallet("KES")
    sent = send_steadily(rig, "/api/Payments", [collection(wallet, number) for number in range(count)], 2)
    waits = []
    for due, reply in sent:
        wait_until(lambda reply=reply: rig.simulator.calls(reply["paymentId"], "submit"))
        arrived = rig.simulator.calls(reply["paymentId"], "submit")[0]["at"]
        waits.append(1000 * (datetime.fromisoformat(arrived).timestamp() - due))
    print(f"A prompt beside {beside}: median {median(waits):.0f} ms, slowest {max(waits):.0f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--payroll", type=int, default=100_000)
    options = parser.parse_args()
    with open_rig() as rig:
        added_time(rig, options.seconds)

        rig.simulator.fault("delay", provider="increase", seconds=10)
        rig.post_all("/api/PaymentBatches", batches(rig.new_wallet("USD"), 1000, "USD"), 8)
        prompts(rig, "a bank that takes 10 s a call", options.seconds)
        rig.simulator.clear()

        payroll = batches(rig.new_wallet("KES"), options.payroll, "KES")
        with ThreadPoolExecutor(1) as thread:
            sending = thread.submit(rig.post_all, "/api/PaymentBatches", payroll, 8)
            prompts(rig, f"an M-Pesa payroll of {options.payroll:,}", 2 * options.seconds)
            sending.result()


if __name__ == "__main__":
    main()
