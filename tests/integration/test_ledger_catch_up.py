"""A database that has lost some or all of the books gets them back from `ledger-result`."""

import asyncio
import random
from contextlib import asynccontextmanager

import psycopg
import pytest

from payonce.ledger import operations, store
from payonce.ledger.books import Books
from payonce.ledger.operations import JournalRequest
from payonce.ledger.service import CHANGELOG, serve
from payonce.runtime.database import Database, to_json
from payonce.runtime.errors import Fatal
from payonce.runtime.http.problems import Problem
from payonce.runtime.migrations import migrate
from payonce.runtime.process import Process
from payonce.runtime.settings import Settings
from payonce.schemas.base import utc_now
from payonce.schemas.ledger import JournalKind, WalletKey, WalletStatus
from tests.support.api import new_id
from tests.support.ledger import snapshot
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async

WALLET = WalletKey("shop", "main", "USD")


@pytest.fixture
def restored(stores, settings):
    """The same Kafka, with a database from before anything happened."""
    with stores.corner() as (url, _):
        restored = Settings(**settings.model_dump() | {"database_url": url})
        migrate(restored, passwords=stores.role_passwords)
        yield restored


def connect(settings):
    return Database(settings.database_url.get_secret_value(), "ledger")


@asynccontextmanager
async def running(settings):
    async with Process("ledger", settings) as process:
        await serve(process)
        await eventually_async(lambda: all(process.readiness.values()))
        yield await process.enter(connect(settings))


def books(settings):
    with psycopg.connect(settings.database_url.get_secret_value()) as connection:
        return {
            table: connection.execute(f"select * from ledger.{table} t order by t").fetchall()
            for table in ("wallets", "journals", "unbooked")
        }


async def send_and_wait(settings, *snapshots):
    marker = snapshot("cancelled", 1)
    produce(settings, "payment-status", *snapshots, marker, key="one partition")
    await eventually_async(lambda: marker["paymentId"] in str(books(settings)["unbooked"]))


def order(kind, credit_minor, journal_id=None):
    return JournalRequest(journal_id or new_id(), WALLET, kind, credit_minor, "", "operator-1")


async def test_an_empty_database_comes_back_with_equal_books(settings, restored):
    deposit = order(JournalKind.DEPOSIT, 10000)
    paid, refused, overtaken = (
        snapshot("funding", 1),
        snapshot("funding", 1, amountMinor=50000),
        snapshot("funding", 1),
    )
    async with running(settings) as database:
        await operations.open_wallet(database, WALLET)
        first_answer = await operations.carry_out(database, deposit)
        hold = await operations.carry_out(database, order(JournalKind.HOLD, -500))
        await operations.carry_out(database, order(JournalKind.RESERVE, -700))
        await operations.release(database, JournalKind.HOLD, hold.journal_id, "operator-2")
        await send_and_wait(
            settings,
            *(paid, refused, paid | {"status": "succeeded", "version": 5}),
            *(overtaken | {"status": "cancelled", "version": 2}, overtaken),
            snapshot("succeeded", 4, kind="collection", walletId="till"),
        )
        # Judged afresh, the refused payout would now be funded.
        await operations.carry_out(database, order(JournalKind.DEPOSIT, 90000))
    before = books(settings)
    assert [len(rows) for rows in before.values()] == [2, 8, 3]
    published = read_topic(settings, "ledger-result")
    produce(settings, "ledger-result", *published[1:6])  # as a publisher that crashed would repeat them

    async with running(restored) as database:
        assert books(restored) == before

        assert await operations.carry_out(database, deposit) == first_answer
        with pytest.raises(Problem, match="different request"):
            await operations.carry_out(database, order(JournalKind.DEPOSIT, 5, deposit.journal_id))
        await send_and_wait(restored)  # it has read all of payment-status again

    after = books(restored)
    assert (after["wallets"], after["journals"]) == (before["wallets"], before["journals"])
    assert len(after["unbooked"]) == len(before["unbooked"]) + 1


async def test_pools_and_closings_come_back_in_any_order_of_records(settings):
    chance, told = random.Random(1), Books({}, utc_now())
    for number in range(60):
        wallet = WalletKey("shop", f"wallet-{number}", "USD")
        told.open(wallet, chance.choice(["main", "seller"]))
        for action in chance.choices([*WalletStatus, "fee"], k=number % 7):
            if action == "fee":
                JournalRequest(new_id(), wallet, JournalKind.FEE, -1, "", "operator-1").post(told)
            else:
                told.set_status(wallet, action, "operator-1")
    expected = {wallet.wallet_id: (head.pool, head.closed) for wallet, head in told.heads.items()}
    assert len(set(expected.values())) == 4
    records = told.snapshots * 2
    chance.shuffle(records)

    async with connect(settings) as database, database.connection() as connection:
        for start in range(0, len(records), 25):
            await store.catch_up(connection, records[start : start + 25])
        await store.finish_catch_up(connection)
        rows = await (await connection.execute("select * from ledger.wallet_pools")).fetchall()

    assert {row["wallet_id"]: (row["pool"], row["closed"]) for row in rows} == expected


async def test_a_deposit_that_waited_for_the_lock_sees_that_the_wallet_was_closed(settings):
    def someone_waits_for_a_lock():
        with psycopg.connect(settings.database_url.get_secret_value()) as connection:
            waiting = (
                "select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
            )
            return connection.execute(waiting + " and query like '%lock_wallets%'").rowcount

    async with running(settings) as database:
        await operations.open_wallet(database, WALLET)
        async with store.writing(database, [WALLET]) as (_, closing):
            deposit = asyncio.create_task(operations.carry_out(database, order(JournalKind.DEPOSIT, 100)))
            await eventually_async(someone_waits_for_a_lock)
            closing.set_status(WALLET, WalletStatus.CLOSED, "operator-1")

        with pytest.raises(Problem, match="is closed"):
            await deposit


async def test_a_database_whose_books_took_another_turn_stops(settings):

    def history(*amounts):
        told = Books({}, utc_now())
        told.open(WALLET)
        for amount in amounts:
            order(JournalKind.DEPOSIT, amount).post(told)
        return told.snapshots

    ours, theirs = history(1), history(2, 3)
    async with connect(settings) as database, database.connection() as connection:
        await store.apply(connection, ours, [to_json(one) for one in ours])
        await CHANGELOG.apply(connection, ours)
        for unfitting in (theirs[1], theirs[2]):
            with pytest.raises(Fatal, match=f"Journal {unfitting.sequence} of wallet shop/main/USD"):
                await CHANGELOG.apply(connection, [unfitting])
