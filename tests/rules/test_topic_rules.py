"""Which topics are safe to use, which are lost, when a consumer is stalled, and what stops a reader."""

import json
from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException
from pydantic import TypeAdapter

from payonce.ledger.payments import PaymentSnapshot
from payonce.runtime.admin import Admin, TopicFacts
from payonce.runtime.database import to_json
from payonce.runtime.errors import Fatal
from payonce.runtime.records import ForeignRecord, changelog_reader
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.telemetry import _mask
from payonce.runtime.topic_checks import KnownKafka
from payonce.runtime.topic_plan import corrections, topic_plan
from payonce.runtime.topic_watch import standstills
from payonce.schemas.directory import DirectoryRecord
from payonce.schemas.payments import Payment
from payonce.schemas.topics import Topic
from tests.support.rules import ready

DAY_MS = 86_400_000
STATUS = Topic.PAYMENT_STATUS
SNAPSHOT = json.loads(to_json(ready("b2c")))


def kafka(**settings):
    return KafkaSettings(bootstrap_servers="127.0.0.1:1", **settings)


@pytest.mark.parametrize(
    ("config", "copies", "retention_days", "expected"),
    [
        ({"retention.ms": str(7 * DAY_MS)}, 1, None, {"retention.ms": "-1"}),
        ({"retention.ms": str(7 * DAY_MS)}, 1, 90, {"retention.ms": str(90 * DAY_MS)}),
        ({"retention.ms": str(90 * DAY_MS)}, 1, 90, {}),
        ({"retention.ms": "-1"}, 1, 90, {}),
        ({"retention.bytes": "1073741824"}, 1, 90, {"retention.bytes": "-1"}),
        ({"cleanup.policy": "compact,delete"}, 1, None, {"cleanup.policy": "delete"}),
        ({"unclean.leader.election.enable": "true"}, 3, None, {"unclean.leader.election.enable": "false"}),
        ({"min.insync.replicas": "1"}, 3, None, {"min.insync.replicas": "2"}),
        ({"min.insync.replicas": "1"}, 1, None, {}),
        ({"max.message.bytes": "65536"}, 1, None, {"max.message.bytes": "1000000"}),
        ({}, 3, None, {}),
    ],
)
def test_a_setting_that_could_lose_records_is_named_with_a_safe_value(
    config, copies, retention_days, expected
):
    assert corrections(config, copies, kafka(retention_days=retention_days)) == expected


@pytest.mark.parametrize("brokers", [1, 2, 3, 5])
@pytest.mark.parametrize("retention_days", [None, 30])
def test_our_own_topics_pass_the_check(brokers, retention_days):
    settings = kafka(retention_days=retention_days)
    for topic in topic_plan(settings, brokers):
        if topic.topic != Topic.PROVIDER_HEALTH:
            assert corrections(topic.config, topic.replication_factor, settings) == {}


@pytest.mark.parametrize(
    ("refuses", "code"),
    [
        (lambda topic: "min.insync.replicas" in topic.config, KafkaError.INVALID_CONFIG),
        (lambda topic: "unclean.leader.election.enable" in topic.config, KafkaError.POLICY_VIOLATION),
        (lambda topic: topic.replication_factor not in (3, -1), KafkaError.POLICY_VIOLATION),
    ],
)
def test_a_managed_service_may_choose_the_replication_and_never_the_retention(refuses, code):
    made = []

    def create_topics(topics):
        [topic], answer = topics, Future()
        if refuses(topic):
            answer.set_exception(KafkaException(KafkaError(code)))
        else:
            answer.set_result(made.append(topic))
        return {topic.topic: answer}

    admin = Admin.__new__(Admin)
    admin.kafka, admin.client = kafka(), SimpleNamespace(create_topics=create_topics)
    admin.create_topic(topic_plan(admin.kafka, brokers=1)[0])

    assert [topic.config for topic in made] == [
        {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
    ]


@pytest.mark.parametrize(
    ("known", "found_id", "lost"),
    [
        (KnownKafka(), None, False),
        (KnownKafka(topic_ids={STATUS: "a"}), "a", False),
        (KnownKafka(topic_ids={STATUS: "a"}), "b", True),
        (KnownKafka(topic_ids={STATUS: "a"}), None, True),
        # Format 1 has positions and no ids.
        (KnownKafka(positions={STATUS: {0: 5}}), "a", False),
        (KnownKafka(positions={STATUS: {0: 5}}), None, True),
        (KnownKafka(positions={STATUS: {0: 0}}), None, False),
    ],
)
def test_a_topic_is_lost_if_it_was_used_and_is_gone_or_new(known, found_id, lost):
    found = {STATUS: TopicFacts(found_id, 4, 1)} if found_id else {}
    assert known.lost([STATUS], found) == [STATUS] * lost


@pytest.mark.parametrize(
    ("ends", "shortened"),
    [({0: 5, 1: 9}, False), ({0: 5, 1: 9, 2: 0}, False), ({0: 9, 1: 8}, True), ({0: 9}, True)],
)
def test_a_topic_is_shortened_if_a_position_is_past_its_end(ends, shortened):
    assert KnownKafka(positions={STATUS: {0: 5, 1: 9}}).shortened({STATUS: ends}) == [STATUS] * shortened


@pytest.mark.parametrize("offset", [-1001, -1])
def test_a_partition_with_no_leader_has_no_end(offset):
    """The client reports it as a success. Believed, it would stop a healthy service, or skip its catch-up."""

    def list_offsets(asked, **_):
        (answer := Future()).set_result(SimpleNamespace(offset=offset))
        return dict.fromkeys(asked, answer)

    admin = Admin.__new__(Admin)
    admin.kafka, admin.client = kafka(), SimpleNamespace(list_offsets=list_offsets)
    with pytest.raises(KafkaException, match="LEADER_NOT_AVAILABLE"):
        admin.ends_of({STATUS: TopicFacts("a", 2, 3)})


def test_only_a_partition_that_stands_still_before_its_end_keeps_its_time():
    before = {0: (5, 100.0), 1: (5, 100.0), 2: (5, 100.0)}
    positions, ends = {0: 5, 1: 6, 2: 5}, {0: 9, 1: 9, 2: 5, 3: 1}
    assert standstills(before, positions, ends, 104.0) == {0: (5, 100.0), 1: (6, 104.0), 3: (0, 104.0)}


def read(value, key=None, *, model=Payment, forbid_unknown=True, **settings):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    message = SimpleNamespace(value=lambda: value, key=lambda: key, partition=lambda: 2, offset=lambda: 7)
    return changelog_reader(kafka(**settings), STATUS, TypeAdapter(model), forbid_unknown=forbid_unknown)(
        message
    )


@pytest.mark.parametrize(
    "record",
    [
        SNAPSHOT | {"status": "awaiting_approval"},
        SNAPSHOT | {"schemaVersion": 2},
        SNAPSHOT | {"type": "payment.split"},
        SNAPSHOT | {"splits": []},
        SNAPSHOT | {"step": SNAPSHOT["step"] | {"approver": "ann"}},
        SNAPSHOT | {"counterparty": SNAPSHOT["counterparty"] | {"type": "till"}},
        {"schemaVersion": 3, "type": "payonce.upgraded"},
        json.dumps(SNAPSHOT).encode()[:-20],
    ],
)
def test_a_record_that_may_be_ours_and_cannot_be_read_whole_stops_the_catch_up(record):
    with pytest.raises(Fatal, match="payment-status:2:7 cannot be read"):
        read(record)
    assert isinstance(read(record, skip_records=["payment-status:2:7"]), ForeignRecord)


def test_bytes_under_a_payments_key_may_be_ours_and_others_are_not():
    assert isinstance(read(b"hello", b"a test"), ForeignRecord)
    with pytest.raises(Fatal):
        read(b"hello", SNAPSHOT["paymentId"].encode())


def test_the_mark_of_an_upgrade_to_this_format_is_passed_over():
    assert read({"schemaVersion": 2, "type": "payonce.upgraded"}) is None


def test_the_ledger_stops_at_a_status_that_it_does_not_know():
    assert read(SNAPSHOT, model=PaymentSnapshot, forbid_unknown=False).status == "ready"
    with pytest.raises(Fatal, match="status"):
        read(SNAPSHOT | {"status": "returned"}, model=PaymentSnapshot, forbid_unknown=False)


def test_a_log_keeps_an_origin_and_a_setting_whole_and_still_masks_a_phone():
    entry = {"cause": "payment-status:2:123456789 has retention.ms=604800000 for 254700000123"}
    assert _mask(None, "", entry) == {
        "cause": "payment-status:2:123456789 has retention.ms=604800000 for ***0123"
    }


@pytest.mark.parametrize("kind", ["connector.pause_set", "limit.set"])
def test_a_directory_record_that_cannot_be_read_stops_the_catch_up(kind):
    """It has no UUID, and skipping it could lift a pause."""
    record = {"schemaVersion": 1, "type": kind, "id": "wages", "at": "2027-01-04T10:00:00Z", "until": "noon"}
    message = Mock(value=lambda: json.dumps(record).encode(), key=lambda: b"wages", partition=int, offset=int)
    read = changelog_reader(kafka(), Topic.DIRECTORY, TypeAdapter(DirectoryRecord), forbid_unknown=True)
    with pytest.raises(Fatal, match="directory:0:0 cannot be read"):
        read(message)
