"""Reads the overview's charts and consumer lag in the background, so that no page waits for Kafka."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from confluent_kafka import TopicPartition
from pydantic import ValidationError

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import Database, fetch_all, load_queries
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.process import Process
from payonce.runtime.reader import Reader
from payonce.schemas.base import utc_now
from payonce.schemas.health import ProviderHealth
from payonce.schemas.topics import CONSUMES, Topic

_SQL = load_queries("payonce.console", "lag")

KEPT = timedelta(minutes=60)
_LAG_EVERY_SECONDS = 5
_LAG_STALE_AFTER = timedelta(seconds=20)
_CONSUMERS = [(process, topic) for process, topics in CONSUMES.items() for topic in topics]


@dataclass(frozen=True)
class Lag:
    process: str
    topic: str
    records: int


class KafkaFigures:
    """It keeps trying even if a topic or a right is missing, because the other pages work without Kafka."""

    def __init__(self, process: Process, database: Database) -> None:
        self._database = database
        self._kafka = process.settings.kafka
        self._admin = Admin(self._kafka)
        self._windows: defaultdict[str, dict[datetime, ProviderHealth]] = defaultdict(dict)
        self._lags: list[Lag] = []
        self._measured_at = utc_now()
        process.keep_running("console charts", self._follow_health)
        process.keep_running("console lag", self._measure_lag, pause=_LAG_EVERY_SECONDS)

    def windows(self, connector: str) -> list[ProviderHealth]:
        """Returns the connector's windows, oldest first."""
        return [window for _, window in sorted(self._windows[connector].items())]

    def lags(self) -> list[Lag]:
        """Returns nothing while Kafka does not answer, because old figures could hide a growing lag."""
        return self._lags if utc_now() - self._measured_at < _LAG_STALE_AFTER else []

    async def _follow_health(self) -> None:
        try:
            start = await ask(lambda: self._admin.positions_at(Topic.PROVIDER_HEALTH, utc_now() - KEPT))
            async with Reader(self._kafka, Topic.PROVIDER_HEALTH, "payonce-replay") as reader:
                assigned = [TopicPartition(reader.topic, *position) for position in start.items()]
                await reader.thread.call(reader.client.assign, assigned)
                while True:
                    for message in (await reader.take()).messages:
                        with contextlib.suppress(ValidationError):
                            self._keep(ProviderHealth.model_validate_json(message.value() or b""))
        except Fatal as error:
            raise Outage(str(error)) from error

    def _keep(self, window: ProviderHealth) -> None:
        windows, horizon = self._windows[window.connector], utc_now() - KEPT
        windows[window.window_start] = window
        for start in [start for start in windows if start < horizon]:
            del windows[start]

    async def _measure_lag(self) -> None:
        """Reads the consumers' positions from Postgres, and not from Kafka.

        Asking Kafka for a group's offsets can abort the whole process if the connection drops during
        the request (https://github.com/confluentinc/librdkafka/issues/4605).
        """
        with contextlib.suppress(Fatal, Outage):
            async with self._database.connection() as connection:
                rows = await fetch_all(connection, _SQL["positions"])
            read = {(row["process"], row["topic"], row["partition"]): row["next_offset"] for row in rows}
            topics = {topic for _, topic in _CONSUMERS}
            ends = await ask(lambda: {topic: self._admin.ends(topic) for topic in topics})
            self._lags = [
                Lag(
                    process,
                    topic,
                    sum(max(0, end - read.get((process, topic, at), 0)) for at, end in ends[topic].items()),
                )
                for process, topic in _CONSUMERS
            ]
            self._measured_at = utc_now()
