"""Passes a topic's records to a service, with one Postgres transaction for each batch.

The same transaction stores the offsets. Payonce never reads Kafka's own committed offsets.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from prometheus_client import Counter, Gauge

from payonce.runtime.database import Database, execute
from payonce.runtime.errors import Outage
from payonce.runtime.kafka import Positions
from payonce.runtime.outbox import SQL, Change, changing
from payonce.runtime.process import Process, let_work_gather
from payonce.runtime.publisher import stored_positions
from payonce.runtime.reader import BATCH_SIZE, Reader
from payonce.runtime.records import INVALID_RECORD, ForeignRecord, Read, Record, refuse
from payonce.schemas.topics import Topic

T = TypeVar("T")

_CONSUMED = Counter("payonce_consumed_total", "Records read", ["topic"])
_LAG = Gauge("payonce_consumer_lag", "Offsets that this copy has still to read", ["topic"])
_CHECK_EVERY_SECONDS = 2
_SKIP_UNWANTED_SECONDS = 0.5
_FULL_BATCH = BATCH_SIZE * 4 // 5  # filling the last places would take many small reads
# The shortest time between two small batches. A single record is still handled at once, but a steady flow of
# records shares transactions. One transaction for each record would use all the CPU.
_SMALL_BATCH_INTERVAL_SECONDS = 0.03
# If Postgres is unreachable for this long, the copy leaves the consumer group. Its partitions can then go to
# a copy that can reach Postgres.
_COMMIT_RETRY_SECONDS = 5


Handler = Callable[[Change, Sequence[Record[T]]], Awaitable[None]]


def start_consumer(
    process: Process,
    database: Database,
    topic: Topic,
    read: Read[T],
    handle: Handler[T],
    *,
    after_commit: Callable[[], None] = lambda: None,
) -> None:
    """Starts a loop that passes the topic's records to `handle`, one batch at a time.

    After an Outage, `handle` may get the same batch again, so it must act only through its Change.
    A ForeignRecord record goes to `dead-letter` and not to `handle`.
    """
    process.readiness[topic] = False
    # Make a new consumer after each Outage. The abandoned Kafka client may still call its callbacks, and must
    # not revoke the new consumer's partitions.
    process.keep_running(topic, lambda: _Consumer(process, database, topic, read, handle, after_commit).run())


class _OffsetMismatch(Exception):
    """The stored offset is not where this copy was reading."""


@dataclass
class _Consumer(Generic[T]):
    process: Process
    database: Database
    topic: Topic
    read: Read[T]
    handle: Handler[T]
    after_commit: Callable[[], None]

    def __post_init__(self) -> None:
        self._positions: Positions = {}  # only for the partitions that are assigned to this copy

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self.process.readiness[self.topic] = False
        revoked: list[bool] = []
        joining_since: float | None = None
        await self._stored_positions([])  # join the group only if the database is reachable

        def on_assign(client: confluent_kafka.Consumer, partitions: list[TopicPartition]) -> None:
            nonlocal joining_since
            numbers = [one.partition for one in partitions]
            stored = asyncio.run_coroutine_threadsafe(self._stored_positions(numbers), loop).result()
            for one in partitions:
                self._positions[one.partition] = stored[one.partition]
                one.offset = stored[one.partition] or OFFSET_BEGINNING
            client.incremental_assign(partitions)
            # Every rebalance ends with this callback, even for a standby copy that gets no partitions.
            self.process.readiness[self.topic], joining_since = True, None

        def on_revoke(_: confluent_kafka.Consumer, partitions: list[TopicPartition]) -> None:
            nonlocal joining_since
            joining_since = time.monotonic()
            for one in partitions:
                self._positions.pop(one.partition, None)
            revoked.append(True)

        group = f"payonce-{self.process.name}-{self.topic}"
        async with Reader(self.process.settings.kafka, self.topic, group) as reader:
            reader.client.subscribe([reader.topic], on_assign=on_assign, on_revoke=on_revoke)
            checked = joining_since = time.monotonic()
            while True:
                revoked.clear()
                records, reached = await self._take_wanted(reader)
                next_batch_at = time.monotonic() + _SMALL_BATCH_INTERVAL_SECONDS
                try:
                    # If a partition was revoked and assigned again during the poll, the batch could start
                    # after the stored offset and skip records.
                    if revoked and reached:
                        raise _OffsetMismatch
                    await self._commit_with_retries(records, reached)
                except _OffsetMismatch:
                    await self._seek_to_stored(reader, everything=True)
                await _pace(len(records))
                if 0 < len(records) < _FULL_BATCH:
                    await asyncio.sleep(next_batch_at - time.monotonic())
                # A commit notices a restored database, because it compares the stored offsets with ours. An
                # idle partition has no commits, so we also compare them on a timer.
                if time.monotonic() - checked > _CHECK_EVERY_SECONDS:
                    await self._seek_to_stored(reader, everything=False)
                    await reader.thread.call(self._report_lag, reader)
                    checked = time.monotonic()
                # The Kafka client would wait for ever to join its group, and report no error.
                if joining_since and time.monotonic() - joining_since > reader.longest_join_seconds:
                    raise Outage(f"Kafka has not let this copy join the group {group}")

    async def _take_wanted(self, reader: Reader) -> tuple[list[Record[Any]], Positions]:
        """Returns the records that the service wants, and the offsets reached.

        Only wanted records count towards the size of a batch. Transaction markers and unwanted records are
        not worth a Postgres transaction of their own. If there are only those, it keeps reading for a moment.
        """
        wanted: list[Record[Any]] = []
        reached: Positions = {}
        deadline = time.monotonic() + _SKIP_UNWANTED_SECONDS
        while True:
            room = BATCH_SIZE - len(wanted)
            batch = await (reader.take(0, room) if wanted else reader.take())
            _CONSUMED.labels(self.topic).inc(len(batch.messages))
            reached |= batch.reached
            wanted += [
                Record(event, message, self.topic)
                for message in batch.messages
                if (event := self.read(message)) is not None
            ]
            if len(wanted) >= _FULL_BATCH or not batch.reached or time.monotonic() > deadline:
                return wanted, reached
            if not wanted:
                await _pace(len(batch.messages))
            elif len(batch.messages) < room // 2:  # no more are waiting
                return wanted, reached

    async def _stored_positions(self, partitions: list[int]) -> Positions:
        async with self.database.connection() as connection:
            stored = await stored_positions(connection, self.topic)
            if not stored.keys() >= set(partitions):
                await execute(connection, SQL["add_partitions"], topic=self.topic, partitions=partitions)
                stored = await stored_positions(connection, self.topic)
            return stored

    async def _seek_to_stored(self, reader: Reader, *, everything: bool) -> None:
        """Seeks to the stored offset of each partition whose position differs from it.

        After a batch was dropped, set `everything` to seek in every partition.
        """
        stored = await self._stored_positions(list(self._positions))
        for partition, position in list(self._positions.items()):
            if everything or stored[partition] != position:
                target = TopicPartition(reader.topic, partition, stored[partition] or OFFSET_BEGINNING)
                await reader.thread.call(reader.client.seek, target)
                self._positions[partition] = stored[partition]

    def _report_lag(self, reader: Reader) -> None:
        held = [TopicPartition(reader.topic, *position) for position in self._positions.items()]
        ends = [reader.client.get_watermark_offsets(one, cached=True)[1] for one in held]
        _LAG.labels(self.topic).set(
            sum(max(0, end - one.offset) for end, one in zip(ends, held, strict=True))
        )
        if held:
            reader.client.store_offsets(offsets=held)  # only for external lag monitors; we never read them

    async def _commit_with_retries(self, taken: list[Record[Any]], ends: Positions) -> None:
        reached = {
            partition: offset
            for partition, offset in ends.items()
            if offset > self._positions.get(partition, offset)
        }
        records = [record for record in taken if record.message.partition() in reached]
        deadline = time.monotonic() + _COMMIT_RETRY_SECONDS
        while reached:
            try:
                await self._commit(records, reached)
            except Outage:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.1)
            else:
                self._positions.update(reached)
                self.after_commit()
                return

    async def _commit(self, records: list[Record[Any]], reached: Positions) -> None:
        expected = json.dumps({partition: self._positions[partition] for partition in reached})
        async with changing(self.database) as change:
            moved = await execute(
                change.connection,
                SQL["advance"],
                topic=self.topic,
                expected=expected,
                reached=json.dumps(reached),
            )
            if moved != len(reached):
                raise _OffsetMismatch
            valid = []
            for record in records:
                if isinstance(record.event, ForeignRecord):
                    refuse(change, record, INVALID_RECORD, record.event.cause)
                else:
                    valid.append(record)
            if valid:
                await self.handle(change, valid)


async def _pace(records: int) -> None:
    await let_work_gather(records, full=records >= _FULL_BATCH)
