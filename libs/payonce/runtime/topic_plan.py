"""The topics that Payonce needs, and which topic settings are unsafe. No I/O."""

from collections.abc import Mapping

from confluent_kafka.admin import NewTopic

from payonce.runtime.settings import KafkaSettings
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.topics import Topic

# One partition keeps the ledger's journals in order. The other topics here get few records.
_ONE_PARTITION = {
    Topic.DIRECTORY,
    Topic.LEDGER_RESULT,
    Topic.PAYMENT_NOTES,
    Topic.PROVIDER_HEALTH,
    Topic.DEAD_LETTER,
}
_DAY_MS = 86_400_000
_FOR_EVER = -1
_LEAST_MESSAGE_BYTES = 2 * MAX_RECORD_BYTES  # the size of a producer's batch
# Some managed services choose these themselves, and refuse a topic that names them.
_CHOSEN_BY_MANAGED_SERVICES = ("min.insync.replicas", "unclean.leader.election.enable")


def _retention_ms(kafka: KafkaSettings) -> int:
    return kafka.retention_days * _DAY_MS if kafka.retention_days else _FOR_EVER


def topic_plan(kafka: KafkaSettings, brokers: int) -> list[NewTopic]:
    copies = kafka.replication_factor or min(3, brokers)
    return [
        NewTopic(
            kafka.prefix + topic,
            num_partitions=1 if topic in _ONE_PARTITION else kafka.partitions,
            replication_factor=copies,
            config={
                "retention.ms": str(7 * _DAY_MS if topic is Topic.PROVIDER_HEALTH else _retention_ms(kafka)),
                "retention.bytes": str(_FOR_EVER),
                "cleanup.policy": "delete",
                "min.insync.replicas": str(min(2, copies)),
                "unclean.leader.election.enable": "false",
            },
        )
        for topic in Topic
    ]


def with_cluster_defaults(topic: NewTopic, kafka: KafkaSettings) -> NewTopic:
    """Returns the topic with the cluster's default replication. A factor that the user set is kept."""
    config = {
        name: value for name, value in (topic.config or {}).items() if name not in _CHOSEN_BY_MANAGED_SERVICES
    }
    return NewTopic(topic.topic, topic.num_partitions, kafka.replication_factor or -1, config=config)


def corrections(config: Mapping[str, str], copies: int, kafka: KafkaSettings) -> dict[str, str]:
    """Returns a safe value for each setting that could lose this topic's records.

    A managed service hides the settings that clients may not change, so we accept a missing setting.
    """
    kept_ms, needed_ms = int(config.get("retention.ms", _FOR_EVER)), _retention_ms(kafka)
    checks = [
        ("retention.ms", kept_ms < 0 or 0 < needed_ms <= kept_ms, needed_ms),
        ("retention.bytes", int(config.get("retention.bytes", _FOR_EVER)) < 0, _FOR_EVER),
        ("cleanup.policy", "compact" not in config.get("cleanup.policy", ""), "delete"),
        ("unclean.leader.election.enable", config.get("unclean.leader.election.enable") != "true", "false"),
        ("min.insync.replicas", copies < 3 or int(config.get("min.insync.replicas", 2)) >= 2, 2),
        (
            "max.message.bytes",
            int(config.get("max.message.bytes", _LEAST_MESSAGE_BYTES)) >= _LEAST_MESSAGE_BYTES,
            _LEAST_MESSAGE_BYTES,
        ),
    ]
    return {name: str(safe) for name, passes, safe in checks if not passes}
