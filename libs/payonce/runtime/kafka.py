"""What all our Kafka clients share: constants, settings, and a thread for their blocking calls."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, ParamSpec, TypeVar

from confluent_kafka import KafkaException

from payonce.runtime.errors import Outage
from payonce.runtime.settings import KafkaSettings

P = ParamSpec("P")
T = TypeVar("T")

TIMEOUT_SECONDS = 10
# We give up on a call after this long. Some of the client's calls have no timeout, and by default a consumer
# group waits five minutes for a stuck member.
STUCK_AFTER_SECONDS = 20

# The next offset to read, by partition.
Positions = dict[int, int]


def kafka_time(moment: datetime) -> int:
    """Returns the Kafka timestamp for `moment`. Kafka keeps only whole milliseconds."""
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1)


def client_config(kafka: KafkaSettings, required: dict[str, Any], **tuning: Any) -> dict[str, Any]:
    """The user's settings override our `tuning`. They never override `required`, which safety needs."""
    defaults = {
        "logger": logging.getLogger("kafka"),
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 1000,
        "socket.connection.setup.timeout.ms": 5000,
        "retry.backoff.ms": 10,
        "enable.metrics.push": False,
        **{name.replace("_", "."): value for name, value in tuning.items()},
    }
    return defaults | kafka.client_config() | required


class ClientThread:
    """Runs a blocking client's calls one at a time, and turns its errors into `Outage`."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "kafka")

    async def call(self, function: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        try:
            async with asyncio.timeout(STUCK_AFTER_SECONDS):
                return await asyncio.wrap_future(self._executor.submit(function, *arguments, **named))
        except TimeoutError:
            raise Outage(f"Kafka: the client is stuck in {function.__name__}") from None
        except KafkaException as error:
            raise Outage(f"Kafka: {error}") from error

    async def close(self, last: Callable[[], object]) -> None:
        """Runs `last` after any call in progress. It waits only briefly, because the broker may be down."""
        closing = asyncio.wrap_future(self._executor.submit(last))
        self._executor.shutdown(wait=False)
        await asyncio.wait([closing], timeout=2)
