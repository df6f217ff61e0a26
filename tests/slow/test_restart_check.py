"""Which payouts the processor asks about after Postgres restarts, and what may go before it has asked."""

from datetime import timedelta

import pytest

from payonce.mpesa.session import MpesaSession
from payonce.processor.restart_check import RestartCheck
from payonce.schemas.base import utc_now
from payonce.schemas.requests import Kind
from tests.support.adapters import changed
from tests.support.api import new_id
from tests.support.failover import reaches, simulator  # noqa: F401
from tests.support.in_process import (
    Stop,
    pointed_at,
    processor,
    query,
    request_collection,
    statuses,
    store,
    suspend,
)
from tests.support.rules import ready
from tests.support.waiting import eventually_async


@pytest.fixture
def settings(settings, simulator, monkeypatch):
    """Postgres has restarted. No answer to a query arrives, so the check ends after its last round."""
    monkeypatch.setenv("PAYONCE_MPESA__REQUESTS_PER_SECOND", "500")
    query(settings, "delete from processor.checked_starts")
    patient = {"lease_seconds": 60, "provider_timeout_seconds": 30}
    return pointed_at(simulator, settings, monkeypatch, recovery_schedule_seconds=[0.5], **patient)


def waiting(rail="b2c", **changes):
    return changed(ready(rail), **{"due_at": utc_now(), "expires_at": None} | changes)


def refund(**changes):
    return waiting(kind=Kind.REFUND, refund_of=new_id(), original_receipt="RCPT1", **changes)


def is_checked(settings):
    return bool(query(settings, "select from processor.checked_starts"))


def called_about(simulator, call, ids):
    calls = (one for one in simulator.control.calls() if one["call"] == call and one["paymentId"] in ids)
    return list(dict.fromkeys(one["paymentId"] for one in calls))


async def test_it_asks_about_the_first_ten_even_if_many_are_due_at_the_same_time(settings, simulator):
    times = [utc_now() - timedelta(seconds=age) for age in (1, 2, 3)]
    ids = store(settings, *(waiting(due_at=at) for at in times for _ in range(100)))
    one_at_a_time = settings.model_copy(update={"calls_in_flight": 5})
    async with processor(one_at_a_time):
        await eventually_async(lambda: len(called_about(simulator, "submit", ids)) >= 10)

    assert set(called_about(simulator, "query", ids)) == set(called_about(simulator, "submit", ids)[:10])
    assert is_checked(settings)


async def test_refunds_and_collections_go_without_ending_the_check(settings, simulator):
    suspend(settings, "suspended")
    others = store(settings, refund(), waiting("push"))
    [_, payout] = store(
        settings, waiting(merchant_id="suspended"), waiting(due_at=utc_now() + timedelta(hours=1))
    )
    async with processor(settings):
        for one in others:
            await reaches(settings, one, "pending")
        assert not is_checked(settings)

        query(settings, "update processor.payments set claim_at = now() where payment_id = %s", payout)
        await reaches(settings, payout, "pending")

    assert simulator.control.calls(payout)[0]["call"] == "query"
    assert is_checked(settings)


async def test_a_refund_is_checked_if_the_provider_can_be_asked_about_it(settings, simulator, monkeypatch):
    monkeypatch.setattr(MpesaSession, "can_ask", lambda *_: True)
    [payment_id] = store(settings, refund())
    async with processor(settings):
        await reaches(settings, payment_id, "pending")

    assert simulator.control.calls(payment_id)[0]["call"] == "query"


async def test_a_refund_waits_with_the_payouts(settings, simulator, monkeypatch):
    asking = Stop(monkeypatch, RestartCheck, "_ask_in_rounds")
    asking.close()
    outgoing = store(settings, refund(), waiting())
    async with processor(settings):
        await asking.reached.wait()
        await reaches(settings, request_collection(settings), "pending")  # so the others have had their turn
        assert [statuses(settings)[one] for one in outgoing] == ["ready", "ready"]
        asking.open()
        for one in outgoing:
            await reaches(settings, one, "pending")


async def test_a_suspended_merchants_payouts_alone_do_not_end_the_check(settings, simulator, monkeypatch):
    """This happens if the payout that started the check is cancelled before the check looks."""
    run, runs = RestartCheck.run, []

    async def run_unasked(self):
        self.needed.set()
        await run(self)
        runs.append(self)

    monkeypatch.setattr(RestartCheck, "run", run_unasked)
    suspend(settings, "suspended")
    [payout] = store(settings, waiting(merchant_id="suspended"))
    async with processor(settings):
        await eventually_async(lambda: runs)

    assert (is_checked(settings), simulator.control.calls(payout)) == (False, [])
