"""Watches a running service's topics. It stops the service if one is lost, and reports a stalled consumer."""

import time
from collections.abc import Mapping

from prometheus_client import Gauge

from payonce.runtime.admin import Admin, TopicFacts, ask
from payonce.runtime.database import Database
from payonce.runtime.kafka import Positions
from payonce.runtime.process import Process
from payonce.runtime.telemetry import log
from payonce.runtime.topic_checks import check_lengths, check_topics
from payonce.schemas.topics import CONSUMES, Topic, topics_of

WATCH_EVERY_SECONDS = 4
STALLED_AFTER_SECONDS = 10  # a dead copy's partitions move to another copy sooner than this

_STALLED = Gauge(
    "payonce_consumer_stalled_seconds", "How long a consumer has stood still while records wait", ["topic"]
)

# For each partition in which records wait: the consumer's position, and when it was first seen there.
Standstills = dict[int, tuple[int, float]]


def standstills(before: Standstills, positions: Positions, ends: Positions, now: float) -> Standstills:
    """A partition keeps its earlier time only if its consumer has not moved since `before`."""
    waiting = {
        number: positions.get(number, 0) for number, end in ends.items() if positions.get(number, 0) < end
    }
    return {
        number: before[number] if number in before and before[number][0] == position else (position, now)
        for number, position in waiting.items()
    }


class TopicWatch:
    """Compares the offsets in Postgres with Kafka. So it sees any copy's stall, and an unread partition."""

    def __init__(self, process: Process, database: Database) -> None:
        self._process = process
        self._database = database
        self._admin = Admin(process.settings.kafka)
        self._standstills: dict[Topic, Standstills] = {topic: {} for topic in CONSUMES[process.name]}

    async def check(self) -> None:
        async with self._database.connection() as connection:
            known, found = await check_topics(
                connection, self._database.service, self._admin, topics_of(self._process.name)
            )
            consumed = {topic: found[topic] for topic in self._standstills}
            ends = await check_lengths(connection, known, self._admin, consumed)
        now = time.monotonic()
        for topic, before in self._standstills.items():
            self._standstills[topic] = standstills(before, known.positions.get(topic, {}), ends[topic], now)
        for topic in self._standstills:
            await self._report(topic, consumed, now)

    async def _report(self, topic: Topic, consumed: Mapping[Topic, TopicFacts], now: float) -> None:
        still = self._standstills[topic]
        partition = min(still, key=lambda number: still[number][1], default=None)
        seconds = 0 if partition is None else now - still[partition][1]
        _STALLED.labels(topic).set(seconds)
        if partition is None or seconds < STALLED_AFTER_SECONDS:
            self._process.warnings.pop(topic, None)
            return
        position = still[partition][0]
        warning = (
            f"Records wait on {topic}, and nothing was read from partition {partition} for {seconds:.0f} s."
        )
        committed = await ask(lambda: self._admin.ends_of({topic: consumed[topic]}, committed=True))
        if committed[topic][partition] <= position:
            warning += " A producer has left a transaction open there. See docs/runbook.md."
        if topic not in self._process.warnings:
            log.warning("a consumer is stalled", cause=warning)
        self._process.warnings[topic] = warning
