"""What the overview shows of Kafka, gathered in the background so that no page waits for a broker."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from pydantic import ValidationError

from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS
from payonce.runtime.process import Process
from payonce.runtime.reader import Reader
from payonce.schemas.base import utc_now
from payonce.schemas.health import ProviderHealth
from payonce.schemas.topics import Topic

KEPT = timedelta(minutes=60)
_LAG_EVERY_SECONDS = 5
_LAG_STALE_AFTER = timedelta(seconds=20)
_CONSUMERS = (
    ("processor", Topic.PAYMENT_REQUESTED),
    ("processor", Topic.PROMPT_REQUESTED),
    ("processor", Topic.LEDGER_RESULT),
    ("processor", Topic.PROVIDER_RESULT),
    ("ledger", Topic.PAYMENT_STATUS),
    ("recovery", Topic.NEEDS_RECOVERY),
    ("recovery", Topic.PAYMENT_STATUS),
    ("webhooks", Topic.PAYMENT_STATUS),
)


@dataclass(frozen=True)
class Lag:
    process: str
    topic: str
    records: int


class Watch:
    """A chart is never a reason to stop recovery, so even a missing topic or right is only waited out."""

    def __init__(self, process: Process) -> None:
        self._kafka = process.settings.kafka
        self._admin = Admin(self._kafka)
        self._windows: defaultdict[str, dict[datetime, ProviderHealth]] = defaultdict(dict)
        self._lags: list[Lag] = []
        self._measured_at = utc_now()
        process.keep_running("console charts", self._follow_health)
        process.keep_running("console lag", self._measure_lag, pause=_LAG_EVERY_SECONDS)

    def windows(self, provider: str) -> list[ProviderHealth]:
        """Oldest first."""
        return [window for _, window in sorted(self._windows[provider].items())]

    def lags(self) -> list[Lag]:
        """Empty while Kafka does not answer, since old figures would look like good news."""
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
        windows, horizon = self._windows[window.provider], utc_now() - KEPT
        windows[window.window_start] = window
        for start in [start for start in windows if start < horizon]:
            del windows[start]

    async def _measure_lag(self) -> None:
        with contextlib.suppress(Fatal, Outage):
            self._lags = await ask(self._read_lags)
            self._measured_at = utc_now()

    def _read_lags(self) -> list[Lag]:
        ends = {topic: self._admin.ends(topic) for topic in {topic for _, topic in _CONSUMERS}}
        lags = []
        for process, topic in _CONSUMERS:
            group = ConsumerGroupTopicPartitions(f"{self._kafka.prefix}payonce-{process}-{topic}")
            [answer] = self._admin.client.list_consumer_group_offsets(
                [group], request_timeout=TIMEOUT_SECONDS / 2
            ).values()
            read = {one.partition: max(0, one.offset) for one in answer.result().topic_partitions or ()}
            behind = sum(max(0, end - read.get(partition, 0)) for partition, end in ends[topic].items())
            lags.append(Lag(process, topic, behind))
        return lags
