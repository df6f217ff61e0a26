"""Reads a topic for a person who is waiting."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from payonce.runtime.errors import Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, Positions
from payonce.runtime.reader import Batch, replay
from payonce.runtime.settings import KafkaSettings


async def replay_all(
    kafka: KafkaSettings, topic: str, start: Positions, end: Positions
) -> AsyncGenerator[Batch, None]:
    """`replay`, for a caller that would rather have an Outage than wait on a broker that has gone quiet."""
    last_progress = time.monotonic()
    async with aclosing(replay(kafka, topic, start, end)) as batches:
        async for batch in batches:
            if batch.reached:
                yield batch
                last_progress = time.monotonic()
            elif time.monotonic() - last_progress > 3 * TIMEOUT_SECONDS:
                raise Outage(f"Kafka stopped serving {topic}")
