"""Each test stops the processor at one awkward moment, and loses the database or a copy just then."""

import asyncio
from contextlib import suppress

import psycopg
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from prometheus_client import REGISTRY

from payonce.ingest.reads import read_payment
from payonce.processor.catch_up import apply_snapshots
from payonce.processor.rules.lifecycle import claim
from payonce.processor.service import _policy
from payonce.runtime import consumer, outbox
from payonce.runtime.admin import Admin
from payonce.runtime.database import Database, to_json
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.producer import Outgoing, Producer
from payonce.runtime.publisher import Publisher
from payonce.schemas.base import utc_now
from payonce.schemas.payments import Payment
from payonce.schemas.requests import BatchCancelRequested, PaymentCancelRequested
from tests.support.api import new_id, payonce
from tests.support.failover import FAR_OFF, pause, reaches, replica, resume, settings, simulator, stopped  # noqa: F401
from tests.support.in_process import (
    Stop,
    is_of_the_directory,
    processor,
    published,
    query,
    request_collection,
    statuses,
)
from tests.support.rules import ESCALATED, PAID, after, sent
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async


def claim_by(settings, holder):
    """The next snapshot of the only payment, were this holder to claim it."""
    [(ready,)] = query(settings, "select snapshot::text from processor.payments")
    return claim(
        Payment.model_validate_json(ready), holder, lambda _: None, None, utc_now(), _policy(settings)
    )


def claims(settings, payment_id):
    return read_topic(settings, "payment-status", paymentId=payment_id, status="submitting")


@pytest.mark.parametrize("lands", ["before the takeover", "after the catch-up"])
async def test_a_claim_that_is_being_published_during_a_failover_is_sent_by_one_copy(
    settings, simulator, monkeypatch, lands
):
    pause(settings)
    async with processor(settings):
        payment_id = request_collection(settings)
        await reaches(settings, payment_id, "ready")
    resume(settings)
    lost_claim = claim_by(settings, "the old copy")
    sent_by_the_old_copy, catch_up = [], Publisher._catch_up

    async def publish_and_send():
        with suppress(Outage):
            await old.write([Outgoing.of("payment-status", lost_claim)])
            sent_by_the_old_copy.append(payment_id)

    async def catch_up_just_too_early(*arguments):
        await catch_up(*arguments)
        if not is_of_the_directory(arguments[0]):
            monkeypatch.setattr(Publisher, "_catch_up", catch_up)
            await publish_and_send()

    async with Producer(settings.kafka, "payonce-processor") as old:
        await old.connect()
        if lands == "before the takeover":
            await publish_and_send()
        else:
            monkeypatch.setattr(Publisher, "_catch_up", catch_up_just_too_early)
        async with processor(settings):
            await reaches(settings, request_collection(settings), "pending")

    assert len(sent_by_the_old_copy + simulator.control.calls(payment_id, "submit")) == 1
    assert len(claims(settings, payment_id)) == 1


async def test_a_pool_that_reconnects_to_a_promoted_replica_claims_nothing_until_the_catch_up(
    settings, simulator, replica, monkeypatch
):
    def refusals():
        return REGISTRY.get_sample_value("payonce_outages_total", {"loop": "mpesa claims"}) or 0

    catch_up = Stop(monkeypatch, Publisher, "_catch_up")
    pause(settings)
    async with processor(settings):
        payment_id = request_collection(settings)
        await reaches(settings, payment_id, "ready")
        replica.copy()
        resume(settings)
        await reaches(settings, payment_id, "pending")

        catch_up.close()
        replica.promote()
        await catch_up.reached.wait()
        assert statuses(settings) == {payment_id: "ready"}
        so_far = refusals()
        resume(settings)
        await eventually_async(lambda: refusals() >= so_far + 3 or statuses(settings)[payment_id] != "ready")
        catch_up.open()
        await reaches(settings, request_collection(settings), "pending")

    assert len(simulator.control.calls(payment_id, "submit")) == 1
    assert statuses(settings)[payment_id] == "pending"


async def test_a_cancel_that_a_failover_could_lose_is_not_shown(settings, replica, monkeypatch):
    async def shown():
        with suppress(Outage):
            return (await read_payment(ingest, "demo", payment_id)).status

    publishing = Stop(monkeypatch, Publisher, "_publish")
    async with processor(settings) as process:
        payment_id = request_collection(settings, settlement_date=FAR_OFF)
        await reaches(settings, payment_id, "scheduled")
        replica.copy()
        await reaches(settings, request_collection(settings, settlement_date=FAR_OFF), "scheduled")
        ingest = await process.enter(Database(settings.database_url.get_secret_value(), "ingest"))

        publishing.close()
        await publishing.reached.wait()
        cancel = PaymentCancelRequested(merchant_id="demo", payment_id=payment_id)
        produce(settings, "payment-requested", to_json(cancel).encode(), key="one partition")
        await eventually_async(lambda: statuses(settings)[payment_id], equals="cancelled")
        has_read = Stop(monkeypatch, outbox, "await_published")
        has_read.close()
        showing = asyncio.create_task(read_payment(ingest, "demo", payment_id))
        await asyncio.wait_for(has_read.reached.wait(), 30)
        has_read.open()
        await asyncio.wait([showing], timeout=0.3)  # long enough to answer, if it were going to
        assert not showing.done()
        replica.promote()
        with pytest.raises(Outage):
            await showing
        assert statuses(settings)[payment_id] == "scheduled"

        publishing.open()
        await reaches(settings, payment_id, "cancelled")
        await eventually_async(shown, equals="cancelled")
        await eventually_async(
            lambda: read_topic(settings, "payment-status", paymentId=payment_id, status="cancelled")
        )


@pytest.mark.parametrize("partition", ["busy", "idle"])
async def test_a_live_consumer_goes_back_for_what_the_database_lost(settings, monkeypatch, partition):
    if partition == "busy":
        monkeypatch.setattr(consumer, "_CHECK_EVERY_SECONDS", 3600)  # leaves the compare-and-set alone
    async with processor(settings):
        lost = request_collection(settings, settlement_date=FAR_OFF)
        await reaches(settings, lost, "scheduled")
        query(
            settings,
            "delete from processor.payments;"
            "update processor.offsets set next_offset = 0 where topic = 'payment-requested'",
        )
        last = request_collection(settings, settlement_date=FAR_OFF) if partition == "busy" else lost
        await reaches(settings, last, "scheduled")
        assert lost in statuses(settings)


async def test_an_unknown_payment_and_its_call_for_recovery_are_published_together(
    settings, simulator, monkeypatch
):
    write, cuts = Producer._write, []

    def cut_between_the_two(producer, records, track):
        def until_the_cut():
            for record in records:
                if record.topic == "needs-recovery" and not cuts:
                    producer._client.flush()
                    cuts.append(read_topic(settings, "payment-status", status="unknown"))
                    raise KafkaException(KafkaError(KafkaError._TRANSPORT))
                yield record

        return write(producer, until_the_cut(), track)

    monkeypatch.setattr(Producer, "_write", cut_between_the_two)
    payment_id = new_id()
    simulator.control.fault("cut_after_acting", payment_id=payment_id)
    async with processor(settings):
        await reaches(settings, request_collection(settings, payment_id=payment_id), "unknown")

    assert cuts == [[]]
    await eventually_async(lambda: len(read_topic(settings, "payment-status", status="unknown")), equals=1)
    await eventually_async(lambda: len(read_topic(settings, "needs-recovery")), equals=1)


async def test_an_outbox_row_that_commits_after_a_later_one_is_published(settings):
    def row(name):
        return (
            "insert into processor.outbox (events) values (%s)",
            f'dead-letter\t{name}\t{{"name":"{name}"}}',
        )

    async with processor(settings) as process:
        await eventually_async(lambda: process.readiness["caught up"])
        with psycopg.connect(settings.database_url.get_secret_value()) as slow:
            statement, events = row("first")
            slow.execute(statement, [events])
            query(settings, *row("second"))
            await published(settings)
        await published(settings)
    await eventually_async(
        lambda: read_topic(settings, "dead-letter"), equals=[{"name": "second"}, {"name": "first"}]
    )


async def test_cancels_and_conflicts_come_back_from_the_requests(settings, replica):
    def remembered():
        cancels = query(settings, "select target, target_id from processor.cancels order by 1")
        return cancels, query(settings, "select payment_id, fields from processor.conflicts")

    payment_id, batch_id = new_id(), new_id()
    replica.copy()
    async with processor(settings):
        for cancel in (
            PaymentCancelRequested(merchant_id="demo", payment_id=payment_id),
            BatchCancelRequested(merchant_id="demo", batch_id=batch_id),
        ):
            produce(settings, "payment-requested", to_json(cancel).encode(), key="one partition")
        first = request_collection(settings, settlement_date=FAR_OFF)
        request_collection(settings, payment_id=first, amount_minor=100)
        await eventually_async(lambda: list(map(len, remembered())), equals=[2, 1])
        await published(settings)
        before = remembered()

        replica.promote()
        late = (
            request_collection(settings, payment_id=payment_id),
            request_collection(settings, batch_id=batch_id),
        )
        for one in late:
            await reaches(settings, one, "cancelled")
        assert remembered() == before


async def test_a_stop_finishes_the_calls_in_flight(settings, simulator):
    payment_id = new_id()
    simulator.control.fault("delay", payment_id=payment_id, seconds=1)
    async with processor(settings):
        request_collection(settings, payment_id=payment_id)
        await eventually_async(lambda: simulator.control.calls(payment_id, "submit"))
    [reply] = read_topic(settings, "provider-result", paymentId=payment_id)
    assert reply["outcome"] == "acknowledged"


@pytest.mark.parametrize("service", ["ingest", "processor"])
def test_a_service_on_another_cluster_exits_and_says_why(settings, service):
    query(settings, f"insert into {service}.cluster values (true, 'elsewhere', %s)", settings.kafka.prefix)
    environment = {
        "PAYONCE_DATABASE_URL": settings.database_url.get_secret_value(),
        "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": settings.kafka.bootstrap_servers,
        "PAYONCE_KAFKA__PREFIX": settings.kafka.prefix,
        "PAYONCE_PUBLIC_URL": settings.public_url,
        "PAYONCE_PORT": "0",
    }
    run = payonce("run", service, env=environment, timeout=120)
    assert run.returncode == 1
    assert "This database belongs to Kafka cluster elsewhere" in run.stdout


async def test_a_second_copy_with_another_prefix_stops_before_it_reads(stores, settings):
    with stores.corner() as (_, prefix):
        astray = settings.model_copy(update={"kafka": settings.kafka.model_copy(update={"prefix": prefix})})
        Admin(astray.kafka).create_topics()
        request_collection(astray, settlement_date=FAR_OFF)
        async with processor(settings):
            ours = request_collection(settings, settlement_date=FAR_OFF)
            await reaches(settings, ours, "scheduled")
            request_collection(astray, settlement_date=FAR_OFF)
            with pytest.raises(Fatal, match=f"with prefix '{settings.kafka.prefix}', not to .* '{prefix}'"):
                async with processor(astray) as process:
                    await eventually_async(lambda: process.stopping.is_set() or len(statuses(settings)) > 1)
            assert list(statuses(settings)) == [ours]


def expire(settings, topic):
    """Drops all that the topic holds, as retention would."""
    admin = Admin(settings.kafka)
    ends = [TopicPartition(settings.kafka.prefix + topic, *end) for end in admin.ends(topic).items()]
    for dropped in admin.client.delete_records(ends).values():
        dropped.result()


@pytest.mark.parametrize("topic", ["payment-status", "payment-requested"])
async def test_a_service_stops_when_retention_has_dropped_what_it_needs(settings, simulator, replica, topic):
    async with processor(settings):
        await reaches(settings, request_collection(settings, settlement_date=FAR_OFF), "scheduled")
        replica.copy()
        paid = request_collection(settings)
        await reaches(settings, paid, "pending")
    replica.promote()
    expire(settings, topic)

    with pytest.raises(Fatal, match=f"{topic} no longer holds .* retention dropped them"):
        async with processor(settings) as process:
            await stopped(process)
    assert len(simulator.control.calls(paid, "submit")) == 1


async def test_retention_may_drop_what_the_database_already_has(settings):
    async with processor(settings):
        await reaches(settings, request_collection(settings, settlement_date=FAR_OFF), "scheduled")
    await eventually_async(lambda: read_topic(settings, "payment-status"))
    expire(settings, "payment-status")

    async with processor(settings) as process:
        await eventually_async(lambda: process.readiness["caught up"] or process.stopping.is_set())


async def test_a_database_from_an_abandoned_timeline_stops(settings):
    """The old primary's disk has a change that Kafka never got, and its successor has since made another."""
    pause(settings)
    async with processor(settings):
        payment_id = request_collection(settings)
        await reaches(settings, payment_id, "ready")
    ours, theirs = claim_by(settings, "the old primary"), claim_by(settings, "its successor")
    url = settings.database_url.get_secret_value()
    async with Database(url, "processor") as database, database.transaction() as connection:
        await apply_snapshots(connection, [ours])
    produce(settings, "payment-status", to_json(theirs).encode(), key=payment_id)

    with pytest.raises(Fatal, match=f"Version 2 of payment {payment_id}"):
        async with processor(settings) as process:
            await eventually_async(lambda: process.readiness["caught up"] or process.stopping.is_set())


async def test_a_catch_up_takes_a_receipt_that_changed_hands_in_either_order(settings):
    mistaken = sent("push", *ESCALATED, ("decide succeeded", {"receipt": "RCPT1"}))
    owner, rival = sent("push", PAID), sent("push", PAID)
    async with Database(settings.database_url.get_secret_value(), "processor") as database:
        async with database.transaction() as connection:
            await apply_snapshots(connection, [owner, mistaken])
            await apply_snapshots(connection, [after(mistaken, "decide failed")])
        with pytest.raises(Outage, match="receipts"):
            async with database.transaction() as connection:
                await apply_snapshots(connection, [rival])
    assert statuses(settings) == {owner.payment_id: "succeeded", mistaken.payment_id: "failed"}
