"""Reads facts about the Kafka cluster, and creates Payonce's topics on it. These calls block."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import NamedTuple, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, Positions, client_config, kafka_time
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.topic_plan import topic_plan, with_cluster_defaults
from payonce.schemas.topics import Topic

T = TypeVar("T")

_WAIT_SECONDS = TIMEOUT_SECONDS / 2
_BY_TIME = type(OffsetSpec.for_timestamp(0))
_REFUSED_SETTINGS = {
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
}


class TopicFacts(NamedTuple):
    topic_id: str
    partitions: int
    copies: int


async def ask(question: Callable[[], T]) -> T:
    """Runs one of the blocking calls below without holding up the event loop."""
    try:
        return await asyncio.to_thread(question)
    except KafkaException as error:
        raise Outage(f"Kafka: {error}") from error


def _code(error: KafkaException) -> int:
    return int(error.args[0].code())


class Admin:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.kafka = kafka
        self.client = AdminClient(client_config(kafka, {"allow.auto.create.topics": False}))

    def _metadata(self) -> ClusterMetadata:
        self.client.poll(0)  # delivers the client's log lines, which would otherwise pile up
        return self.client.list_topics(timeout=_WAIT_SECONDS)

    def cluster_id(self) -> str:
        return str(self._metadata().cluster_id)

    def missing_topics(self) -> list[NewTopic]:
        metadata = self._metadata()
        plan = topic_plan(self.kafka, len(metadata.brokers))
        return [topic for topic in plan if topic.topic not in metadata.topics]

    def create_topics(self) -> dict[Topic, TopicFacts]:
        """Creates the missing topics, and describes all the topics."""
        if missing := self.missing_topics():
            with ThreadPoolExecutor(len(missing)) as threads:
                list(threads.map(self.create_topic, missing))
        # The brokers learn of a new topic a moment after it is made.
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(found := self.describe(Topic)) < len(Topic):
            if time.monotonic() > deadline:
                raise Outage("Kafka does not show the topics that were just made")
            time.sleep(0.05)
        return found

    def create_topic(self, topic: NewTopic) -> None:
        """If a managed Kafka service refuses our replication settings, this uses the service's defaults."""
        try:
            self._create(topic)
        except KafkaException as error:
            if _code(error) not in _REFUSED_SETTINGS:
                raise
            self._create(with_cluster_defaults(topic, self.kafka))

    def _create(self, topic: NewTopic) -> None:
        try:
            self.client.create_topics([topic])[topic.topic].result()
        except KafkaException as error:
            if _code(error) != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    def describe(self, topics: Iterable[Topic]) -> dict[Topic, TopicFacts]:
        """The result leaves out any topic that does not exist."""
        self.client.poll(0)
        names = {self.kafka.prefix + topic: topic for topic in topics}
        answers = self.client.describe_topics(TopicCollection(list(names)), request_timeout=_WAIT_SECONDS)
        found = {}
        for name, answer in answers.items():
            try:
                topic = answer.result()
            except KafkaException as error:
                if _code(error) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise _missing_right(f"use topic {name}") from None
                if _code(error) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
            else:
                copies = len(topic.partitions[0].replicas)
                found[names[name]] = TopicFacts(str(topic.topic_id), len(topic.partitions), copies)
        return found

    def config(self, topic: Topic) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, self.kafka.prefix + topic)
        try:
            entries = self.client.describe_configs([resource], request_timeout=_WAIT_SECONDS)[
                resource
            ].result()
        except KafkaException as error:
            if _code(error) == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise _missing_right(
                    f"read the settings of topic {resource.name} (DescribeConfigs)"
                ) from None
            raise
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def ends_of(
        self, topics: Mapping[Topic, TopicFacts], *, committed: bool = False
    ) -> dict[Topic, Positions]:
        """Like `ends`, for several topics. With `committed`, a partition ends at any open transaction."""
        return self._list_offsets(
            {topic: facts.partitions for topic, facts in topics.items()}, OffsetSpec.latest(), committed
        )

    def starts(self, topic: str) -> Positions:
        return self._offsets(topic, OffsetSpec.earliest())

    def ends(self, topic: str) -> Positions:
        """Returns the offset after each partition's last record, even if that record is not committed."""
        return self._offsets(topic, OffsetSpec.latest())

    def positions_at(self, topic: str, moment: datetime) -> Positions:
        """Returns each partition's first offset at or after `moment`, or its end if there is none."""
        ends = self.ends(topic)
        found = self._offsets(topic, OffsetSpec.for_timestamp(max(0, kafka_time(moment))))
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def _offsets(self, topic: str, which: OffsetSpec) -> Positions:
        name = self.kafka.prefix + topic
        known = self._metadata().topics.get(name)
        if known is None:
            raise Fatal(f"Topic {name} does not exist, or this user may not read it. Run `payonce migrate`.")
        return self._list_offsets({Topic(topic): len(known.partitions)}, which)[Topic(topic)]

    def _list_offsets(
        self, partitions: Mapping[Topic, int], which: OffsetSpec, committed: bool = False
    ) -> dict[Topic, Positions]:
        names = {self.kafka.prefix + topic: topic for topic in partitions}
        asked = {
            TopicPartition(name, number): which
            for name, topic in names.items()
            for number in range(partitions[topic])
        }
        offsets: dict[Topic, Positions] = {topic: {} for topic in partitions}
        if asked:
            level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
            answers = self.client.list_offsets(asked, isolation_level=level, request_timeout=_WAIT_SECONDS)
            for one, answer in answers.items():
                offset = answer.result().offset
                # While a partition changes its leader, the client gives -1001 and no error. If we took that
                # for the end, we would skip a catch-up. A search by time gives -1 if it finds no record.
                if offset < (-1 if isinstance(which, _BY_TIME) else 0):
                    raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
                offsets[names[one.topic]][one.partition] = offset
        return offsets


def _missing_right(action: str) -> Fatal:
    return Fatal(f"This Kafka user may not {action}. Grant the rights in deploy/kafka/acls.toml.")
