"""Questions to the Kafka cluster, and the topics that Payonce needs on it. These calls block."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata, NewTopic, OffsetSpec

from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, Positions, client_config, kafka_time
from payonce.runtime.settings import KafkaSettings
from payonce.schemas.topics import Topic

T = TypeVar("T")

# Wallets and their journals must replay in order; the other two are a trickle.
_ONE_PARTITION = {Topic.LEDGER_RESULT, Topic.PROVIDER_HEALTH, Topic.DEAD_LETTER}
_WEEK_MS = 7 * 86_400_000


def topic_plan(kafka: KafkaSettings, brokers: int) -> list[NewTopic]:
    copies = kafka.replication_factor or min(3, brokers)
    return [
        NewTopic(
            kafka.prefix + topic,
            num_partitions=1 if topic in _ONE_PARTITION else kafka.partitions,
            replication_factor=copies,
            config={
                "retention.ms": str(_WEEK_MS if topic is Topic.PROVIDER_HEALTH else -1),
                "retention.bytes": "-1",
                "cleanup.policy": "delete",
                "min.insync.replicas": str(min(2, copies)),
                "unclean.leader.election.enable": "false",
            },
        )
        for topic in Topic
    ]


async def ask(question: Callable[[], T]) -> T:
    """Runs one of the blocking calls below without holding up the event loop."""
    try:
        return await asyncio.to_thread(question)
    except KafkaException as error:
        raise Outage(f"Kafka: {error}") from error


class Admin:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self.client = AdminClient(client_config(kafka, {"allow.auto.create.topics": False}))

    def _metadata(self) -> ClusterMetadata:
        self.client.poll(0)  # hands its log lines over; they would pile up otherwise
        return self.client.list_topics(timeout=TIMEOUT_SECONDS / 2)

    def cluster_id(self) -> str:
        return str(self._metadata().cluster_id)

    def missing_topics(self) -> list[NewTopic]:
        metadata = self._metadata()
        plan = topic_plan(self._kafka, len(metadata.brokers))
        return [topic for topic in plan if topic.topic not in metadata.topics]

    def create_topics(self) -> None:
        missing = self.missing_topics()
        for created in self.client.create_topics(missing).values() if missing else ():
            try:
                created.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def starts(self, topic: str) -> Positions:
        return self._offsets(topic, OffsetSpec.earliest())

    def ends(self, topic: str) -> Positions:
        """Past every record written so far, those in open transactions included."""
        return self._offsets(topic, OffsetSpec.latest())

    def positions_at(self, topic: str, moment: datetime) -> Positions:
        """Each partition's first record at or after `moment`, or else its end."""
        ends = self.ends(topic)
        found = self._offsets(topic, OffsetSpec.for_timestamp(max(0, kafka_time(moment))))
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def _offsets(self, topic: str, which: OffsetSpec) -> Positions:
        name = self._kafka.prefix + topic
        known = self._metadata().topics.get(name)
        if known is None:
            raise Fatal(f"Topic {name} does not exist, or this user may not read it. Run `payonce migrate`.")
        answers = self.client.list_offsets(
            {TopicPartition(name, partition): which for partition in known.partitions},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=TIMEOUT_SECONDS / 2,
        )
        return {asked.partition: answer.result().offset for asked, answer in answers.items()}
