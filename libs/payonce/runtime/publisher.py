"""Moves a service's outbox to Kafka. One copy at a time does so, after it has caught up."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from confluent_kafka import Message
from prometheus_client import Counter
from pydantic import TypeAdapter, ValidationError

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import (
    FROZEN_AFTER_SECONDS,
    Connection,
    Database,
    execute,
    fetch_all,
    fetch_one,
    fetch_value,
)
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, Positions
from payonce.runtime.outbox import SQL, unpack
from payonce.runtime.process import Process, let_work_gather
from payonce.runtime.producer import Producer
from payonce.runtime.reader import replay
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.telemetry import log
from payonce.schemas.topics import Topic

T = TypeVar("T")

_PUBLISHED = Counter("payonce_published_total", "Records published from the outbox")
# A row is a few thousand records at most, so a Kafka transaction stays far inside its timeout.
_ROWS_AT_ONCE = 16


@dataclass(frozen=True)
class Changelog(Generic[T]):
    """The topic that carries a service's snapshots, and how to take them back in."""

    topic: Topic
    snapshots: TypeAdapter[T]
    # Runs in a transaction. Snapshots come in each partition's order, and some may be known already.
    apply: Callable[[Connection, Sequence[T]], Awaitable[None]]


def start_publisher(process: Process, database: Database, changelog: Changelog[Any] | None) -> None:
    async def check_open() -> None:
        try:
            async with database.connection() as connection:
                await connection.execute("select require_open()")
        except Outage:
            process.readiness["caught up"] = False
            raise
        process.readiness["caught up"] = True

    # Another copy may be holding the service open, so a copy with the wrong Kafka must keep itself out.
    database.withheld = "Kafka has not yet been checked against the database"
    process.readiness["caught up"] = False
    process.keep_running("publisher", Publisher(process.settings.kafka, database, changelog).lead)
    process.keep_running("readiness", check_open, pause=2)


async def check_deployment(connection: Connection, cluster_id: str, prefix: str) -> None:
    """Offsets mean nothing on another cluster, and its topics would not know what has been paid."""
    await execute(connection, SQL["remember_deployment"], cluster_id=cluster_id, prefix=prefix)
    known = await fetch_one(connection, SQL["deployment"])
    if known and known != {"cluster_id": cluster_id, "prefix": prefix}:
        raise Fatal(
            f"This database belongs to Kafka cluster {known['cluster_id']} with prefix '{known['prefix']}', "
            f"not to {cluster_id} with '{prefix}'. Check the PAYONCE_KAFKA__ settings."
        )


async def stored_positions(connection: Connection, topic: str) -> Positions:
    return {
        row["partition"]: row["next_offset"]
        for row in await fetch_all(connection, SQL["positions"], topic=topic)
    }


class Publisher:
    def __init__(self, kafka: KafkaSettings, database: Database, changelog: Changelog[Any] | None) -> None:
        self._kafka = kafka
        self._database = database
        self._changelog = changelog
        self._topic = changelog.topic if changelog else None

    async def lead(self) -> None:
        """Waits for its turn, then publishes until an Outage. Both locks end with the connection."""
        service = self._database.service
        async with self._database.session() as connection:
            await connection.execute(f"set idle_session_timeout = '{FROZEN_AFTER_SECONDS}s'")
            await check_deployment(connection, await ask(Admin(self._kafka).cluster_id), self._kafka.prefix)
            self._database.withheld = None
            while not await fetch_value(connection, SQL["try_lead"]):
                await asyncio.sleep(0.25)
            async with Producer(self._kafka, f"payonce-{service}") as producer:
                # Fence first: a predecessor's transaction that landed after the catch-up would be missed.
                await producer.connect()
                if self._changelog:
                    await self._catch_up(connection, self._changelog)
                await connection.execute(f"listen {service}")
                await connection.execute(SQL["open"])
                log.info("publishing")
                while True:
                    if await self._publish(connection, producer) < _ROWS_AT_ONCE:
                        # The timeout is the heartbeat, and the backstop for a lost notification.
                        async for _ in connection.notifies(timeout=1, stop_after=1):
                            pass

    async def _publish(self, connection: Connection, producer: Producer) -> int:
        rows = await fetch_all(connection, SQL["read_outbox"], limit=_ROWS_AT_ONCE)
        if rows:
            records = [record for row in rows for record in unpack(row["events"])]
            reached = await producer.write(records, track=self._topic)
            # Past the commit marker too: once retention has dropped it, its offset would look like a loss.
            reached = {partition: offset + 1 for partition, offset in reached.items()}
            # A crash here publishes the rows again, which changes nothing.
            await self._mark(connection, [row["id"] for row in rows], reached)
            _PUBLISHED.inc(len(records))
            await let_work_gather(len(records) // 4, full=len(rows) == _ROWS_AT_ONCE)  # four to a payment
        return len(rows)

    async def _mark(self, connection: Connection, ids: list[int], reached: Positions) -> None:
        await execute(
            connection, SQL["mark_published"], ids=ids, topic=self._topic, reached=json.dumps(reached)
        )

    async def _catch_up(self, connection: Connection, changelog: Changelog[Any]) -> None:
        start = await stored_positions(connection, changelog.topic)
        end = await ask(lambda: Admin(self._kafka).ends(changelog.topic))
        if any(offset > end.get(partition, 0) for partition, offset in start.items()):
            raise Fatal(
                f"The database is ahead of {changelog.topic}: Kafka has lost records that it acknowledged."
            )
        applied, last_progress = 0, time.monotonic()
        async with aclosing(replay(self._kafka, changelog.topic, start, end)) as batches:
            async for batch in batches:
                if batch.reached:
                    start = start | batch.reached
                    last_progress = time.monotonic()
                elif time.monotonic() - last_progress > 2 * TIMEOUT_SECONDS:
                    stuck = [partition for partition in end if start.get(partition, 0) < end[partition]]
                    raise Outage(
                        f"The catch-up is stuck on partitions {stuck} of {changelog.topic}. If Kafka is up, "
                        "a transaction is hanging there. Do not abort it: see docs/runbook.md."
                    )
                snapshots = _read_snapshots(changelog, batch.messages)
                async with connection.transaction():
                    if snapshots:
                        await changelog.apply(connection, snapshots)
                    await self._mark(connection, [], batch.reached)
                applied += len(snapshots)
        log.info("caught up", topic=changelog.topic, snapshots=applied)


def _read_snapshots(changelog: Changelog[T], messages: list[Message]) -> list[T]:
    snapshots = []
    for message in messages:
        try:
            snapshots.append(changelog.snapshots.validate_json(message.value() or b""))
        except ValidationError as error:
            where = f"{changelog.topic}:{message.partition()}:{message.offset()}"
            # Passing over a snapshot of ours could pay twice. Stray bytes say nothing about any payment.
            if any(fault["loc"][-1:] == ("schemaVersion",) for fault in error.errors()):
                raise Fatal(
                    f"The snapshot at {where} is from a newer release. Upgrade this service."
                ) from None
            log.warning("passed over a record that is no snapshot", origin=where)
    return snapshots
