"""Waits until nothing more will happen without a person, so that the drill can count the damage."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from payonce.local.drill.clients import Clients
from payonce.local.simulators.client import Simulator
from payonce.local.stack import Stack
from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import load_queries, postgres_outages
from payonce.runtime.errors import Outage
from payonce.schemas.topics import Topic

_SQL = load_queries("payonce.local.drill", "idle")
# This is longer than any timer in the drill's stack, including the breaker's.
_STUCK_AFTER_SECONDS = 45


async def wait_until_idle(
    stack: Stack, simulator: Simulator, clients: Clients, report: Callable[[str], None]
) -> bool:
    """Returns False if work remains and has stopped shrinking."""
    admin = Admin(stack.settings.kafka)
    best = (-1, 0)
    progressed = reported = time.monotonic()
    quiet_looks = 0
    # A look reads several places in turn, and work can move to a place that it has already read.
    # So it takes two quiet looks in a row.
    while quiet_looks < 2:
        await asyncio.sleep(0.4)
        if time.monotonic() - progressed > _STUCK_AFTER_SECONDS:
            return False
        with suppress(Outage):
            settled, work = await ask(lambda: _count_work(stack, simulator, admin))
            work["clients"] = len(clients.busy)
            quiet_looks = 0 if any(work.values()) else quiet_looks + 1
            # Activity alone is not progress, because a call that is retried for ever also writes records.
            if (progress := (settled, -sum(work.values()))) > best:
                best, progressed = progress, time.monotonic()
            if time.monotonic() - reported > 5:
                report("Waiting for " + ", ".join(f"{n:,} {name}" for name, n in work.items() if n))
                reported = time.monotonic()
    return True


def _count_work(stack: Stack, simulator: Simulator, admin: Admin) -> tuple[int, dict[str, int]]:
    """Returns the number of settled payments, and the work that is left."""
    simulator.release()
    with postgres_outages(), psycopg.connect(stack.database_url, autocommit=True) as connection:
        [(settled, payments, checks, unpublished)] = connection.execute(_SQL["work_left"])
        positions = connection.execute(_SQL["positions"]).fetchall()
    ends = {topic: admin.ends(Topic(topic)) for topic in {topic for topic, _, _ in positions}}
    return settled, {
        "payments": payments,
        "checks": checks,
        "callbacks": simulator.summary()["callbacksToSend"],
        "records": unpublished + sum(max(0, ends[topic][at] - offset) for topic, at, offset in positions),
    }
