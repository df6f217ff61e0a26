"""Which calls a fault stops, with the processor and recovery inside the test's own event loop."""

import json
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from payonce.providers.registry import all_connectors, callback_readers
from payonce.recovery import checker
from payonce.recovery.connector_service import ConnectorService
from payonce.recovery.service import serve
from payonce.runtime.database import Database, to_json
from payonce.runtime.process import Process
from payonce.schemas.base import utc_now
from tests.support.adapters import changed
from tests.support.failover import simulator  # noqa: F401
from tests.support.in_process import pointed_at, processor, query, request_collection, statuses
from tests.support.rules import ready
from tests.support.topics import produce
from tests.support.waiting import eventually_async

HOUR = timedelta(hours=1)


@pytest.fixture
def settings(settings, simulator, monkeypatch):
    """No callback arrives unless a test delivers it, and no call times out."""
    monkeypatch.setenv("PAYONCE_MPESA__REQUESTS_PER_SECOND", "100")
    patient = {
        "lease_seconds": 200,
        "provider_timeout_seconds": 100,
        "recovery_schedule_seconds": [0.2] * 500,
    }
    yield pointed_at(simulator, settings, monkeypatch, **patient)
    simulator.control.heal()


@asynccontextmanager
async def recovery(settings):
    async with Process("recovery", settings) as process:
        await serve(process)
        yield


def add_payout(settings, *, later=False):
    """A funded payout, which a processor finds when it starts. A `later` one waits for `make_due`."""
    payout = changed(ready("b2c"), due_at=utc_now() + later * HOUR)
    produce(settings, "payment-status", to_json(payout).encode(), key=payout.payment_id)
    return payout.payment_id


def make_due(settings, *ids):
    query(settings, "update processor.payments set claim_at = now() where payment_id = any(%s)", list(ids))


async def reaches(settings, payment_id, status):
    await eventually_async(lambda: statuses(settings).get(payment_id), equals=status, seconds=30)


async def has_step(settings, payment_id, **fields):
    def found():
        rows = query(settings, "select history from processor.payments where payment_id = %s", payment_id)
        return any(fields.items() <= step.items() for (history,) in rows for step in history)

    await eventually_async(found, seconds=30)


async def deliver(settings, simulator, payment_id, purpose, *, age=timedelta()):
    """Does ingest's work for the first such callback that is waiting, as if `age` ago."""

    def waiting():
        return [post for post in simulator.posts if payment_id in post[0] and f"/{purpose}/" in post[0]]

    url, headers, body = post = (await eventually_async(waiting))[0]
    simulator.posts.remove(post)
    [evidence] = callback_readers()["daraja"].read_callback(url.split("/", 3)[3], headers, body)
    produce(
        settings, "provider-result", to_json(changed(evidence, at=utc_now() - age)).encode(), key=payment_id
    )
    await has_step(settings, payment_id, evidenceId=evidence.evidence_id)


async def collections_go(settings):
    """Two in a row, so that whatever else the gate allowed has gone too."""
    for _ in range(2):
        await reaches(settings, request_collection(settings), "pending")


def calls(simulator, ids, call="submit"):
    return [len(simulator.control.calls(payment_id, call)) for payment_id in ids]


async def resume(settings):
    async with Database(settings.database_url.get_secret_value(), "recovery") as database:
        await ConnectorService(database, all_connectors()).set_paused("ann", "mpesa", False)


async def test_a_payouts_credential_error_stops_no_prompt(settings, simulator):
    refused, waiting = add_payout(settings), add_payout(settings, later=True)
    simulator.control.fault("token_refused", payment_id=refused)
    async with processor(settings):
        await has_step(settings, refused, outcome="refused")
        make_due(settings, waiting)
        await collections_go(settings)
        assert calls(simulator, [waiting]) == [0]


async def test_a_wrong_passkey_stops_no_payout(settings, simulator, monkeypatch):
    monkeypatch.setenv("PAYONCE_MPESA__PASSKEY", "wrong")
    payout = add_payout(settings, later=True)
    async with processor(settings):
        await has_step(settings, prompt := request_collection(settings), outcome="refused")
        waiting = request_collection(settings)
        await reaches(settings, waiting, "ready")
        make_due(settings, payout)
        await reaches(settings, payout, "pending")
        assert calls(simulator, [prompt, waiting]) == [1, 0]


async def test_a_refused_password_that_is_read_late_stops_payouts_until_a_resume(settings, simulator):
    first, second = add_payout(settings), add_payout(settings)
    waiting = [add_payout(settings, later=True) for _ in range(3)]
    for payment_id in (first, second):
        simulator.control.fault("bad_credentials", payment_id=payment_id, times=1)
    async with processor(settings):
        for payment_id in (first, second):
            await reaches(settings, payment_id, "pending")
        await deliver(settings, simulator, first, "payout", age=HOUR)
        make_due(settings, *waiting)
        await collections_go(settings)
        assert calls(simulator, [first, *waiting]) == [1, 0, 0, 0]

        # One payout tests the password. The second refusal is from before the resume, and stops nothing.
        await resume(settings)
        await deliver(settings, simulator, second, "payout")
        await collections_go(settings)
        [test] = [one for one in (first, second, *waiting) if statuses(settings)[one] != "ready"]
        await deliver(settings, simulator, test, "payout")
        for payment_id in {first, second, *waiting} - {test}:
            await reaches(settings, payment_id, "pending")


async def test_a_status_querys_refused_password_stops_those_queries_and_no_others(settings, simulator):
    asked, waiting = add_payout(settings), add_payout(settings, later=True)
    simulator.control.fault("bad_credentials", payment_id=asked, call="query")

    async def a_prompt_is_settled_by_query():
        await reaches(settings, request_collection(settings), "succeeded")

    async with processor(settings), recovery(settings):
        await deliver(settings, simulator, asked, "status")
        make_due(settings, waiting)
        await a_prompt_is_settled_by_query()
        checks_used = "select done from recovery.checks where payment_id = %s"
        before = calls(simulator, [asked], "query"), query(settings, checks_used, asked)
        for _ in range(2):
            await a_prompt_is_settled_by_query()
        assert (calls(simulator, [asked], "query"), query(settings, checks_used, asked)) == before
        assert calls(simulator, [waiting]) == [0]

        # After an hour without an answer, a person gets the payout.
        query(settings, "update recovery.checks set due_at = now() - interval '2 hours'")
        await reaches(settings, asked, "escalated")


async def test_times_that_a_wrong_clock_stored_hold_nothing_back(settings, simulator):
    ahead = (utc_now() + HOUR).isoformat()
    breaker = {"failures": 5, "nextProbeAt": ahead, "pausedUntil": ahead, "recoveredAt": ahead}
    gate = {"refilledAt": ahead, "submits": breaker, "queries": breaker, "outgoingPausedUntil": ahead}
    query(settings, "insert into providers.gates values ('mpesa', %s)", json.dumps(gate))
    payout = add_payout(settings)
    async with processor(settings):
        await reaches(settings, payout, "pending")
        await reaches(settings, prompt := request_collection(settings), "pending")
        check = "insert into recovery.checks values (%s, 'mpesa', 1000, 1, 0, %s, null, %s)"
        query(settings, check, prompt, ahead, ahead)
        async with recovery(settings):
            await reaches(settings, prompt, "succeeded")


async def test_a_hung_query_holds_up_no_other_until_too_many_hang(settings, simulator, monkeypatch):
    monkeypatch.setattr(checker, "MOST_IN_FLIGHT", 2, raising=False)

    async def hung_query():
        payment_id = request_collection(settings, counterparty={"account": "254700000999"})
        await eventually_async(lambda: calls(simulator, [payment_id], "query"), equals=[1], seconds=30)

    simulator.control.fault("hang_before_acting", account="254700000999", call="query")
    async with processor(settings), recovery(settings):
        await hung_query()
        await reaches(settings, request_collection(settings), "succeeded")

        await hung_query()
        waiting = request_collection(settings)
        overdue = (
            "select from recovery.checks where payment_id = %s and next_at < now() - interval '1 second'"
        )
        await eventually_async(lambda: query(settings, overdue, waiting))
        assert calls(simulator, [waiting], "query") == [0]
