"""Waits until nothing more will happen without a person. It only chooses the moment to judge."""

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

_SQL = load_queries("payonce.local.drill", "rest")
# Longer than any timer of the drill's stack, the breaker's included.
_STUCK_AFTER_SECONDS = 45


async def wait_for_rest(
    stack: Stack, simulator: Simulator, clients: Clients, report: Callable[[str], None]
) -> bool:
    """False if work remains, and has stopped shrinking."""
    admin = Admin(stack.settings.kafka)
    best = (-1, 0)
    progressed = reported = time.monotonic()
    quiet_looks = 0
    while quiet_looks < 2:  # one look is not one instant, and work can pass from a later place to an earlier
        await asyncio.sleep(0.4)
        if time.monotonic() - progressed > _STUCK_AFTER_SECONDS:
            return False
        with suppress(Outage):
            settled, work = await ask(lambda: _look(stack, simulator, admin))
            work["clients"] = len(clients.busy)
            quiet_looks = 0 if any(work.values()) else quiet_looks + 1
            # Mere activity is no progress: a call that is retried for ever also writes records.
            if (progress := (settled, -sum(work.values()))) > best:
                best, progressed = progress, time.monotonic()
            if time.monotonic() - reported > 5:
                report("Waiting for " + ", ".join(f"{n:,} {name}" for name, n in work.items() if n))
                reported = time.monotonic()
    return True


def _look(stack: Stack, simulator: Simulator, admin: Admin) -> tuple[int, dict[str, int]]:
    """How many payments are settled, and the work that is left."""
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
