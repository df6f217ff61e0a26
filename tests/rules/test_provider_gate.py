"""The rate limit, the breaker and pauses."""

from datetime import timedelta

import pytest

from payonce.providers.gate import Gate
from tests.support.rules import NOW

RATE = 100


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def greedy(gate, rate, seconds, *, queries):
    """How many calls of each sort start, if each is tried every 20 ms."""
    started = dict.fromkeys(queries, 0)
    for tick in range(seconds * 50):
        for query in queries:
            if calls := gate.allowance(at(tick / 50), rate, queries=query):
                gate = gate.spend(calls, at(tick / 50), rate, queries=query)
                started[query] += calls
    return list(started.values())


@pytest.mark.parametrize("rate", [0.5, 5, 100])
def test_submits_get_the_rate_and_a_quarter_second_of_burst(rate):
    (submits,) = greedy(Gate(), rate, 20, queries=[False])
    assert rate * 19 <= submits <= rate * 20 + max(1, rate / 4)


@pytest.mark.parametrize("order", [[False, True], [True, False]])
def test_queries_and_submits_share_one_rate_and_neither_starves(order):
    shares = greedy(Gate(), RATE, 10, queries=order)
    assert sum(shares) <= RATE * 10.5
    assert min(shares) >= RATE * 4.5


def test_a_clock_that_goes_back_earns_nothing():
    spent = Gate().spend(25, NOW, RATE).spend(0, at(-60), RATE)
    assert spent.allowance(NOW, RATE) == 0


@pytest.mark.parametrize(
    ("answered", "condition"),
    [([False] * 4, "ok"), ([False] * 5, "tripped"), ([*[False] * 4, True, *[False] * 4], "ok")],
)
def test_five_unanswered_calls_in_a_row_trip_the_breaker(answered, condition):
    assert Gate().after_calls(answered, NOW).condition(NOW) == condition


def test_a_tripped_breaker_probes_ever_less_often_until_one_is_answered():
    tripped = Gate().after_calls([False] * 5, NOW)
    assert greedy(tripped, RATE, 60, queries=[False]) == [7]  # at 1, 2, 4, 8, 16, 31 and 46 seconds
    closed = tripped.after_calls([True], at(9))
    assert (closed.allowance(at(9), RATE), closed.recovered_at) == (25, at(9))


@pytest.mark.parametrize("in_flight", [[], [True] * 50])
def test_a_pause_ends_with_one_probe_whatever_the_calls_in_flight_said(in_flight):
    gate = Gate().pause("submits", NOW, 60, "throttled").after_calls(in_flight, at(1))
    assert [gate.allowance(at(59), RATE, queries=query) for query in (False, True)] == [0, 0]
    assert gate.allowance(at(60), RATE) == 1


def test_a_short_pause_does_not_cut_a_long_one():
    gate = Gate().pause("submits", NOW, 60, "float_empty").pause("submits", NOW, 2, "throttled")
    assert (gate.condition(at(30)), gate.pause_reason) == ("paused", "float_empty")


def test_an_operators_hold_stops_submits_until_resumed_and_lets_queries_go():
    held = Gate().pause_by_operator("ann")
    assert (held.allowance(at(86400), RATE), held.allowance(NOW, RATE, queries=True)) == (0, 12)
    assert held.pause("submits", NOW, 60, "throttled").resume(NOW).allowance(NOW, RATE) == 1


def test_a_pause_of_what_goes_out_leaves_the_gate_open_and_outlasts_a_throttle():
    gate = Gate().pause("outgoing", NOW, 60, "float_empty")
    assert gate.allowance(at(1), RATE) > 1
    gate = gate.pause("submits", NOW, 2, "throttled")
    assert (gate.condition(at(30)), gate.pause_reason) == ("paused", "float_empty")
    assert gate.resume(NOW).paused_until("outgoing") < NOW


@pytest.mark.parametrize(
    "failing",
    [Gate().after_calls([False] * 5, NOW, queries=True), Gate().pause("queries", NOW, 5, "misconfigured")],
)
def test_a_failing_status_api_holds_up_no_submit(failing):
    probes, submits = greedy(failing, RATE, 60, queries=[True, False])
    assert (failing.condition(NOW), probes) == ("ok", 7)
    assert submits >= 59 * RATE


def test_answered_queries_let_nothing_through_to_a_dead_submit_api():
    gate = Gate().after_calls([False] * 5, NOW).after_calls([True], NOW, queries=True)
    probes, queries = greedy(gate, RATE, 60, queries=[False, True])
    assert probes == 7
    assert queries >= 29 * RATE


def test_a_breaker_raises_no_alarm_once_nothing_waits_behind_it():
    idle = Gate().after_calls([False] * 5, NOW)
    assert (idle.condition(at(300)), idle.allowance(at(300), RATE)) == ("ok", 1)
    assert idle.spend(1, at(300), RATE).condition(at(300)) == "tripped"
