"""A copy that stops dead, with its sockets open, holds up the others only for a while."""

import asyncio
from contextlib import suppress

import pytest

from payonce.ledger import operations, store
from payonce.ledger.operations import JournalRequest
from payonce.ledger.service import serve
from payonce.runtime import database as postgres
from payonce.runtime import outbox, producer, publisher
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.runtime.outbox import changing
from payonce.runtime.process import Process
from payonce.runtime.producer import Producer
from payonce.runtime.publisher import Publisher
from payonce.schemas.ledger import JournalKind, WalletKey
from payonce.schemas.topics import topics_of
from tests.support.api import new_id
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async

WALLET = WalletKey("shop", "main", "USD")


def connect(settings):
    return Database(settings.database_url.get_secret_value(), "ledger")


async def leave_a_transaction_open(frozen, settings, topic):
    await frozen.connect()
    client = frozen._client
    client.begin_transaction()
    client.produce(settings.kafka.prefix + topic, b'{"from": "the frozen copy"}', b"key")
    assert client.flush(30) == 0


async def start_ledger(process):
    await serve(process)
    await eventually_async(lambda: process.readiness["caught up"], seconds=30)
    database = await process.enter(connect(process.settings))
    await operations.open_wallet(database, WALLET)
    return database


async def test_a_frozen_publisher_is_replaced_and_its_transaction_is_dropped(settings, monkeypatch):
    froze = asyncio.Event()

    async def freeze(_publisher, _connection, its_producer):
        await leave_a_transaction_open(its_producer, settings, "ledger-result")
        froze.set()
        await asyncio.Event().wait()

    async with connect(settings) as database, Process("frozen", settings) as frozen:
        with monkeypatch.context() as patch:
            patch.setattr(publisher, "FROZEN_AFTER_SECONDS", 2)
            patch.setattr(Publisher, "_publish", freeze)
            frozen.keep_running("publisher", Publisher(settings.kafka, database, topics_of("ledger")).lead)
            await froze.wait()
        async with Process("ledger", settings) as process:
            await serve(process)
            await eventually_async(lambda: opened(database), seconds=30)

    await eventually_async(
        lambda: {one.get("type") for one in read_topic(settings, "ledger-result")}, equals={"ledger.wallet"}
    )


async def opened(database):
    with suppress(Outage):
        await operations.open_wallet(database, WALLET)
        return True


def between_statements(_):
    pass


def with_a_large_result_unread(line):
    line.send_query(b"select repeat('x', 1000000) from generate_series(1, 100)")


def half_way_through_a_statement(line):
    line.enter_pipeline_mode()
    line.send_query_params(b"select 1", None)
    line.send_flush_request()
    line.flush()


@pytest.mark.parametrize(
    "freeze", [between_statements, with_a_large_result_unread, half_way_through_a_statement]
)
async def test_a_frozen_copy_loses_its_lock_on_a_wallet(settings, monkeypatch, freeze):
    froze = asyncio.Event()

    async def hold_the_wallet():
        async with connect(settings) as own, changing(own) as change, store.booking(change, [WALLET]):
            freeze(change.connection.pgconn)
            froze.set()
            try:
                await asyncio.Event().wait()
            finally:
                await change.connection.close()

    async with Process("ledger", settings) as process:
        database = await start_ledger(process)
        with monkeypatch.context() as patch:
            patch.setattr(postgres, "FROZEN_AFTER_SECONDS", 1)
            if freeze is half_way_through_a_statement:
                patch.setattr(outbox, "_LONGEST_CHANGE_SECONDS", 2)
            process.keep_running("frozen", hold_the_wallet)
            await froze.wait()
        deposit = JournalRequest(new_id(), WALLET, JournalKind.DEPOSIT, 100, "", "operator-1")
        journal = await asyncio.wait_for(operations.carry_out(database, deposit), 20)
    assert journal.balances.available == 100


async def test_a_frozen_ingests_open_transaction_does_not_hide_later_requests_for_good(settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(producer, "TIMEOUT_SECONDS", 2)
        frozen = Producer(settings.kafka, "payonce-ingest-frozen")
    async with frozen:
        await leave_a_transaction_open(frozen, settings, "payment-requested")
        produce(settings, "payment-requested", {"from": "a live copy"}, key="key")
        await eventually_async(
            lambda: read_topic(settings, "payment-requested"), equals=[{"from": "a live copy"}]
        )
