"""Publishes a service's outbox to Kafka. Only one copy publishes at a time, and it catches up first."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from confluent_kafka import Message
from prometheus_client import Counter
from pydantic import TypeAdapter

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import (
    FROZEN_AFTER_SECONDS,
    Connection,
    Database,
    execute,
    fetch_all,
    fetch_value,
)
from payonce.runtime.directory_store import is_current
from payonce.runtime.errors import Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, Positions
from payonce.runtime.outbox import SQL, USE_INDEXES, unpack
from payonce.runtime.process import Process, let_work_gather
from payonce.runtime.producer import Producer
from payonce.runtime.reader import replay
from payonce.runtime.records import ForeignRecord, Read, changelog_reader, origin_of
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.telemetry import log
from payonce.runtime.topic_checks import (
    KnownKafka,
    check_lengths,
    check_topics,
    require_none_shortened,
    require_safe_settings,
)
from payonce.runtime.topic_watch import WATCH_EVERY_SECONDS, TopicWatch
from payonce.schemas.topics import Topic, topics_of

T = TypeVar("T")

_PUBLISHED = Counter("payonce_published_total", "Records published from the outbox")
# A row holds at most a few thousand records, so this many rows fit well within a transaction's timeout.
_ROWS_AT_ONCE = 16
_LARGE_WRITE = 1000  # records. After this many, waiting for more would only delay the claims among them.


@dataclass(frozen=True)
class Changelog(Generic[T]):
    """A topic that holds a service's decisions, and the functions that apply them to the database."""

    topic: Topic
    snapshots: TypeAdapter[T]
    # This runs in a transaction. Each partition's records come in order. The database may have some already.
    apply: Callable[[Connection, Sequence[T]], Awaitable[None]]
    # This runs after the topic has been read to its end.
    finish: Callable[[Connection], Awaitable[None]] | None = None


def start_publisher(
    process: Process, database: Database, *changelogs: Changelog[Any], needs_directory: bool = False
) -> None:
    """The service catches up from the changelogs in the order given.

    With `needs_directory`, the service also stays closed until the directory has caught up. None of its
    transactions can then act on an old backup's pauses, merchants or endpoints.
    """

    async def check_open() -> None:
        try:
            async with database.connection() as connection:
                await connection.execute("select require_open()")
        except Outage:
            process.readiness["caught up"] = False
            raise
        process.readiness["caught up"] = True

    # Another copy may already have opened the service. This copy must not use the database until it has
    # checked that it is connected to the right Kafka.
    database.withheld = "Kafka has not yet been checked against the database"
    process.readiness["caught up"] = False
    topics = topics_of(process.name)
    publisher = Publisher(process.settings.kafka, database, topics, changelogs, needs_directory)
    process.keep_running("publisher", publisher.lead)
    process.keep_running("readiness", check_open, pause=2)
    process.keep_running("topics", TopicWatch(process, database).check, pause=WATCH_EVERY_SECONDS)


async def stored_positions(connection: Connection, topic: str) -> Positions:
    return {
        row["partition"]: row["next_offset"]
        for row in await fetch_all(connection, SQL["positions"], topic=topic)
    }


class Publisher:
    def __init__(
        self,
        kafka: KafkaSettings,
        database: Database,
        topics: Sequence[Topic],
        changelogs: Sequence[Changelog[Any]] = (),
        needs_directory: bool = False,
    ) -> None:
        self._needs_directory = needs_directory
        self._kafka = kafka
        self._database = database
        self._topics = topics
        self._changelogs = {changelog.topic: changelog for changelog in changelogs}

    async def lead(self) -> None:
        """Waits to become the only publisher, catches up, and then publishes until an Outage.

        It takes one lock to lead and another to open the service. Closing the connection releases both.
        """
        service = self._database.service
        async with self._database.session() as connection:
            await connection.execute(f"set idle_session_timeout = '{FROZEN_AFTER_SECONDS}s'")
            await connection.execute(f"set {USE_INDEXES}")
            await self._check_kafka(connection)
            self._database.withheld = None
            while not await fetch_value(connection, SQL["try_lead"]):
                await asyncio.sleep(0.25)
            async with Producer(self._kafka, f"payonce-{service}") as producer:
                # Connecting fences the previous publisher. That must come first. Otherwise its last
                # transaction could commit after our catch-up, and we would never apply it.
                await producer.connect()
                await self._catch_up(connection)
                while self._needs_directory and not await is_current(connection):
                    await asyncio.sleep(0.05)
                await connection.execute(f"listen {service}")
                await connection.execute(SQL["open"])
                log.info("publishing", schema=service)
                while True:
                    if await self._publish(connection, producer) < _ROWS_AT_ONCE:
                        # The timeout keeps the connection from going idle, and covers a lost notification.
                        async for _ in connection.notifies(timeout=1, stop_after=1):
                            pass

    async def _check_kafka(self, connection: Connection) -> None:
        admin = Admin(self._kafka)
        known, found = await check_topics(connection, self._database.service, admin, self._topics)
        # We check before any consumer starts. Once a truncated topic has grown past our position again,
        # the loss can no longer be seen.
        consumed = {topic: facts for topic, facts in found.items() if topic not in self._changelogs}
        await check_lengths(connection, known, admin, consumed)
        await ask(lambda: require_safe_settings(admin, found))

    async def _publish(self, connection: Connection, producer: Producer) -> int:
        rows = await fetch_all(connection, SQL["read_outbox"], limit=_ROWS_AT_ONCE)
        if rows:
            records = [record for row in rows for record in unpack(row["events"])]
            reached = await producer.write(records, track=self._changelogs)
            # Move past the commit marker too. Otherwise, once retention has deleted the marker, a catch-up
            # would take its missing offset for a lost record.
            for positions in reached.values():
                positions.update({partition: offset + 1 for partition, offset in positions.items()})
            # After a crash at this point, the rows are published again. Every reader ignores repeats.
            await self._mark_published(connection, [row["id"] for row in rows], reached)
            _PUBLISHED.inc(len(records))
            full = len(rows) == _ROWS_AT_ONCE or len(records) >= _LARGE_WRITE
            await let_work_gather(len(records) // 4, full=full)  # a payment has about four records
        return len(rows)

    async def _mark_published(
        self, connection: Connection, ids: list[int], reached: Mapping[str, Positions]
    ) -> None:
        await execute(connection, SQL["mark_published"], ids=ids, reached=json.dumps(reached))

    async def _catch_up(self, connection: Connection) -> None:
        admin, applied = Admin(self._kafka), 0
        for changelog in self._changelogs.values():
            applied += await self._catch_up_from(connection, admin, changelog)
        if self._changelogs:
            log.info("caught up", topics=list(self._changelogs), snapshots=applied)

    async def _catch_up_from(self, connection: Connection, admin: Admin, changelog: Changelog[Any]) -> int:
        topic = changelog.topic
        start = await stored_positions(connection, topic)
        end = await ask(lambda: admin.ends(topic))
        require_none_shortened(KnownKafka(positions={topic: start}), {topic: end})
        if topic is Topic.DEAD_LETTER:
            # Other services write here too, so retention may have deleted records after our position.
            # Skipping them is safe: a dead letter is kept at least as long as the record that it refused.
            kept = await ask(lambda: admin.starts(topic))
            start = {partition: max(first, start.get(partition, 0)) for partition, first in kept.items()}
        read = changelog_reader(self._kafka, topic, changelog.snapshots, forbid_unknown=True)
        applied, last_progress = 0, time.monotonic()
        async with aclosing(replay(self._kafka, topic, start, end)) as batches:
            async for batch in batches:
                if batch.reached:
                    start = start | batch.reached
                    last_progress = time.monotonic()
                elif time.monotonic() - last_progress > 2 * TIMEOUT_SECONDS:
                    stuck = [partition for partition in end if start.get(partition, 0) < end[partition]]
                    raise Outage(
                        f"The catch-up is stuck on partitions {stuck} of {topic}. If Kafka is up, "
                        "a transaction is hanging there. Do not abort it: see docs/runbook.md."
                    )
                snapshots = _read_snapshots(read, topic, batch.messages)
                async with connection.transaction():
                    if snapshots:
                        await changelog.apply(connection, snapshots)
                    await self._mark_published(connection, [], {topic: batch.reached})
                applied += len(snapshots)
        if changelog.finish:
            await changelog.finish(connection)
        await self._mark_published(connection, [], {topic: end})
        return applied


def _read_snapshots(read: Read[T], topic: Topic, messages: list[Message]) -> list[T]:
    snapshots = []
    for message in messages:
        snapshot = read(message)
        if isinstance(snapshot, ForeignRecord):
            log.warning("passed over a record that is not ours", origin=str(origin_of(topic, message)))
        elif snapshot is not None:
            snapshots.append(snapshot)
    return snapshots
