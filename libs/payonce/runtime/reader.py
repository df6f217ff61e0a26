"""Reads committed records from one topic, in batches."""

import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import STUCK_AFTER_SECONDS, TIMEOUT_SECONDS, ClientThread, Positions, client_config
from payonce.runtime.settings import KafkaSettings

BATCH_SIZE = 750  # a larger batch is little faster, and would delay a prompt that waits behind it


@dataclass(frozen=True)
class RecordBatch:
    messages: list[Message]
    reached: Positions  # these positions also move past transaction markers and aborted records


class Reader:
    def __init__(self, kafka: KafkaSettings, topic: str, group: str) -> None:
        self.topic = kafka.prefix + topic
        self.thread = ClientThread()
        required = {
            "group.id": kafka.prefix + group,
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "auto.offset.reset": "error",  # never skip records that retention has deleted
            "enable.auto.offset.store": False,
        }
        # How long it takes until a dead copy's partitions move to another copy. The client sends the
        # heartbeats from its own thread.
        session_ms = int(kafka.client_config().get("session.timeout.ms", 6000))
        # How long a copy that has stopped polling can hold up the rest of its group.
        rebalance_ms = max(STUCK_AFTER_SECONDS * 1000, session_ms)
        self.longest_join_seconds = 1.5 * rebalance_ms / 1000
        self.client = Consumer(
            client_config(
                kafka,
                required,
                session_timeout_ms=session_ms,
                heartbeat_interval_ms=1000,
                max_poll_interval_ms=rebalance_ms,
                partition_assignment_strategy="cooperative-sticky",
                auto_commit_interval_ms=1000,
                # These limit memory use when there is a backlog. Fetched data is compressed, and becomes
                # about ten times larger when it is unpacked.
                queued_min_messages=2 * BATCH_SIZE,
                max_partition_fetch_bytes=128 * 1024,
                fetch_queue_backoff_ms=10,
                fetch_error_backoff_ms=100,
                socket_timeout_ms=10_000,
            )
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.thread.close(self.client.close)

    async def take(self, wait_seconds: float = 0.5, most: int = BATCH_SIZE) -> RecordBatch:
        """Waits for one record, then takes whatever else is there, up to `most` records."""
        return await self.thread.call(self._take, wait_seconds, most)

    def _take(self, wait_seconds: float, most: int) -> RecordBatch:
        batch = RecordBatch([], {})
        first = self.client.poll(wait_seconds)
        for message in [] if first is None else [first, *self.client.consume(most - 1, 0)]:
            error, partition, offset = message.error(), message.partition() or 0, message.offset() or 0
            if error is None:
                batch.messages.append(message)
                batch.reached[partition] = offset + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                batch.reached[partition] = offset
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise Fatal(
                    f"Partition {partition} of {self.topic} no longer holds the records that the database "
                    "needs next: retention dropped them, or the topic was made again. "
                    "Restore a newer copy of the database (docs/restores.md)."
                )
            else:
                raise KafkaException(error)
        return batch


async def replay(
    kafka: KafkaSettings, topic: str, start: Positions, end: Positions
) -> AsyncGenerator[RecordBatch, None]:
    """Yields every record from `start` (by default 0) up to `end`, without joining a consumer group.

    If nothing arrives for a moment, it yields an empty batch. The caller can then give up, or show that it is
    still alive.
    """
    unread = {partition for partition in end if start.get(partition, 0) < end[partition]}
    if not unread:
        return
    async with Reader(kafka, topic, "payonce-replay") as reader:
        assigned = [TopicPartition(reader.topic, partition, start.get(partition, 0)) for partition in unread]
        await reader.thread.call(reader.client.assign, assigned)
        while unread:
            batch = await reader.take()
            reached = {partition: min(offset, end[partition]) for partition, offset in batch.reached.items()}
            unread -= {partition for partition, offset in reached.items() if offset == end[partition]}
            wanted = [one for one in batch.messages if (one.offset() or 0) < end[one.partition() or 0]]
            yield RecordBatch(wanted, reached)


async def replay_all(
    kafka: KafkaSettings, topic: str, start: Positions, end: Positions
) -> AsyncGenerator[RecordBatch, None]:
    """Like `replay`, but raises Outage if the broker sends nothing for a long time."""
    last_progress = time.monotonic()
    async with aclosing(replay(kafka, topic, start, end)) as batches:
        async for batch in batches:
            if batch.reached:
                yield batch
                last_progress = time.monotonic()
            elif time.monotonic() - last_progress > 3 * TIMEOUT_SECONDS:
                raise Outage(f"Kafka stopped serving {topic}")


async def read_offsets(
    kafka: KafkaSettings, topic: str, partition: int, offsets: Collection[int]
) -> AsyncGenerator[list[Message], None]:
    """Yields the records at these offsets of one partition, in batches. It skips deleted records."""
    admin = Admin(kafka)
    first, end = await ask(
        lambda: (admin.starts(topic).get(partition, 0), admin.ends(topic).get(partition, 0))
    )
    if wanted := {offset for offset in offsets if first <= offset < end}:
        span = {partition: min(wanted)}, {partition: max(wanted) + 1}
        async with aclosing(replay_all(kafka, topic, *span)) as batches:
            async for batch in batches:
                yield [message for message in batch.messages if message.offset() in wanted]
