"""Which calls each fault stops, and what starts them again."""

from datetime import timedelta

import pytest

from payonce.providers.findings import Reason, found
from payonce.providers.gate import Gate
from payonce.providers.gate_rules import after_evidence
from payonce.providers.turns import Turn
from payonce.recovery.connector_service import connector_state
from payonce.schemas.evidence import Outcome, PasswordResult
from payonce.schemas.requests import Kind
from tests.support.rules import CONNECTORS, NOW, evidence, sent

PAYMENT = sent("b2c")
MANY = 2  # more than one


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def told(gate, kind, finding, *, source="reply", second=0, read_at=None, **fields):
    one = evidence(PAYMENT, source, **vars(finding) | fields).model_copy(update={"at": at(second)})
    return after_evidence(gate, [(Kind(kind), one)], at(read_at or second))


def result(gate, digest, accepted, *, called=0, second=1, **more):
    finding = found(Outcome.SUCCEEDED) if accepted else found(Outcome.REFUSED, Reason.BAD_CREDENTIALS)
    password = PasswordResult(accepted=accepted, digest=digest, called_at=at(called))
    return told(gate, "payout", finding, second=second, password=password, **{"source": "callback"} | more)


def allowed(gate, second, digest="old"):
    """Prompts, payouts and refunds, and then the queries about each."""
    turns = [Turn(gate, at(second), 100, digest, queries=queries) for queries in (False, True)]
    kinds = (Kind.COLLECTION, Kind.PAYOUT, Kind.REFUND)
    return [min(MANY, turn.share(kind)) for turn in turns for kind in kinds]


def call(gate, kind, second, digest="old", *, queries=False):
    turn = Turn(gate, at(second), 100, digest, queries=queries)
    assert turn.take(Kind(kind))
    return turn.spent()


EVERYTHING = [MANY] * 6
NO_PASSWORD = [MANY, 0, 0] * 2
ONE_TEST = [MANY, 1, 1] * 2
STOPPED = result(Gate(), "old", False)


@pytest.mark.parametrize(
    ("kind", "reason", "expected"),
    [
        ("payout", Reason.BAD_CREDENTIALS, [MANY, 0, 0, MANY, MANY, MANY]),
        ("payout", Reason.FLOAT_EMPTY, [MANY, 0, 0, MANY, MANY, MANY]),
        ("refund", Reason.MISCONFIGURED, [MANY, 0, 0, MANY, MANY, MANY]),
        ("collection", Reason.BAD_CREDENTIALS, [0, MANY, MANY, MANY, MANY, MANY]),
        ("collection", Reason.MISCONFIGURED, [0, MANY, MANY, MANY, MANY, MANY]),
        ("payout", Reason.THROTTLED, [0] * 6),
        ("collection", Reason.PAYER_BUSY, EVERYTHING),
    ],
)
@pytest.mark.parametrize("source", ["reply", "callback"])
def test_a_fault_of_ours_pauses_only_the_direction_that_met_it(kind, reason, expected, source):
    assert allowed(told(Gate(), kind, found(Outcome.REFUSED, reason), source=source), 1) == expected


def test_such_a_pause_ends_with_one_probe_which_the_other_direction_cannot_answer():
    gate = told(Gate(), "payout", found(Outcome.REFUSED, Reason.MISCONFIGURED))
    gate = told(gate, "collection", found(Outcome.ACKNOWLEDGED), second=60)
    assert allowed(gate, 60)[:3] == [MANY, 1, 1]
    gate = call(gate, "payout", 60)
    assert (allowed(gate, 60.5)[:3], gate.condition(at(60.5))) == ([MANY, 0, 0], "tripped")
    assert allowed(told(gate, "payout", found(Outcome.ACKNOWLEDGED), second=61), 61) == EVERYTHING


@pytest.mark.parametrize("source", ["callback", "query"])
@pytest.mark.parametrize("read_at", [1, 7200])
def test_a_refused_password_stops_its_calls_for_good_however_late_it_is_read(source, read_at):
    gate = result(Gate(), "old", False, source=source, read_at=read_at)
    assert allowed(gate, read_at) == allowed(gate, 10**7) == NO_PASSWORD
    assert allowed(result(gate, "old", True, second=read_at), 10**7) == NO_PASSWORD


@pytest.mark.parametrize(("gate", "digest"), [(STOPPED.resume(at(10)), "old"), (STOPPED, "new")])
@pytest.mark.parametrize("queries", [False, True])
def test_after_a_resume_or_a_new_setting_one_call_tests_the_password(gate, digest, queries):
    assert allowed(gate, 11, digest) == ONE_TEST
    gate = call(gate, "payout", 11, digest, queries=queries)
    assert (allowed(gate, 70, digest), allowed(gate, 71, digest)) == (NO_PASSWORD, ONE_TEST)
    assert allowed(result(gate, digest, False, called=11, second=12), 10**7, digest) == NO_PASSWORD
    passed = result(gate, digest, True, called=11, second=12)
    assert (allowed(passed, 12, digest), passed.recovered_at) == (EVERYTHING, at(12))


def test_a_changed_password_is_tested_with_one_call_even_if_the_old_one_worked():
    working = result(Gate(), "old", True)
    assert allowed(working.note_password_in_use("old", at(5)), 5, "old") == EVERYTHING
    changed = working.note_password_in_use("new", at(5))
    assert allowed(changed, 5, "new") == ONE_TEST
    passed = result(changed, "new", True, called=5, second=6)
    assert allowed(passed.note_password_in_use("new", at(6)), 6, "new") == EVERYTHING


def test_in_a_rolling_restart_a_late_result_blames_only_the_password_that_its_call_carried():
    gate = result(STOPPED, "new", True, called=5, second=6)
    gate = result(gate, "old", False, called=0, second=7)
    assert (allowed(gate, 8, "old"), allowed(gate, 8, "new")) == (NO_PASSWORD, EVERYTHING)


@pytest.mark.parametrize("accepted", [False, True])
def test_the_result_of_a_call_from_before_a_resume_changes_nothing(accepted):
    resumed = STOPPED.resume(at(10))
    assert result(resumed, "old", accepted, called=9, second=11) == resumed


def test_ending_another_pause_does_not_excuse_a_refusal_that_nobody_has_seen():
    gate = Gate().pause_by_operator("ann").resume(at(10))
    assert allowed(result(gate, "old", False, called=0, second=11), 12) == NO_PASSWORD


@pytest.mark.parametrize(
    ("gate", "own_digest", "expected"),
    [
        (STOPPED, "old", ("stopped", True, None)),
        (STOPPED.pause_by_operator("ann"), "old", ("held", True, None)),
        (STOPPED, "new", ("ok", False, None)),
        # Recovery has the new setting, and a processor with payments to send still has the old one.
        (STOPPED.note_password_in_use("old", at(29)), "new", ("stopped", True, None)),
        (call(STOPPED, "payout", 20, "new"), "new", ("paused", False, "testing_password")),
    ],
)
def test_a_stop_shows_for_as_long_as_a_copy_has_the_refused_password(gate, own_digest, expected):
    state = connector_state(CONNECTORS["mpesa"], gate.note_password_in_use(own_digest, at(29)), at(30))
    assert (state.condition, state.password_refused, state.pause_reason) == expected
    assert bool(state.advice) == state.password_refused


@pytest.mark.parametrize(
    ("paused", "expected"),
    [
        (["outgoing"], (True, False)),
        (["collections"], (False, True)),
        (["outgoing", "collections"], (False, False)),
        (["outgoing", "submits"], (False, False)),
    ],
)
def test_the_state_says_which_payments_wait(paused, expected):
    gate = Gate()
    for name in paused:
        gate = gate.pause(name, NOW, 60, "misconfigured")
    state = connector_state(CONNECTORS["mpesa"], gate, at(1))
    assert (state.condition, (state.outgoing_only, state.collections_only)) == ("paused", expected)


def in_every_trouble(second):
    gate = result(Gate(), "other", False, called=second, second=second).resume(at(second))
    gate = call(gate, "payout", second).after_calls([False] * 5, at(second))
    for name, seconds in {"submits": 2, "queries": 3600, "collections": 60, "outgoing": 60}.items():
        gate = gate.pause(name, at(second), seconds, "throttled")
    return gate


def test_every_time_from_a_clock_that_was_an_hour_fast_heals_at_once():
    healed = in_every_trouble(3600).with_plausible_times(NOW)
    assert allowed(healed, 0.1) == [1] * 6
    assert allowed(result(healed, "old", False, called=1, second=2), 3) == [1, 0, 0] * 2


@pytest.mark.parametrize("second", [-10, 0, 4])
def test_healing_keeps_what_a_right_clock_stored_even_an_hours_throttle(second):
    assert in_every_trouble(second).with_plausible_times(NOW) == in_every_trouble(second)
    assert Gate().with_plausible_times(NOW) == Gate()


@pytest.mark.parametrize(("ends", "payouts"), [(60, 0), (3660, MANY)])
def test_an_earlier_releases_pause_is_kept_unless_a_wrong_clock_stored_it(ends, payouts):
    gate = Gate.model_validate({"outgoingPausedUntil": at(ends).isoformat()}).with_plausible_times(NOW)
    assert allowed(gate, 1)[:2] == [MANY, payouts]


def test_a_later_releases_fields_survive_a_rewrite():
    stored = call(
        Gate.model_validate({"new": 1, "submits": {"newer": 2}}).with_plausible_times(NOW), "payout", 0
    ).model_dump()
    assert (stored["new"], stored["submits"]["newer"]) == (1, 2)
