"""What is special to each built-in provider. The conformance tests cover what all must do."""

import asyncio
import re
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import pytest_asyncio

from payonce.mpesa.callbacks import Purpose
from payonce.providers.gate_store import observe_evidence, read_gate, save_gate
from payonce.providers.interface import RecordKeeper
from payonce.providers.registry import callback_readers, open_sessions
from payonce.providers.submit import submitter_of
from payonce.providers.turns import may_query
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Notice
from payonce.schemas.ids import short_code
from payonce.schemas.requests import Kind
from tests.support.adapters import changed, claimed, provider_database
from tests.support.simulated import ENVIRONMENT, simulated

pytestmark = pytest.mark.asyncio(loop_scope="module")

RAILS = {
    "transfer": ("USD", "payout"),
    "push": ("KES", "collection"),
    "payout": ("KES", "payout"),
    "reversal": ("KES", "refund"),
}
every_rail = pytest.mark.parametrize("rail", RAILS)
mpesa_rails = pytest.mark.parametrize("rail", ["push", "payout", "reversal"])


class Adapters:
    """Drives the adapters as the services do, and collects all that they find."""

    def __init__(self, sim, sessions):
        pairs = {name: (session, submitter_of(session)) for name, session in sessions.items()}
        self.sim, self.control, self.pairs, self.readers = sim, sim.control, pairs, callback_readers()

    async def new(self, rail, *behaviours, scope=None, **changes):
        if rail == "reversal":
            changes.setdefault("original_receipt", (await self.submit(await self.new("push")))[-1].receipt)
        payment = claimed(*RAILS[rail], **changes)
        if behaviours:
            self.control.fault(*behaviours, payment_id=payment.payment_id, **scope or {})
        return changed(payment, submission=self.pairs[payment.connector][1].freeze(payment))

    async def submit(self, payment, lease_holds=lambda: True):
        """The reply, and then what the callbacks said."""
        return [await self.pairs[payment.connector][1].submit(payment, lease_holds), *self.callbacks()]

    async def ask(self, payment, findings):
        """The answer to a query, directly or by callback, or None if there is nothing to ask by."""
        provider = self.pairs[payment.connector][0]
        payment = changed(payment, provider_reference=min(references(findings), default=None))
        if not provider.can_ask(payment):
            return None
        return [await provider.query(payment), *self.callbacks()][-1]

    def callbacks(self):
        self.sim.rest()
        posts, self.sim.posts[:] = self.sim.posts[:], []
        read = []
        for url, headers, body in posts:
            name, _, path = url.removeprefix("/callbacks/").partition("/")
            read.extend(self.readers[name].read_callback(path, headers, body))
        self.notices = [each for each in read if isinstance(each, Notice)]
        return [each for each in read if isinstance(each, Evidence)]

    def moved(self, payment):
        return self.sim.moved(payment.payment_id)


def references(findings):
    return {finding.provider_reference for finding in findings} - {None}


def outcomes(findings):
    return [finding.outcome for finding in findings]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(stores, tmp_path_factory):
    with (
        simulated(tmp_path_factory.mktemp("providers")) as sim,
        provider_database(stores, public_url=sim.public_url) as settings,
        pytest.MonkeyPatch.context() as patch,
    ):
        urls = {"PAYONCE_INCREASE__BASE_URL": sim.url, "PAYONCE_MPESA__BASE_URL": sim.url}
        for name, value in (ENVIRONMENT | urls).items():
            patch.setenv(name, value)
        async with Database(settings.database_url.get_secret_value(), "processor") as database:
            yield sim, settings, database


@pytest_asyncio.fixture(loop_scope="module")
async def adapters(world):
    sim, settings, database = world
    async with open_sessions(settings, database) as pairs:
        yield Adapters(sim, pairs)


@every_rail
async def test_a_long_description_is_taken_and_only_mpesa_gives_a_receipt(adapters, rail):
    payment = await adapters.new(rail, description="A long description, with & # @ in it " * 3)
    findings = await adapters.submit(payment)
    assert adapters.moved(payment) == [45000]
    assert 45000 in {finding.amount_minor for finding in findings}
    assert any(finding.receipt for finding in findings) == (rail != "transfer")


@pytest.mark.parametrize("rail", ["transfer", "push", "payout"])
async def test_a_payment_turned_away_for_its_account_fails_with_no_reference(adapters, rail):
    [reply] = await adapters.submit(await adapters.new(rail, "refuse"))
    assert (reply.outcome, reply.provider_reference, reply.pause_seconds) == ("failed", None, None)


@every_rail
async def test_with_reply_and_callback_lost_only_an_id_of_ours_can_be_asked_by(adapters, rail):
    payment = await adapters.new(rail, "cut_after_acting", "callback_missing")
    answer = await adapters.ask(payment, await adapters.submit(payment))
    assert (answer and answer.outcome) == ("succeeded" if rail in ("transfer", "payout") else None)


@pytest.mark.parametrize(
    ("rail", "behaviour"),
    [(rail, behaviour) for rail in RAILS for behaviour in ("rate_limit", "bad_credentials")]
    + [("push", "spike_arrest"), ("payout", "quota"), ("reversal", "initiator_locked")]
    + [("payout", "not_authorized"), ("payout", "initiator_invalid")]
    + [(rail, "empty_float") for rail in ("transfer", "payout", "reversal")],
)
async def test_a_throttle_or_a_fault_of_ours_pauses_and_the_next_attempt_pays(adapters, rail, behaviour):
    payment = await adapters.new(rail, behaviour, scope={"times": 1})
    refusal = (await adapters.submit(payment))[-1]
    assert (refusal.outcome, bool(refusal.pause_seconds), adapters.moved(payment)) == ("refused", True, [])
    again = changed(payment, attempt=2)
    assert (await adapters.ask(again, await adapters.submit(again))).outcome == "succeeded"
    assert adapters.moved(payment) == [45000]


@every_rail
async def test_a_pending_payment_is_answered_for_and_is_not_final(adapters, rail):
    payment = await adapters.new(rail, "stay_pending")
    findings = await adapters.submit(payment)
    assert outcomes(findings) == ["acknowledged"]
    assert (await adapters.ask(payment, findings)).outcome in ("acknowledged", "unknown")


@every_rail
async def test_no_trouble_with_a_query_settles_a_payment(adapters, rail):
    payment = await adapters.new(rail)
    findings = await adapters.submit(payment)
    unanswered, undecided = {"not_sent", "refused"}, {"unknown", "acknowledged"}
    for behaviour, expected in {
        "cut_before_acting": unanswered,
        "error_before_acting": unanswered,
        "rate_limit": unanswered,
        "bad_credentials": unanswered | {"unknown"},  # a status query learns of it by callback
        "query_processing": undecided,
        "query_not_found": {"unknown"},
    }.items():
        adapters.control.fault(behaviour, payment_id=payment.payment_id, call="query")
        assert (await adapters.ask(payment, findings)).outcome in expected, behaviour
        adapters.control.clear(payment_id=payment.payment_id)


async def test_a_resend_to_increase_replays_and_other_bytes_conflict(adapters):
    payment = await adapters.new("transfer", "cut_after_acting", scope={"times": 1})
    await adapters.submit(payment)
    [replay] = await adapters.submit(changed(payment, attempt=2, description="changed since"))
    other = changed(payment, submission=payment.submission.replace("45000", "45001"))
    [conflict] = await adapters.submit(other)
    assert replay.outcome in ("acknowledged", "succeeded") and adapters.moved(payment) == [45000]
    assert (conflict.outcome, conflict.reason) == ("unknown", "idempotency_conflict")


async def test_a_transfer_under_our_key_to_another_account_proves_nothing(adapters):
    payment = await adapters.new("transfer")
    await adapters.submit(changed(payment, submission=payment.submission.replace("987654321", "123123123")))
    answer = await adapters.ask(payment, [])
    assert (answer.outcome, answer.reason) == ("unknown", "idempotency_conflict")


@pytest.mark.parametrize("routing_number", ["101050001", None])
async def test_a_wrong_source_account_fails_no_payment(adapters, routing_number):
    payee = {"account": "987654321", "name": "Acme", "routing_number": routing_number}
    payment = await adapters.new("transfer", counterparty=payee)
    wrong = re.sub(r"account_number_\w{20}", "account_number_wrong", payment.submission)
    [reply] = await adapters.submit(changed(payment, submission=wrong))
    assert (reply.outcome, reply.reason) == ("refused", "misconfigured")


async def test_the_longest_payment_freezes_within_the_snapshots_limit_and_is_taken(adapters):
    payee = {"account": "a" * 140, "name": '"' * 140}
    payment = await adapters.new("transfer", counterparty=payee, description="\\" * 140, amount_minor=10**9)
    assert len(payment.submission) + 100 <= 1000  # with room for the longest source account
    assert (await adapters.ask(payment, await adapters.submit(payment))).outcome == "succeeded"


async def test_a_webhook_names_the_transfer_that_changed(adapters):
    payment = await adapters.new("transfer", "stay_pending")
    [reply] = await adapters.submit(payment)
    adapters.control.release(payment.payment_id)
    adapters.callbacks()
    assert references(adapters.notices) == {reply.provider_reference}


async def test_increase_lists_a_period_across_pages_with_strangers_marked(adapters):
    bank, submitter = adapters.pairs["increase"]
    assert isinstance(bank, RecordKeeper) and not isinstance(adapters.pairs["mpesa"][0], RecordKeeper)
    hour, now = timedelta(hours=1), utc_now()
    payments = [await adapters.new("transfer", amount_minor=amount) for amount in range(1, 106)]
    await asyncio.gather(*(submitter.submit(payment, lambda: True) for payment in payments))
    adapters.control.plant(provider="increase", amount_minor=777)
    adapters.callbacks()

    lines = [line async for line in bank.recorded_payments(now - hour, now + hour)]
    listed = {line.payment_id: (line.finding.outcome, line.finding.amount_minor) for line in lines}
    assert len(listed) == len(lines) and listed[None] == ("succeeded", 777)
    assert all(listed[each.payment_id] == ("succeeded", each.amount_minor) for each in payments)
    assert [line async for line in bank.recorded_payments(now - 2 * hour, now - hour)] == []

    adapters.control.fault("error_before_acting", provider="increase", call="query", skip=1, times=1)
    with pytest.raises(Outage):
        [line async for line in bank.recorded_payments(now - hour, now + hour)]


@mpesa_rails
async def test_a_dead_token_is_replaced_and_the_payment_goes_once(adapters, rail):
    payment = await adapters.new(rail, "token_revoked", scope={"times": 1})
    assert outcomes(await adapters.submit(payment)) == ["acknowledged", "succeeded"]
    assert adapters.moved(payment) == [45000]


async def test_an_app_that_lacks_the_product_gets_one_new_token_and_no_loop(adapters):
    await adapters.submit(await adapters.new("push"))
    before = len(adapters.control.calls(call="token"))
    for _ in range(3):
        [reply] = await adapters.submit(await adapters.new("payout", "token_refused"))
        assert (reply.outcome, reply.reason, reply.pause_seconds) == ("refused", "bad_credentials", 60)
    assert len(adapters.control.calls(call="token")) == before + 1


async def test_a_query_outside_recovery_is_counted_and_waits_for_a_refused_password(world, adapters):
    mpesa = adapters.pairs["mpesa"][0]
    refusal = (await adapters.submit(await adapters.new("payout", "initiator_locked")))[-1]
    async with world[2].connection() as connection:
        assert await may_query(connection, mpesa, Kind.PAYOUT)
        assert (await read_gate(connection, "mpesa")).query_tokens == 0
        async with connection.transaction():
            await observe_evidence(connection, "mpesa", [(Kind.PAYOUT, refusal)], utc_now())
            await save_gate(
                connection, "mpesa", changed(await read_gate(connection, "mpesa"), query_tokens=1, tokens=1)
            )
            assert not await may_query(connection, mpesa, Kind.PAYOUT)
            assert await may_query(connection, mpesa, Kind.COLLECTION)


async def test_a_doubtful_failure_is_final_only_when_a_query_repeats_it(adapters):
    payment = await adapters.new("push", "doubtful_unpaid", "cut_after_acting")
    findings = await adapters.submit(payment)
    assert outcomes(findings) == ["unknown", "unknown"]
    assert (await adapters.ask(payment, findings)).outcome == "failed"


async def test_a_queue_timeout_is_followed_by_the_result(adapters):
    payment = await adapters.new("payout", "queue_timeout", scope={"seconds": 0.05})
    findings = await adapters.submit(payment)
    assert sorted(outcomes(findings)) == ["acknowledged", "succeeded", "unknown"]


async def test_a_refund_with_no_receipt_to_reverse_is_never_sent(adapters):
    payment = await adapters.new("reversal", original_receipt=None)
    [reply] = await adapters.submit(payment)
    assert (reply.outcome, reply.reason) == ("failed", "no_receipt")
    assert adapters.control.calls(payment.payment_id) == []


async def test_a_statement_can_name_a_collection_and_no_url_holds_a_banned_word(adapters):
    payment = await adapters.new("push")
    await adapters.submit(payment)
    assert short_code(payment.payment_id).encode() in adapters.control.statement(
        payment_ids=[payment.payment_id]
    )
    for purpose in Purpose:
        path = urlsplit(adapters.pairs["mpesa"][0].callback_url(payment, purpose)).path
        assert not re.search("(?i)m-?pesa|safaricom|exe|cmd|sql|query", path)


async def test_a_till_is_paid_as_a_till(world, tmp_path, monkeypatch):
    _, settings, database = world
    till = {"PAYONCE_MPESA__TILL_NUMBER": "5123456"}
    with simulated(tmp_path, **till) as sim:
        for name, value in (till | {"PAYONCE_MPESA__BASE_URL": sim.url}).items():
            monkeypatch.setenv(name, value)
        async with open_sessions(changed(settings, public_url=sim.public_url), database) as pairs:
            adapters = Adapters(sim, pairs)
            assert outcomes(await adapters.submit(await adapters.new("push"))) == [
                "acknowledged",
                "succeeded",
            ]
