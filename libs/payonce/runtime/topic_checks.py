"""Checks that Kafka still has the topics that a database was built from, and that they keep their records.

A stored offset is meaningless on another cluster, or on a topic that was deleted and created again. A service
that continued from it would skip payments, or would not learn which ones were paid.
"""

import asyncio
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from payonce.runtime.admin import Admin, TopicFacts, ask
from payonce.runtime.database import Connection, execute, fetch_all, fetch_one, load_queries
from payonce.runtime.errors import Fatal, TopicsLost
from payonce.runtime.kafka import Positions
from payonce.runtime.topic_plan import corrections
from payonce.schemas.topics import CHANGELOG_OWNERS, Topic

SQL = load_queries("payonce.runtime", "topics")

_CONFIRM_AFTER_SECONDS = 3
_NO_TOPIC = "lost"  # stored in place of a truncated topic's id, so that no real topic matches it


@dataclass
class KnownKafka:
    """What the database has stored about its Kafka cluster."""

    cluster: tuple[str, str] | None = None  # its id, and the topics' prefix
    topic_ids: dict[str, str] = field(default_factory=dict)
    positions: dict[str, Positions] = field(default_factory=dict)

    def lost(self, topics: Iterable[Topic], found: Mapping[Topic, TopicFacts]) -> list[Topic]:
        """Returns the topics that the database has used, and that were since deleted or recreated."""
        return [
            topic
            for topic in topics
            if (topic in self.topic_ids or any(self.positions.get(topic, {}).values()))
            and (topic not in found or self.topic_ids.get(topic) not in (None, found[topic].topic_id))
        ]

    def is_behind(self, topic: Topic, end: Positions) -> bool:
        return any(self.positions.get(topic, {}).get(number, 0) < offset for number, offset in end.items())

    def shortened(self, ends: Mapping[Topic, Positions]) -> list[Topic]:
        """Returns the topics that end before the database's position.

        Read the positions first and the ends second. Otherwise a busy topic could look shortened.
        """
        return [
            topic
            for topic, end in ends.items()
            if any(offset > end.get(number, 0) for number, offset in self.positions.get(topic, {}).items())
        ]


async def read_known_kafka(connection: Connection, schemas: Iterable[str]) -> KnownKafka:
    known = KnownKafka()
    for schema in schemas:
        if row := await fetch_one(connection, SQL["cluster"].format(schema=schema)):
            known.cluster = row["cluster_id"], row["prefix"]
        for row in await fetch_all(connection, SQL["topics"].format(schema=schema)):
            if known.topic_ids.setdefault(row["topic"], row["topic_id"]) != row["topic_id"]:
                known.topic_ids[row["topic"]] = _NO_TOPIC
        await add_positions(connection, schema, known)
    return known


async def add_positions(connection: Connection, schema: str, known: KnownKafka) -> None:
    for row in await fetch_all(connection, SQL["positions"].format(schema=schema)):
        positions = known.positions.setdefault(row["topic"], {})
        positions[row["partition"]] = max(row["next_offset"], positions.get(row["partition"], 0))


def require_cluster(known: KnownKafka, cluster_id: str, prefix: str) -> None:
    if known.cluster and known.cluster != (cluster_id, prefix):
        raise Fatal(
            "This database belongs to Kafka cluster {} with prefix '{}', ".format(*known.cluster)
            + f"not to {cluster_id} with '{prefix}'. Check the PAYONCE_KAFKA__ settings. "
            "If that cluster is lost, or you are moving from it, run `payonce rebuild-topics`."
        )


def require_none_lost(known: KnownKafka, topics: Iterable[Topic], found: Mapping[Topic, TopicFacts]) -> None:
    if lost := known.lost(topics, found):
        raise TopicsLost(
            f"Kafka no longer has the topics that this database was built from: {', '.join(lost)}. They were "
            "deleted, recreated or truncated. Bring them back, or run `payonce rebuild-topics` "
            "(docs/restores.md)."
        )


def require_none_shortened(known: KnownKafka, ends: Mapping[Topic, Positions]) -> None:
    if shortened := known.shortened(ends):
        raise TopicsLost(
            f"The database is ahead of {', '.join(shortened)}: Kafka has lost records that it acknowledged. "
            "Bring back the disk that has them, or run `payonce rebuild-topics` (docs/restores.md)."
        )


async def check_lengths(
    connection: Connection, known: KnownKafka, admin: Admin, topics: Mapping[Topic, TopicFacts]
) -> dict[Topic, Positions]:
    """Returns the topics' ends. Raises TopicsLost if one ends before the database's position."""
    ends = await ask(lambda: admin.ends_of(topics))
    if known.shortened(ends):
        # A broker that was the partition's leader until now may report an old end. Ask with a new client.
        await asyncio.sleep(_CONFIRM_AFTER_SECONDS)
        ends = await ask(lambda: Admin(admin.kafka).ends_of(topics))
    # Producers may keep writing to these topics, which would hide the loss. So we record it now.
    if still_written := [str(topic) for topic in known.shortened(ends) if topic not in CHANGELOG_OWNERS]:
        await execute(connection, SQL["mark_truncated"], topics=still_written, mark=_NO_TOPIC)
    require_none_shortened(known, ends)
    return ends


def require_safe_settings(admin: Admin, found: Mapping[Topic, TopicFacts]) -> None:
    """Raises Fatal if a topic has a setting that could lose records. This call blocks."""
    advice = []
    for topic, facts in found.items():
        if topic is Topic.PROVIDER_HEALTH:  # no payment depends on it
            continue
        config = admin.config(topic)
        if safe := corrections(config, facts.copies, admin.kafka):
            wrong = ", ".join(f"{name}={config[name]}" for name in safe)
            right = ",".join(f"{name}={value}" for name, value in safe.items())
            name = admin.kafka.prefix + topic
            advice.append(
                f"Topic {name} could lose records, because it has {wrong}. "
                f"Run `kafka-configs.sh --alter --topic {name} --add-config {right}`."
            )
    if advice:
        raise Fatal(
            " ".join(advice) + " To keep records for a limited time, set PAYONCE_KAFKA__RETENTION_DAYS."
        )


async def check_cluster(connection: Connection, schema: str, admin: Admin) -> KnownKafka:
    """Raises Fatal if the schema belongs to another cluster. The first call stores the cluster's id."""
    cluster_id, prefix = await ask(admin.cluster_id), admin.kafka.prefix
    await execute(connection, SQL["remember_cluster"], cluster_id=cluster_id, prefix=prefix)
    known = await read_known_kafka(connection, [schema])
    require_cluster(known, cluster_id, prefix)
    return known


async def check_topics(
    connection: Connection, schema: str, admin: Admin, topics: Collection[Topic]
) -> tuple[KnownKafka, dict[Topic, TopicFacts]]:
    """Raises Fatal if a topic is not the one that the schema has used. It stores the id of a new topic."""
    known = await check_cluster(connection, schema, admin)
    found = await ask(lambda: admin.describe(topics))
    require_none_lost(known, topics, found)
    if missing := [topic for topic in topics if topic not in found]:
        raise Fatal(f"Topic {admin.kafka.prefix}{missing[0]} does not exist. Run `payonce migrate`.")
    if new := {str(topic): facts.topic_id for topic, facts in found.items() if topic not in known.topic_ids}:
        await execute(connection, SQL["remember_topics"], ids=json.dumps(new))
        known.topic_ids |= new
    return known, found
