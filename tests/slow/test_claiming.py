"""Which payments a connector claims, with the processor and recovery inside the test's own event loop."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from payonce.increase.submit import IncreaseSubmitter
from payonce.local.simulators import provider_environment
from payonce.processor.gauges import measure
from payonce.providers.connector_store import askable_accounts, register
from payonce.providers.registry import all_connectors
from payonce.recovery.service import serve
from payonce.runtime.database import Database, to_json
from payonce.runtime.errors import Outage
from payonce.runtime.migrations import ALL, migrate, script
from payonce.runtime.process import Process
from payonce.schemas.base import utc_now
from tests.support.adapters import changed, connector
from tests.support.api import new_id
from tests.support.failover import simulator  # noqa: F401
from tests.support.in_process import pointed_at, processor, query, request_collection, statuses, store
from tests.support.rules import evidence, ready
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async


@pytest.fixture
def settings(settings, simulator, monkeypatch):
    """No callback arrives, and a quiet payment is asked about again and again."""
    monkeypatch.setenv("PAYONCE_MPESA__REQUESTS_PER_SECOND", "100")
    patient = {
        "lease_seconds": 200,
        "provider_timeout_seconds": 100,
        "recovery_schedule_seconds": [0.2] * 900,
    }
    yield pointed_at(simulator, settings, monkeypatch, **patient)
    simulator.control.heal()


@asynccontextmanager
async def services(settings):
    async with processor(settings) as running, Process("recovery", settings) as recovery:
        await serve(recovery)
        yield running


def waiting(rail="b2c", minutes=0, **changes):
    now = utc_now()
    return changed(ready(rail), due_at=now - timedelta(minutes=minutes), expires_at=None, **changes)


async def reach(settings, status, *ids):
    await eventually_async(lambda: {statuses(settings).get(one) for one in ids}, equals={status})


def calls(simulator, payment_id, call=None):
    return len(simulator.control.calls(payment_id, call))


async def test_merchants_take_turns_and_single_payments_go_before_batches(settings, simulator, monkeypatch):
    monkeypatch.setenv("PAYONCE_MPESA__REQUESTS_PER_SECOND", "7")  # one call in each turn
    batch = new_id()
    payments = [
        *(waiting(minutes=9, merchant_id="big", batch_id=batch, description="big batch") for _ in range(4)),
        waiting(minutes=2, merchant_id="big", description="big single"),
        waiting("push", minutes=1, merchant_id="big", description="big prompt"),
        *(waiting("push", minutes=9, merchant_id="billing", description="billing") for _ in range(3)),
        waiting(merchant_id="shop", description="shop"),
    ]
    names = dict(zip(store(settings, *payments), (one.description for one in payments), strict=True))

    def sent():
        return [names[call["paymentId"]] for call in simulator.control.calls() if call["paymentId"] in names]

    async with processor(settings):
        await eventually_async(lambda: len(sent()), equals=len(names))
    turns = [["big prompt", "billing", "shop"], ["big single", "billing"], ["big batch", "billing"]]
    assert sent() == [*turns[0], *turns[1], *turns[2], *["big batch"] * 3]


async def stranded(process, settings):
    async with Database(settings.database_url.get_secret_value(), "processor") as database:
        await measure(process, database, all_connectors())
    return process.warnings.get("stranded payments", "")


@pytest.mark.parametrize("change", ["shortcode", "url", "name"])
async def test_payments_wait_while_their_connector_is_not_the_same(settings, simulator, monkeypatch, change):
    """Each new setting still reaches the simulator, which would record a wrong call."""
    own = all_connectors()["mpesa"].account_digests["payout"]
    unsent, from_format_one = (changed(waiting(minutes=-60), provider_account=one) for one in (own, None))
    store(settings, unsent, from_format_one)
    async with processor(settings):
        simulator.control.fault("stay_pending", payment_id=(quiet := new_id()))
        request_collection(settings, payment_id=quiet)
        await reach(settings, "pending", quiet)
    query(settings, "update processor.payments set claim_at = now() where status = 'ready'")

    with monkeypatch.context() as changing:
        if change == "shortcode":
            changing.setenv("PAYONCE_MPESA__TILL_NUMBER", "5123456")
            changing.setenv("PAYONCE_MPESA__PAYOUT_SHORTCODE", "600999")
        elif change == "url":
            changing.setenv("PAYONCE_MPESA__BASE_URL", simulator.url.replace("127.0.0.1", "localhost"))
        else:
            for name, value in provider_environment(simulator.url, "test").items():
                changing.setenv(name.replace("_MPESA__", "_PAYBILL__"), value)
            changing.delenv("PAYONCE_MPESA__BASE_URL")
            changing.setenv("PAYONCE_CONNECTORS", '["paybill"]')
            changing.setenv("PAYONCE_PAYBILL__PROVIDER", "mpesa")
        async with services(settings) as running:
            # A newer payment is sent and asked about, so the older ones have had their turn.
            simulator.control.fault("stay_pending", payment_id=(newer := new_id()))
            request_collection(settings, payment_id=newer)
            await eventually_async(lambda: calls(simulator, newer, "submit"))
            await eventually_async(
                lambda: query(settings, "select 1 from recovery.checks where payment_id = %s", quiet)
            )
            if change != "shortcode":  # the simulator is no Till, so it refuses that one
                await eventually_async(lambda: calls(simulator, newer, "query") >= 2)
            assert "connector mpesa" in await stranded(running, settings)
            assert [calls(simulator, one) for one in (unsent.payment_id, from_format_one.payment_id)] == [
                0,
                0,
            ]
            assert calls(simulator, quiet, "query") == 0

    async with services(settings):
        await eventually_async(lambda: calls(simulator, quiet, "query"))
        for payment in (unsent, from_format_one):
            await eventually_async(lambda one=payment: calls(simulator, one.payment_id, "submit"), equals=1)


async def test_a_restore_does_not_give_a_payment_from_format_one_to_a_later_account(
    settings, simulator, monkeypatch
):
    """The restored database has no directory, like every backup from before the upgrade."""

    def remembered():
        return {one["id"] for one in read_topic(settings, "directory", type="connector.first_seen")}

    async with processor(settings):
        await eventually_async(lambda: len(remembered()), equals=4)  # two records for each connector
    old = store(settings, *(waiting(rail, minutes=9, provider_account=None) for rail in ("b2c", "bank")))
    query(settings, f"drop schema {', '.join(ALL)} cascade")
    migrate(settings, passwords={})

    with monkeypatch.context() as changing:
        # Both changes still reach the simulator, which would record a wrong call.
        changing.setenv("PAYONCE_MPESA__BASE_URL", simulator.url.replace("127.0.0.1", "localhost"))
        changing.setenv("PAYONCE_INCREASE__SOURCE_ACCOUNT_NUMBER_ID", "account_number_other")
        mpesa, increase = all_connectors()["mpesa"], all_connectors()["increase"]
        newer = store(
            settings,
            waiting("b2c", provider_account=mpesa.account_digests["payout"]),
            waiting("bank", provider_account=increase.account_digests["payout"]),
        )
        async with Database(settings.database_url.get_secret_value(), "recovery") as database:
            # Before the catch-up, the database cannot tell whether these settings are the first.
            with pytest.raises(Outage, match="has not caught up"):
                async with database.connection() as connection:
                    await askable_accounts(connection, mpesa, remember=True)

            async with services(settings) as running:
                # The newer payouts are sent, so the older ones have had their turn.
                await eventually_async(lambda: all(calls(simulator, one, "submit") for one in newer))
                assert [calls(simulator, one) for one in old] == [0, 0]
                assert (await stranded(running, settings)).count("(unrecorded): 1.") == 2
            async with database.connection() as connection:
                assert "unrecorded" not in await askable_accounts(connection, mpesa, remember=True)

    async with services(settings):
        await eventually_async(lambda: [calls(simulator, one, "submit") for one in old], equals=[1, 1])


async def test_a_person_can_say_that_a_new_address_is_the_same_account(settings, simulator, monkeypatch):
    [payout] = store(settings, waiting(provider_account="3fa2c19b77d0"))
    async with processor(settings) as running:
        await reach(settings, "ready", payout)
        assert "(3fa2c19b77d0): 1." in await stranded(running, settings)
    monkeypatch.setenv("PAYONCE_MPESA__FORMER_ACCOUNTS", '["3fa2c19b77d0"]')
    async with processor(settings) as running:
        await reach(settings, "pending", payout)
        assert await stranded(running, settings) == ""


async def test_a_receipt_is_booked_once_in_its_scope_and_direction(settings):
    """No connector has these names, so only the evidence settles the payments."""

    def sent(rail, connector, scope):
        in_flight = {"status": "pending", "attempt": 1, "open_attempts": (1,), "due_at": None}
        return ready(rail).model_validate(
            dict(ready(rail)) | in_flight | {"connector": connector, "receipt_scope": scope}
        )

    expected = [
        (sent("b2c", "wages", "network"), "succeeded"),
        (sent("push", "network", None), "succeeded"),  # a debit never suppresses a credit
        (sent("push", "seller", "network"), "escalated"),
        (sent("b2c", "seller", "network"), "escalated"),
        (sent("push", "bank_a", "bank/a"), "succeeded"),
        (sent("push", "bank_b", "bank/b"), "succeeded"),
    ]
    store(settings, *(payment for payment, _ in expected))
    async with processor(settings):
        for payment, status in expected:
            paid = evidence(payment, "callback", "succeeded", receipt="RCPT1", amount_minor=45000)
            await asyncio.to_thread(produce, settings, "provider-result", to_json(paid).encode(), key="one")
            await reach(settings, status, payment.payment_id)
    query(settings, script(settings))  # the printed migrations can still run again


async def test_a_payment_that_the_plug_in_cannot_prepare_becomes_a_case_and_stops_no_other(
    settings, monkeypatch
):
    freeze = IncreaseSubmitter.freeze
    monkeypatch.setattr(
        IncreaseSubmitter, "freeze", lambda self, one: one.description * 1001 or freeze(self, one)
    )
    broken, sound = store(settings, waiting("bank", minutes=1, description="x"), waiting("bank"))
    async with processor(settings):
        await reach(settings, "escalated", broken)
        await reach(settings, "succeeded", sound)


@pytest.mark.parametrize("change", [{"source_account_number_id": "other"}, {"pool": "sellers"}])
async def test_a_payment_from_format_one_is_sent_only_from_its_first_account_and_pool(settings, change):
    own = {"base_url": "http://127.0.0.1:1", "source_account_number_id": "first"}
    recovery = connector("increase", base_url=own["base_url"])  # it may run without the source account
    async with (
        Database(settings.database_url.get_secret_value(), "processor") as database,
        database.connection() as connection,
    ):
        assert "unrecorded" in await askable_accounts(connection, recovery, remember=True)
        assert "unrecorded" in await register(connection, connector("increase", **own))
        assert "unrecorded" not in await register(connection, connector("increase", **own | change))
