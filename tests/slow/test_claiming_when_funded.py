"""When a payout is claimed in the transaction that funds it, and when it must join the queue instead."""

import asyncio

import pytest

from payonce.processor import claims, timers
from payonce.processor.claims import Claimer
from payonce.processor.restart_check import RestartCheck
from payonce.processor.unsent_holds import RestoreHolds
from payonce.providers.registry import all_connectors
from payonce.runtime.publisher import Publisher
from payonce.schemas.base import utc_now
from tests.support.adapters import changed
from tests.support.api import new_id
from tests.support.failover import pause, reaches, settings, simulator  # noqa: F401
from tests.support.in_process import Stop, processor, query, statuses, store, suspend
from tests.support.rules import admitted, ready
from tests.support.topics import produce, read_topic
from tests.support.waiting import eventually_async

BATCH = new_id()


@pytest.fixture(autouse=True)
def a_few_calls_at_once(monkeypatch):
    monkeypatch.setenv("PAYONCE_MPESA__REQUESTS_PER_SECOND", "19")


@pytest.fixture(autouse=True)
def registered_first(monkeypatch):
    """Funding claims nothing until the dispatcher has registered the connector, so we make it wait."""
    claim_funded = Claimer.claim_funded

    async def after_registration(self, *arguments):
        await eventually_async(lambda: self._accounts)
        return await claim_funded(self, *arguments)

    monkeypatch.setattr(Claimer, "claim_funded", after_registration)


@pytest.fixture
def no_queue(monkeypatch):
    """Nothing leaves the queue, so a payment that is sent has not been in it."""

    async def nothing(*_):
        await asyncio.sleep(0.05)
        return []

    monkeypatch.setattr(Claimer, "claim_queued", nothing)
    monkeypatch.setattr(RestoreHolds, "sweep", nothing)
    monkeypatch.setattr(RestartCheck, "run", nothing)
    monkeypatch.setattr(timers, "sweep_cancelled_batch", nothing)


def payout(**changes):
    account = all_connectors()["mpesa"].account_digests["payout"]
    return changed(admitted("b2c"), **{"provider_account": account, "batch_id": BATCH} | changes)


def fund(settings, *ids):
    """Answers as the ledger would. A processor that starts afterwards takes the answers in one batch."""
    answers = ({"type": "ledger.journal", "kind": "set_aside", "paymentId": one} for one in ids)
    produce(settings, "ledger-result", *answers)


def published_statuses(settings, payment_id):
    return [one["status"] for one in read_topic(settings, "payment-status", paymentId=payment_id)]


async def test_payouts_go_straight_from_funding_and_every_version_is_kept(settings, simulator, no_queue):
    ids = store(settings, payout(), payout(merchant_id="other", batch_id=None))
    fund(settings, *ids, *ids)  # any record can come twice
    async with processor(settings):
        for one in ids:
            await reaches(settings, one, "pending")

    for one in ids:
        assert len(simulator.control.calls(one, "submit")) == 1
        assert published_statuses(settings, one) == ["funding", "ready", "submitting", "pending"]
        steps = "select step ->> 'event' from processor.payments, unnest(history) step where payment_id = %s"
        assert query(settings, steps, one) == [("requested",), ("funded",), ("claimed",), ("reply",)]


OBSTACLES = {
    "the connector is paused": pause,
    "the merchant is suspended": suspend,
    "the batch is cancelled": lambda settings: query(
        settings, "insert into processor.cancels values ('demo', 'batch', %s, %s)", BATCH, BATCH
    ),
    "a restore hold has not ended": lambda settings: query(
        settings, "insert into providers.unsent_holds values ('mpesa', 'operator-1', now(), now())"
    ),
    "Postgres has restarted": lambda settings: query(settings, "delete from processor.checked_starts"),
    "another payment is waiting": lambda settings: store(
        settings, changed(ready("b2c"), merchant_id="other", due_at=utc_now())
    ),
    "one is for another account": lambda settings: fund(
        settings, *store(settings, payout(provider_account="3fa2c19b77d0"))
    ),
    "the rate limit does not allow them all": lambda settings: fund(
        settings, *store(settings, *(payout() for _ in range(20)))
    ),
}


@pytest.mark.parametrize("obstacle", [*OBSTACLES, "too many calls are in flight"])
async def test_a_funded_payout_joins_the_queue(settings, simulator, no_queue, obstacle):
    ids = store(settings, payout(), payout())
    fund(settings, *ids)
    if obstacle in OBSTACLES:
        OBSTACLES[obstacle](settings)
    else:
        settings = settings.model_copy(update={"calls_in_flight": 5})  # four are kept for collections
    async with processor(settings):
        await eventually_async(lambda: {statuses(settings).get(one) for one in ids} - {None, "funding"})

    assert [statuses(settings)[one] for one in ids] == ["ready", "ready"]
    assert [simulator.control.calls(one) for one in ids] == [[], []]


async def test_each_funded_payout_has_its_own_place_in_the_queue(settings, no_queue):
    """Among equal times, a row's place changes whenever it is rewritten, such as by the restart check."""
    pause(settings)
    ids = store(settings, *(payout() for _ in range(200)))
    fund(settings, *ids)
    async with processor(settings):
        await reaches(settings, ids[-1], "ready")

    places = "select payment_id::text, rank() over (order by claim_at) from processor.payments order by 2"
    assert query(settings, places) == [(one, place) for place, one in enumerate(ids, start=1)]


async def test_a_batch_that_is_cancelled_while_funding_waits_for_the_gate_is_not_sent(
    settings, simulator, no_queue, monkeypatch
):
    locking = Stop(monkeypatch, claims, "begin_turn")
    locking.close()
    [payment_id] = store(settings, payout())
    fund(settings, payment_id)
    async with processor(settings):
        await locking.reached.wait()
        OBSTACLES["the batch is cancelled"](settings)
        locking.open()
        await eventually_async(lambda: statuses(settings)[payment_id] != "funding")

    assert (statuses(settings)[payment_id], simulator.control.calls(payment_id)) == ("ready", [])


async def test_funding_does_not_start_the_restart_check(settings, no_queue, monkeypatch):
    """The check could not see the funded payouts yet, so it would ask about the wrong ones."""
    checks = set()

    async def note(self):
        checks.add(self)
        await asyncio.sleep(0.05)

    monkeypatch.setattr(RestartCheck, "run", note)
    OBSTACLES["Postgres has restarted"](settings)
    [payment_id] = store(settings, payout())
    fund(settings, payment_id)
    async with processor(settings):
        await reaches(settings, payment_id, "ready")

    assert [check.needed.is_set() for check in checks] == [False]


async def test_a_claim_that_kafka_does_not_confirm_is_given_up_and_the_payout_is_sent_once(
    settings, simulator, monkeypatch
):
    publishing = Stop(monkeypatch, Publisher, "_publish")
    [payment_id] = store(settings, payout())
    async with processor(settings):
        await reaches(settings, payment_id, "funding")
        publishing.close()
        await publishing.reached.wait()
        fund(settings, payment_id)
        await eventually_async(lambda: read_topic(settings, "provider-result", paymentId=payment_id))
        assert simulator.control.calls(payment_id) == []
        publishing.open()
        await reaches(settings, payment_id, "pending")

    assert len(simulator.control.calls(payment_id, "submit")) == 1
    given_up = ["funding", "ready", "submitting", "ready"]
    assert published_statuses(settings, payment_id) == [*given_up, "submitting", "pending"]


def running_loops():
    return {task.get_name() for task in asyncio.all_tasks()}


async def test_a_stop_waits_for_a_claim_that_was_made_during_funding(settings, simulator, monkeypatch):
    publishing = Stop(monkeypatch, Publisher, "_publish")
    [payment_id] = store(settings, payout())
    async with processor(settings) as process:
        await reaches(settings, payment_id, "funding")
        publishing.close()
        await publishing.reached.wait()
        fund(settings, payment_id)
        await eventually_async(lambda: statuses(settings)[payment_id], equals="submitting")
        process.stopping.set()
        await eventually_async(lambda: "mpesa claims" not in running_loops())
        assert "mpesa stop" in running_loops()
        publishing.open()

    [reply] = read_topic(settings, "provider-result", paymentId=payment_id)
    assert reply["outcome"] == "acknowledged"
