"""The Faust app.

`provider-result` is keyed by payment, so each copy sees only some of a provider's evidence. Every copy
tallies its share and sends the parts to a topic of one partition. The copy that holds that partition
adds them up in a windowed table, and publishes.
"""

import time
from collections import defaultdict
from typing import Any

import faust
from confluent_kafka.admin import NewTopic
from faust.types import TP
from mode import CrashingSupervisor
from pydantic import TypeAdapter, ValidationError

from payonce.monitor.credentials import credentials
from payonce.monitor.figures import (
    HORIZON_SECONDS,
    Part,
    Tally,
    Window,
    health,
    parts_of,
    runs_of,
    window_start,
)
from payonce.monitor.transport import Transport
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.topic_plan import topic_plan
from payonce.schemas.health import WINDOW_SECONDS, ProviderHealth
from payonce.schemas.topics import Topic

_GROUP = "payonce-monitor"
_PARTS = f"{_GROUP}-parts"
_CHANGELOG = f"{_GROUP}-windows-changelog"  # Faust's name for the table's topic
_GRACE_SECONDS = 4  # for a window's last records to arrive

_PART = TypeAdapter(Part)
_WINDOW = TypeAdapter(Window)


def own_topics(kafka: KafkaSettings, brokers: int) -> list[NewTopic]:
    """Replicated like Payonce's others. Not compacted, because Faust can hang on a compacted changelog."""
    model, kept_ms = topic_plan(kafka, brokers)[0], str(2 * HORIZON_SECONDS * 1000)
    config = (model.config or {}) | {"retention.ms": kept_ms, "segment.ms": kept_ms}
    return [
        NewTopic(kafka.prefix + name, 1, model.replication_factor, config=config)
        for name in (_PARTS, _CHANGELOG)
    ]


class _App(faust.App):
    def _new_transport(self) -> Transport:
        return Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        pass  # the table is in memory


class Monitor:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.app = app = _App(
            kafka.prefix + _GROUP,
            broker=[
                f"kafka://{server.strip().rpartition('://')[2]}"
                for server in kafka.bootstrap_servers.split(",")
            ],
            broker_credentials=credentials(kafka.client_config()),
            broker_session_timeout=10,
            broker_heartbeat_interval=2,
            broker_commit_interval=5,
            consumer_max_fetch_size=256 * 1024,
            stream_buffer_maxsize=16,  # each is a whole fetch
            stream_recovery_delay=0,
            agent_supervisor=CrashingSupervisor,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            topic_partitions=1,
            web_enabled=False,
        )
        raw: dict[str, Any] = {"key_serializer": "raw", "value_serializer": "raw"}
        self._health = app.topic(kafka.prefix + Topic.PROVIDER_HEALTH, **raw)
        self._parts = app.topic(kafka.prefix + _PARTS, **raw)
        self._windows: Any = app.Table("windows", default=dict, partitions=1).tumbling(
            WINDOW_SECONDS, expires=HORIZON_SECONDS
        )
        self._changed: set[tuple[str, int]] = set()
        self._published_start = 0
        app.agent(app.topic(kafka.prefix + Topic.PROVIDER_RESULT, **raw), name="tally")(self._tally)
        app.agent(self._parts, name="add_up")(self._add_up)

    @property
    def ready(self) -> bool:
        tables: Any = self.app.tables
        return tables.recovery.completed.is_set() and not self.app.rebalancing

    async def _tally(self, stream: Any) -> None:
        async for event in stream.events():
            now = time.time()
            for run in runs_of(event.value, now):
                for part in parts_of(event.message.partition, run, now):
                    await self._parts.send(value=_PART.dump_json(part), partition=0, timestamp=part.start)

    async def _add_up(self, stream: Any) -> None:
        async for value in stream:
            try:
                part = _PART.validate_json(value or b"")
            except ValidationError:
                continue
            # The part's timestamp is its window's start, which is how Faust picks the window.
            self._windows[part.provider].apply(_with_part, part)
            self._changed.add((part.provider, part.start))

    async def publish(self, now: float) -> list[ProviderHealth] | None:
        """Publishes each window that has closed or changed since the last call.

        Returns every provider's latest window, or None if that is as it was.
        """
        if not self.ready or TP(self._parts.get_topic_name(), 0) not in self.app.assignor.assigned_actives():
            self._published_start = 0
            return []
        latest = window_start(now - _GRACE_SECONDS) - WINDOW_SECONDS
        due = {(provider, start) for provider, start in self._changed if start <= latest}
        if not due and latest == self._published_start:
            return None
        self._changed -= due
        taking_over, self._published_start = not self._published_start, latest

        tallies: defaultdict[str, dict[int, Tally]] = defaultdict(dict)
        for (provider, (start, _)), stored in self._windows.table.items():
            if now - HORIZON_SECONDS < start <= latest:
                tallies[provider][int(start)] = _WINDOW.validate_python(stored).tally
        if taking_over:  # the last publisher may have counted more than it lived to publish
            due |= {(provider, start) for provider, windows in tallies.items() for start in windows}
        due |= {(provider, latest) for provider in tallies}
        for provider, start in sorted(due):
            if start > now - HORIZON_SECONDS:
                record = health(provider, start, tallies[provider]).model_dump_json(exclude_none=True)
                await self._health.send(key=provider.encode(), value=record.encode())
        return [health(provider, latest, windows) for provider, windows in tallies.items()]


def _with_part(stored: dict[str, Any], part: Part) -> Any:
    return _WINDOW.dump_python(_WINDOW.validate_python(stored).add(part), mode="json")
