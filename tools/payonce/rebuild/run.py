"""Finds the lost topics, fills new ones, and makes the database use them.

The database changes only in the last transaction. Until then no service accepts the new topics, so a run that
is interrupted can simply be started again.
"""

import asyncio
import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import aclosing
from datetime import datetime, timedelta

from payonce.providers.connector_store import known_connectors
from payonce.providers.unsent_holds import pause
from payonce.rebuild.records import SQL, lost_records
from payonce.runtime.admin import Admin, TopicFacts, ask
from payonce.runtime.database import Connection, execute, fetch_one, fetch_value
from payonce.runtime.errors import Fatal
from payonce.runtime.migrations import LOCK_MIGRATIONS, TIED_TO_KAFKA, owner_session
from payonce.runtime.producer import Outgoing, Producer
from payonce.runtime.settings import KafkaSettings, Settings
from payonce.runtime.topic_checks import KnownKafka, read_known_kafka, require_safe_settings
from payonce.schemas.base import Model, utc_now
from payonce.schemas.formats import REBUILT
from payonce.schemas.notes import TopicsRebuilt
from payonce.schemas.topics import CHANGELOG_OWNERS, REQUESTS, Topic, topics_of

# Each schema, with a process that publishes its outbox.
_PUBLISHERS = {
    "ingest": "webhooks",
    "processor": "processor",
    "recovery": "recovery",
    "ledger": "ledger",
    "directory": "recovery",
}
_WAIT_TO_STOP_SECONDS = 15  # a service notices a lost topic, and stops by itself, sooner than this


class Rebuilt(Model):
    records: dict[Topic, int]  # how many were written to each lost topic
    paused: list[str]
    last_request_at: datetime | None  # when the newest payment was admitted
    in_flight: int
    waiting: int


async def rebuild_topics(settings: Settings, progress: Callable[[str], None]) -> Rebuilt | None:
    """Returns None if no topic is lost."""
    admin = Admin(settings.kafka)
    async with owner_session(settings) as connection:
        await connection.execute(LOCK_MIGRATIONS)
        unfinished = await fetch_one(connection, SQL["unfinished"]) or {}
        begun: dict[str, str] = unfinished.get("filling", {})
        known = await read_known_kafka(connection, TIED_TO_KAFKA)
        found = await ask(lambda: admin.describe(Topic))
        if not (lost := await _find_lost(admin, known, found, begun)):
            return None
        await _lock_services(connection, lost)
        known = await read_known_kafka(connection, TIED_TO_KAFKA)  # the services can no longer change it
        await _require_drained(admin, known)
        new = {
            topic: one for topic, one in found.items() if topic in lost and begun.get(topic) != one.topic_id
        }
        await _require_nothing_unknown(admin, known, new)

        note = TopicsRebuilt(rebuild_id=unfinished.get("rebuild_id") or str(uuid.uuid4()), at=utc_now())
        # We record the plan before we create the topics. Once created, they would no longer look lost.
        planned = json.dumps(dict.fromkeys(lost, "") | begun)
        await execute(connection, SQL["begin"], rebuild_id=note.rebuild_id, filling=planned)
        found = await ask(admin.create_topics)
        await ask(lambda: require_safe_settings(admin, found))
        filling = {topic: found[topic] for topic in lost}
        await execute(connection, SQL["begin"], rebuild_id=note.rebuild_id, filling=_ids(filling))
        records = await _fill(connection, settings.kafka, lost, note, progress)
        providers = sorted(await known_connectors(connection))
        async with connection.transaction():
            await _use_new_topics(connection, admin, filling)
            for provider in providers:
                await pause(connection, provider, "rebuild-topics")
        return Rebuilt(records=records, paused=providers, **await fetch_one(connection, SQL["summary"]) or {})


async def _find_lost(
    admin: Admin, known: KnownKafka, found: Mapping[Topic, TopicFacts], begun: Mapping[str, str]
) -> list[Topic]:
    if known.cluster not in (None, (await ask(admin.cluster_id), admin.kafka.prefix)):
        return list(Topic)
    lost = {*begun, *known.lost(Topic, found), *known.shortened(await ask(lambda: admin.ends_of(found)))}
    # A database from format 1 does not list a topic in which it has no position.
    return [topic for topic in Topic if lost and (topic in lost or topic not in found)]


async def _lock_services(connection: Connection, lost: list[Topic]) -> None:
    deadline = time.monotonic() + _WAIT_TO_STOP_SECONDS
    for schema, process in _PUBLISHERS.items():
        if set(topics_of(process)).isdisjoint(lost):
            continue
        while not await fetch_value(connection, SQL["lock_service"], schema=schema):
            if time.monotonic() > deadline:
                raise Fatal(
                    f"The {process} process is running. Stop it, and run this again. Nothing was changed."
                )
            await asyncio.sleep(0.1)


async def _require_drained(admin: Admin, known: KnownKafka) -> None:
    """Refuses a new prefix while the old topics hold unread requests. The prefix may be a typo."""
    cluster_id, old_prefix = known.cluster or ("", "")
    if cluster_id != await ask(admin.cluster_id) or old_prefix == admin.kafka.prefix:
        return
    old = Admin(admin.kafka.model_copy(update={"prefix": old_prefix}))
    ends = await ask(lambda: old.ends_of(old.describe([*REQUESTS, Topic.PROVIDER_RESULT])))
    if unread := [old_prefix + topic for topic, end in ends.items() if known.is_behind(topic, end)]:
        raise Fatal(
            f"This database uses the prefix '{old_prefix}', and has not read all of {', '.join(unread)}. "
            "Check PAYONCE_KAFKA__PREFIX. To move, first let the processor read them. Nothing was changed."
        )


async def _require_nothing_unknown(
    admin: Admin, known: KnownKafka, topics: Mapping[Topic, TopicFacts]
) -> None:
    """A changelog must be empty, or hold only records that the database has.

    The other topics may hold what producers wrote since the loss, and are read from their start.
    """
    changelogs = {topic: facts for topic, facts in topics.items() if topic in CHANGELOG_OWNERS}
    unknown = [
        admin.kafka.prefix + topic
        for topic, end in (await ask(lambda: admin.ends_of(changelogs))).items()
        if any(end.values())
        and (known.topic_ids.get(topic) != changelogs[topic].topic_id or known.is_behind(topic, end))
    ]
    if unknown:
        raise Fatal(
            f"These topics already hold records: {', '.join(unknown)}. They may show payments that this "
            "database does not have. Check the PAYONCE_KAFKA__ settings, and that this is the newest copy of "
            "the database. If it is, delete those topics with kafka-topics.sh. Nothing was changed."
        )


async def _fill(
    connection: Connection,
    kafka: KafkaSettings,
    lost: list[Topic],
    note: TopicsRebuilt,
    progress: Callable[[str], None],
) -> dict[Topic, int]:
    # Kafka would soon delete a record whose timestamp is older than the retention, so we use a later one.
    oldest = note.at - timedelta(days=kafka.retention_days / 2) if kafka.retention_days else None
    written = Counter(dict.fromkeys(lost, 0))
    async with Producer(kafka) as producer, aclosing(lost_records(connection, lost, note.at)) as pages:
        await producer.write([Outgoing.of(Topic.PAYMENT_NOTES, note)])
        async for page in pages:
            await producer.write(
                [
                    Outgoing.of(topic, event)._replace(header=REBUILT, at=max(at, oldest or at))
                    for topic, event, at in page
                ]
            )
            written.update(topic for topic, _, _ in page)
            progress(f"Wrote {written.total():,} records")
    return {topic: written[topic] for topic in lost}


async def _use_new_topics(connection: Connection, admin: Admin, filled: Mapping[Topic, TopicFacts]) -> None:
    """Every consumer reads the new topics from their start, and ignores what it has seen.

    A changelog's owner already has all that was written there, so it starts from the end.
    """
    cluster = {"cluster_id": await ask(admin.cluster_id), "prefix": admin.kafka.prefix}
    for schema in TIED_TO_KAFKA:
        await execute(connection, SQL["forget_cluster"].format(schema=schema))
        await execute(connection, SQL["remember_cluster"].format(schema=schema), **cluster)
        await execute(connection, SQL["remember_topics"].format(schema=schema), ids=_ids(filled))
        await execute(
            connection, SQL["forget_positions"].format(schema=schema), topics=list(map(str, filled))
        )
    for topic, end in (await ask(lambda: admin.ends_of(filled))).items():
        if owner := CHANGELOG_OWNERS.get(topic):
            positions = {"topic": topic, "positions": json.dumps(end)}
            await execute(connection, SQL["remember_positions"].format(schema=owner), **positions)
    await execute(connection, SQL["finish"])


def _ids(topics: Mapping[Topic, TopicFacts]) -> str:
    return json.dumps({topic: facts.topic_id for topic, facts in topics.items()})
