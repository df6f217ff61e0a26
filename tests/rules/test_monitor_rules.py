"""The monitor's counting, its outage flag and its Kafka credentials."""

import json
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from payonce.monitor.app import own_topics
from payonce.monitor.credentials import credentials
from payonce.monitor.figures import CallCounts, Subtotal, Window, count_evidence, health, split_by_second
from payonce.runtime.errors import Fatal
from payonce.runtime.settings import KafkaSettings

NOW = 1_800_000_000


def evidence(source, outcome, ago=0, **fields):
    at = datetime.fromtimestamp(NOW - ago, UTC).isoformat()
    record = {
        "type": "provider.evidence",
        "provider": "mpesa",
        "source": source,
        "outcome": outcome,
        "at": at,
    }
    return json.dumps(record | fields).encode()


def latest(*tallies):
    return health("mpesa", NOW, {NOW - 10 * ago: tally for ago, tally in enumerate(reversed(tallies))})


CALL = {"calls": 1, "latency_total_ms": 7, "latency_max_ms": 7}


@pytest.mark.parametrize(
    ("record", "counted"),
    [
        (evidence("reply", "acknowledged", latencyMs=7), CallCounts(submits=1, acknowledged=1, **CALL)),
        (
            evidence("reply", "failed", latencyMs=7, reason="declined"),
            CallCounts(submits=1, failed=1, **CALL),
        ),
        (evidence("reply", "refused", latencyMs=7, reason="throttled"), CallCounts(submits=1, **CALL)),
        (
            evidence("reply", "unknown", latencyMs=7, reason="timeout"),
            CallCounts(submits=1, unknown=1, unanswered=1, **CALL),
        ),
        (evidence("reply", "not_sent", reason="lease_over"), CallCounts()),
        (evidence("query", "not_sent", latencyMs=7, reason="unreachable"), CallCounts(unanswered=1, **CALL)),
        (evidence("query", "unknown", latencyMs=7, reason="in_progress"), CallCounts(**CALL)),
        (evidence("callback", "succeeded"), CallCounts(callbacks=1, succeeded=1)),
        (evidence("", "", type="provider.notice"), CallCounts(callbacks=1)),
        (evidence("statement", "succeeded"), CallCounts()),
    ],
)
def test_what_one_record_counts_for(record, counted):
    assert count_evidence(3, [(8, record)], NOW) == [Subtotal("mpesa", NOW, 3, 8, 8, counted)]


@pytest.mark.parametrize(
    "record",
    [
        b"",
        b"\xff",
        b"[" * 5000,
        evidence("reply", "unknown", latencyMs=-1),
        evidence("reply", "unknown", at="0001-01-01T00:00:00+23:00"),
        evidence("reply", "unknown", ago=601),
        evidence("reply", "unknown", ago=-3600),
    ],
    ids=lambda record: repr(record[-40:]),
)
def test_what_is_unreadable_old_or_from_the_future_counts_for_nothing(record):
    assert count_evidence(0, [(0, record)], NOW) == []


def test_a_record_counts_in_the_window_of_its_own_time():
    records = [evidence("callback", "failed", ago) for ago in (10, 0, 1, 300)]
    parts = count_evidence(0, enumerate(records), NOW)
    assert {part.start: part.tally.failed for part in parts} == {NOW - 10: 2, NOW: 1, NOW - 300: 1}


def test_two_connectors_of_one_provider_are_counted_apart():
    timeout = evidence("reply", "unknown", latencyMs=7, reason="timeout", provider="wages")
    records = [timeout, evidence("reply", "acknowledged", latencyMs=7)] * 5
    figures = {
        one.connector: health(one.connector, NOW, {NOW: one.tally})
        for one in count_evidence(0, enumerate(records), NOW)
    }
    assert {name: (one.connector, one.submits, one.outage) for name, one in figures.items()} == {
        "wages": ("wages", 5, True),
        "mpesa": ("mpesa", 5, False),
    }


def test_a_fetch_is_cut_into_unbroken_split_by_second_a_second():
    records = [
        SimpleNamespace(offset=offset, timestamp=(NOW - ago) * 1000, value=None)
        for offset, ago in enumerate([900, 5, 4.5, 3, 5, 2.5, 1])
    ]
    assert [[offset for offset, _ in run] for run in split_by_second(records, NOW)] == [
        [1, 2],
        [3, 4, 5],
        [6],
    ]


def test_a_subtotal_that_comes_again_adds_nothing():
    window = Window()
    for partition, first, last in [(0, 0, 4), (1, 0, 4), (0, 0, 4), (0, 3, 4), (0, 5, 9)]:
        window = window.add(
            Subtotal("mpesa", NOW, partition, first, last, CallCounts(calls=5, latency_max_ms=last))
        )
    assert window.tally == CallCounts(calls=15, latency_max_ms=9)


def test_rates_are_of_what_the_window_heard_and_absent_if_it_heard_nothing():
    busy = CallCounts(submits=8, unknown=2, calls=10, latency_total_ms=500, succeeded=9, failed=1)
    figures, quiet = latest(busy), latest(busy, CallCounts())
    assert (figures.unknown_rate, figures.failure_rate, figures.latency_mean_ms) == (0.25, 0.1, 50)
    assert (quiet.unknown_rate, quiet.failure_rate, quiet.latency_mean_ms) == (None, None, None)


@pytest.mark.parametrize(
    ("unanswered_of_calls", "outage"),
    [
        ([(0, 100)], False),
        ([(4, 4)], False),
        ([(5, 5)], True),
        ([(20, 100), (20, 100)], False),
        ([(50, 100)], True),
        ([(2, 2), (0, 0), (3, 3)], True),
        ([(5, 5), (0, 0), (0, 0)], True),
        ([(5, 900), (1, 1)], True),
        ([(5, 900), (0, 0)], False),
        ([(90, 90), (0, 1)], False),
        ([(90, 90), (0, 10), (1, 1)], False),
    ],
)
def test_an_outage_lasts_until_most_calls_are_answered(unanswered_of_calls, outage):
    assert (
        latest(*(CallCounts(unanswered=bad, calls=calls) for bad, calls in unanswered_of_calls)).outage
        is outage
    )


@pytest.mark.parametrize(
    ("acknowledged_and_callbacks", "seconds"),
    [
        ([(0, 1), (0, 0), (0, 0)], 0),
        ([(1, 0), (0, 0), (0, 0)], 20),
        ([(1, 1), (0, 0), (1, 0), (1, 0)], 10),
        ([(1, 0), (1, 0), (0, 1)], 0),
    ],
)
def test_silence_counts_only_while_a_callback_is_due(acknowledged_and_callbacks, seconds):
    tallies = [CallCounts(acknowledged=due, callbacks=came) for due, came in acknowledged_and_callbacks]
    assert latest(*tallies).callback_silence_seconds == seconds


def test_its_own_topics_have_the_prefix_and_the_replication_of_the_rest():
    topics = own_topics(KafkaSettings(bootstrap_servers="unused", prefix="eu."), brokers=5)
    assert {(one.topic[:19], one.replication_factor) for one in topics} == {("eu.payonce-monitor-", 3)}


def test_scram_over_tls_checks_the_brokers_certificate():
    login = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "monitor", "sasl.password": "secret"}
    given = credentials({"security.protocol": "SASL_SSL"} | login)
    assert given.protocol.value == "SASL_SSL"
    assert [given.mechanism.value, given.username, given.password] == list(login.values())
    assert (given.ssl_context.verify_mode, given.ssl_context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"security.protocol": "tls"}, "SECURITY_PROTOCOL"),
        ({"security.protocol": "sasl_ssl", "sasl.mechanism": "GSSAPI"}, "SASL_MECHANISM"),
        ({"security.protocol": "ssl", "ssl.keystore.location": "client.p12"}, "ssl.keystore.location"),
        ({"security.protocol": "ssl", "ssl.ca.location": "missing.pem"}, "SSL_"),
    ],
)
def test_a_setting_that_it_cannot_honour_is_named(config, named):
    with pytest.raises(Fatal, match=named):
        credentials(config)
