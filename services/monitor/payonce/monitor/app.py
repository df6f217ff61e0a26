"""The Faust app.

`provider-result` is keyed by payment, so each copy sees only some of a connector's evidence. Every copy
counts what it sees, and sends its subtotals to a topic that has one partition. The copy that reads that
partition adds them up in a windowed table, and publishes the totals on `provider-health`.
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
    CallCounts,
    Subtotal,
    Window,
    count_evidence,
    health,
    split_by_second,
    window_start,
)
from payonce.monitor.transport import Transport
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.topic_plan import topic_plan
from payonce.schemas.health import WINDOW_SECONDS, ProviderHealth
from payonce.schemas.topics import Topic

_GROUP = "payonce-monitor"
_SUBTOTALS_TOPIC = f"{_GROUP}-parts"
_CHANGELOG = f"{_GROUP}-windows-changelog"  # Faust's name for the table's topic
_GRACE_SECONDS = 4  # the time allowed for a window's last records to arrive

_SUBTOTAL = TypeAdapter(Subtotal)
_WINDOW = TypeAdapter(Window)


def own_topics(kafka: KafkaSettings, brokers: int) -> list[NewTopic]:
    """The monitor's two internal topics, which are replicated like Payonce's other topics.

    They are not compacted, because Faust can hang on a compacted changelog.
    """
    model, kept_ms = topic_plan(kafka, brokers)[0], str(2 * HORIZON_SECONDS * 1000)
    config = (model.config or {}) | {"retention.ms": kept_ms, "segment.ms": kept_ms}
    return [
        NewTopic(kafka.prefix + name, 1, model.replication_factor, config=config)
        for name in (_SUBTOTALS_TOPIC, _CHANGELOG)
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
            stream_buffer_maxsize=16,  # each item in the buffer is a whole fetch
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
        self._subtotals = app.topic(kafka.prefix + _SUBTOTALS_TOPIC, **raw)
        self._windows: Any = app.Table("windows", default=dict, partitions=1).tumbling(
            WINDOW_SECONDS, expires=HORIZON_SECONDS
        )
        self._changed: set[tuple[str, int]] = set()
        self._published_start = 0
        app.agent(app.topic(kafka.prefix + Topic.PROVIDER_RESULT, **raw), name="tally")(self._tally)
        app.agent(self._subtotals, name="add_up")(self._add_up)

    @property
    def ready(self) -> bool:
        tables: Any = self.app.tables
        return tables.recovery.completed.is_set() and not self.app.rebalancing

    async def _tally(self, stream: Any) -> None:
        async for event in stream.events():
            now = time.time()
            for run in split_by_second(event.value, now):
                for subtotal in count_evidence(event.message.partition, run, now):
                    await self._subtotals.send(
                        value=_SUBTOTAL.dump_json(subtotal), partition=0, timestamp=subtotal.start
                    )

    async def _add_up(self, stream: Any) -> None:
        async for value in stream:
            try:
                subtotal = _SUBTOTAL.validate_json(value or b"")
            except ValidationError:
                continue
            # Faust picks the window by the record's timestamp, which `_tally` set to the window's start.
            self._windows[subtotal.connector].apply(_with_subtotal, subtotal)
            self._changed.add((subtotal.connector, subtotal.start))

    async def publish(self, now: float) -> list[ProviderHealth] | None:
        """Publishes each window that has closed or changed since the last call.

        Returns the latest window of every connector, or None if nothing has changed.
        """
        if (
            not self.ready
            or TP(self._subtotals.get_topic_name(), 0) not in self.app.assignor.assigned_actives()
        ):
            self._published_start = 0
            return []
        latest = window_start(now - _GRACE_SECONDS) - WINDOW_SECONDS
        due = {(connector, start) for connector, start in self._changed if start <= latest}
        if not due and latest == self._published_start:
            return None
        self._changed -= due
        taking_over, self._published_start = not self._published_start, latest

        tallies: defaultdict[str, dict[int, CallCounts]] = defaultdict(dict)
        for (connector, (start, _)), stored in self._windows.table.items():
            if now - HORIZON_SECONDS < start <= latest:
                tallies[connector][int(start)] = _WINDOW.validate_python(stored).tally
        if taking_over:  # the previous copy may have stopped before it published all that it counted
            due |= {(connector, start) for connector, windows in tallies.items() for start in windows}
        due |= {(connector, latest) for connector in tallies}
        for connector, start in sorted(due):
            if start > now - HORIZON_SECONDS:
                record = health(connector, start, tallies[connector]).model_dump_json(exclude_none=True)
                await self._health.send(key=connector.encode(), value=record.encode())
        return [health(connector, latest, windows) for connector, windows in tallies.items()]


def _with_subtotal(stored: dict[str, Any], subtotal: Subtotal) -> Any:
    return _WINDOW.dump_python(_WINDOW.validate_python(stored).add(subtotal), mode="json")
