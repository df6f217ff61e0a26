"""Faults that the drill has found."""

import asyncio
import gc
import threading
import weakref
from contextlib import closing
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.admin import NewTopic
from structlog.testing import capture_logs

from payonce.ledger.service import serve
from payonce.local.folder import Folder
from payonce.local.kafka import Kafka
from payonce.runtime import kafka, reader
from payonce.runtime.admin import Admin
from payonce.runtime.errors import Outage
from payonce.runtime.process import Process
from payonce.runtime.producer import SharedWriter
from payonce.runtime.settings import KafkaSettings
from tests.support import eventually, eventually_async
from tests.support.topics import produce, read_topic

ROOT = Path(__file__).parents[2]


def test_no_service_asks_the_admin_client_about_consumer_groups():
    """librdkafka aborts the process if such a request loses its connection, too rarely to stage here."""
    sources = [path for folder in ("libs", "services") for path in (ROOT / folder).rglob("*.py")]
    assert sources
    calls = ("_consumer_group_offsets(", "describe_consumer_groups(", "delete_consumer_groups(")
    assert [path for path in sources if any(call in path.read_text() for call in calls)] == []


async def test_a_call_that_never_returns_becomes_an_outage(monkeypatch):
    """Its loop then starts again with a new client, so it does not hold up its group."""
    monkeypatch.setattr(kafka, "STUCK_AFTER_SECONDS", 0.05)
    thread, released = kafka.ClientThread(), threading.Event()
    with pytest.raises(Outage, match="stuck in wait"):
        await thread.call(released.wait, 30)
    released.set()
    await thread.close(lambda: None)


async def test_a_commit_reaches_a_partition_that_had_no_leader(needs_local_stores, tmp_path):
    """Kafka 4.3.0 to 4.4.0 skip its marker (KAFKA-20734), and then no catch-up gets past the transaction."""
    with Kafka(Folder(tmp_path), nodes=3) as cluster:
        settings = KafkaSettings(bootstrap_servers=cluster.bootstrap)
        admin = Admin(settings).client
        admin.create_topics([NewTopic("claims", 1, replica_assignment=[[3]])])["claims"].result()
        producer = confluent_kafka.Producer(settings.client_config() | {"transactional.id": "publisher"})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce("claims", b"a claim")
        assert producer.flush(60) == 0

        cluster.nodes[2].stop()
        eventually(lambda: admin.list_topics(timeout=30).topics["claims"].partitions[0].leader, equals=-1)
        producer.commit_transaction(60)
        cluster.nodes[2].start()

        async with asyncio.timeout(30):
            batches = [batch async for batch in reader.replay(settings, "claims", {}, {0: 2})]
        assert [message.value() for batch in batches for message in batch.messages] == [b"a claim"]


async def test_a_copy_that_its_group_keeps_waiting_says_so_and_tries_again(settings, monkeypatch):
    """A member that has stopped polling holds up every other, and the client reports nothing."""
    monkeypatch.setattr(reader, "STUCK_AFTER_SECONDS", 2)
    prefix, topic, group = settings.kafka.prefix, "payment-status", "payonce-ledger-payment-status"
    options = {"group.id": prefix + group, "partition.assignment.strategy": "cooperative-sticky"}
    stuck, admin = confluent_kafka.Consumer(settings.kafka.client_config() | options), Admin(settings.kafka)
    settings.kafka.model_extra["session_timeout_ms"] = "2000"

    def stable_groups():
        listed = admin.client.list_consumer_groups(states={confluent_kafka.ConsumerGroupState.STABLE})
        return [one.group_id for one in listed.result().valid]

    with capture_logs() as logs, closing(stuck):
        stuck.subscribe([prefix + topic], on_assign=lambda *_: None)
        eventually(lambda: prefix + group in stable_groups())
        produce(settings, topic, b"no snapshot")

        async with Process("ledger", settings) as process:
            await serve(process)
            complaint = f"Kafka has not let this copy join the group {group}"
            await eventually_async(lambda: complaint in [entry.get("cause") for entry in logs], seconds=20)
            assert not process.readiness[topic]
            await asyncio.to_thread(stuck.close)
            await eventually_async(lambda: asyncio.to_thread(read_topic, settings, "dead-letter"))
            assert process.readiness[topic]


async def test_a_client_that_was_given_up_on_cannot_revoke_its_successors_partitions(settings, monkeypatch):
    revokes = []

    class FailingOnce(confluent_kafka.Consumer):
        def subscribe(self, topics, **callbacks):
            revokes.append(callbacks["on_revoke"])
            if len(revokes) == 1:
                raise Outage("stuck")
            super().subscribe(topics, **callbacks)

    monkeypatch.setattr(reader, "Consumer", FailingOnce)
    async with Process("ledger", settings) as process:
        await serve(process)
        await eventually_async(lambda: process.readiness["payment-status"])
        revokes[0](None, [confluent_kafka.TopicPartition("payment-status", number) for number in range(2)])
        produce(settings, "payment-status", b"no snapshot")
        await eventually_async(lambda: asyncio.to_thread(read_topic, settings, "dead-letter"), seconds=20)


async def test_a_failed_write_keeps_no_client_until_the_next_collection():
    clients = weakref.WeakSet()

    class Failing:
        async def write(self, records):
            clients.add(client := Failing())
            raise Outage(f"{client} failed")

    writer = SharedWriter(Failing())
    writing = asyncio.create_task(writer.write([]))
    gc.collect()  # so that no automatic collection runs during the next lines
    await writer.write_waiting()
    assert not clients
    with pytest.raises(Outage):
        await writing
