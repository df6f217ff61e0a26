"""Kafka loses a topic, or all of them, or is changed by an administrator. Postgres is whole."""

import json
import shutil

import httpx
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from payonce.local.simulators.client import Simulator
from payonce.local.stack import Stack
from tests.support import eventually
from tests.support.api import (
    batch_body,
    demo_merchant,
    ledger_client,
    new_id,
    payonce,
    payout,
    recovery_client,
)
from tests.support.disasters import (
    CORE,
    back_up_kafka,
    cases,
    differences,
    run,
    shillings,
    shown,
    stop_all,
    times_paid,
    wait_until_paid,
)
from tests.support.in_process import query
from tests.support.orders import problem
from tests.support.topics import produce, read_topic


def admin_of(settings):
    return AdminClient(settings.kafka.client_config())


def open_transaction(kafka, topic):
    """Nothing behind it can be read, on any partition."""
    producer = Producer(
        kafka.client_config() | {"transactional.id": new_id(), "transaction.timeout.ms": 600_000}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    for partition in range(kafka.partitions):
        producer.produce(kafka.prefix + topic, b"{}", partition=partition)
    assert producer.flush(60) == 0
    return producer


def refusal_by_ingest(merchant):
    eventually(lambda: "rebuild-topics" in merchant.http.get("/readyz").text)
    return problem(merchant.http.post("/api/PaymentBatches", json=batch_body([payout()])))


def resume(stack):
    for provider in ("increase", "mpesa"):
        run(stack, "providers", "resume", provider)


def test_a_stack_whose_kafka_was_wiped_is_rebuilt_and_nobody_is_paid_twice(make_stack):
    patient = {"PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[1, 1, 600]"}
    stack = make_stack(own=("kafka", "postgres"), processes=CORE, environment=patient)
    merchant, simulator = demo_merchant(stack), Simulator(stack.simulator_url)
    paid, disputed, in_flight = (
        [*(shillings() for _ in range(20)), payout()],
        shillings("wrong_amount"),
        shillings(),
    )
    simulator.fault("stay_pending", payment_id=in_flight["paymentId"])
    merchant.pay(*paid, disputed, in_flight, payout(amount="9000000.00"))
    cancelled = merchant.pay(shillings(), settlementDate="2999-01-01")
    merchant.http.post(f"/api/PaymentBatches/{cancelled['batchId']}/cancel")
    refused_id = new_id()
    produce(stack.settings, "payment-requested", {"paymentId": refused_id, "merchantId": merchant.id})
    wait_until_paid(merchant, paid)
    merchant.wait_for(cancelled["payments"][0]["paymentId"], "cancelled")
    merchant.wait_for(in_flight["paymentId"], "pending")
    [case] = eventually(lambda: cases(stack))
    run(stack, "providers", "pause", "mpesa")
    waiting = [shillings() for _ in range(5)]
    merchant.pay(*waiting)
    for one in waiting:
        merchant.wait_for(one["paymentId"], "ready")
    old_backup, differences_before = stack.postgres.backup(), differences(stack)
    # Two operators decide the case, and an open transaction keeps the processor from reading the decision.
    open_transaction(stack.settings.kafka, "provider-result")
    with recovery_client(stack, 0) as first, recovery_client(stack, 1) as second:
        decision = {"outcome": "succeeded", "evidence": "On the statement"}
        first.post(f"/api/Cases/{case['caseId']}/decision", json=decision).raise_for_status()
        second.post(f"/api/Cases/{case['caseId']}/approve").raise_for_status()

    stop_all(stack)
    stack.kafka.kill()
    shutil.rmtree(stack.folder.path / "kafka" / "data")
    stack.kafka.start()
    assert "payonce rebuild-topics" in run(stack, "migrate", status=2)
    stack.start("ingest", wait=False)
    eventually(lambda: answers(merchant))
    assert refusal_by_ingest(merchant) == (503, "unavailable")
    simulator.release(in_flight["paymentId"])
    eventually(lambda: query(stack.settings, "select from ingest.kept_callbacks"))

    told = run(stack, "rebuild-topics")
    assert "Back up Postgres" in told
    assert "Nothing was changed" in run(stack, "rebuild-topics")
    stack.start(*CORE)
    merchant.wait_for(disputed["paymentId"], "succeeded")
    assert merchant.wait_for(in_flight["paymentId"], "succeeded")["history"][-1]["event"] == "callback"
    assert [one["condition"] for one in json.loads(run(stack, "providers", "list", "--json"))["items"]] == [
        "held"
    ] * 2
    assert "invalid_record" in run(stack, "status", refused_id, status=2)

    late = shillings()
    merchant.pay(*paid, *waiting)
    merchant.pay(late, batchId=cancelled["batchId"])
    resume(stack)
    wait_until_paid(merchant, waiting)
    merchant.wait_for(late["paymentId"], "cancelled")
    everyone = [*paid, *waiting, disputed, in_flight]
    assert times_paid(stack, everyone) == [1] * len(everyone)
    eventually(lambda: cases(stack, status="open"), equals=[])
    eventually(lambda: merchant.wallet("KES")["pendingMinor"], equals=0)
    assert differences(stack) == differences_before == []

    stop_all(stack)
    stack.postgres.restore(old_backup)
    assert "payonce rebuild-topics" in run(stack, "run", "processor", status=1)
    assert "already hold records" in run(stack, "rebuild-topics", status=2)


def answers(merchant):
    try:
        return merchant.http.get("/healthz").is_success
    except httpx.TransportError:
        return False


def test_a_request_topic_that_is_made_again_stops_the_pipeline_until_it_is_rebuilt(make_stack):
    stack = make_stack(processes=CORE)
    merchant, admin = demo_merchant(stack), admin_of(stack.settings)
    first, name = [payout() for _ in range(20)], stack.settings.kafka.prefix + "payment-requested"
    merchant.pay(*first)
    wait_until_paid(merchant, first)
    stack.stop("processor")

    admin.delete_topics([name])[name].result()
    eventually(lambda: not admin.create_topics([NewTopic(name, 2)])[name].exception())
    # An upstream producer goes on, and takes the new topic past the old positions.
    template = read_topic(stack.settings, "payment-status", version=1)[0]
    terms = {
        key: template[key]
        for key in ("merchantId", "walletId", "kind", "amountMinor", "currency", "counterparty")
    }
    upstream = [terms | {"type": "payment.requested", "paymentId": new_id()} for _ in range(80)]
    produce(stack.settings, "payment-requested", *upstream)

    assert refusal_by_ingest(merchant) == (503, "unavailable")
    assert "payment-requested" in run(stack, "run", "processor", status=1)
    assert list(json.loads(run(stack, "rebuild-topics", "--json"))["records"]) == ["payment-requested"]
    stack.start(*CORE)
    resume(stack)
    wait_until_paid(merchant, upstream)
    assert times_paid(stack, first + upstream) == [1] * 100
    assert differences(stack) == []


def test_kafka_alone_restored_stays_refused_when_it_has_grown_again_and_is_rebuilt(make_stack):
    stack = make_stack(own=("kafka", "postgres"), processes=CORE)
    merchant, first, second = (
        demo_merchant(stack),
        [payout() for _ in range(10)],
        [payout() for _ in range(10)],
    )
    merchant.pay(*first)
    wait_until_paid(merchant, first)
    restore_kafka = back_up_kafka(stack)
    stack.start(*CORE)
    merchant.pay(*second)
    wait_until_paid(merchant, second)

    restore_kafka()
    assert "database is ahead" in run(stack, "run", "processor", status=1)
    template = read_topic(stack.settings, "payment-requested")[0]
    upstream = [template | {"paymentId": new_id()} for _ in range(60)]
    produce(stack.settings, "payment-requested", *upstream)
    assert "built from: payment-requested" in run(stack, "run", "processor", status=1)

    run(stack, "rebuild-topics")
    stack.start(*CORE)
    resume(stack)
    wait_until_paid(merchant, upstream)
    assert times_paid(stack, first + second + upstream) == [1] * 80
    assert differences(stack) == []


def test_after_a_planned_move_even_an_empty_database_comes_back_whole(stores, make_stack):
    stack = make_stack(processes=CORE)
    merchant, payouts = demo_merchant(stack), [shillings() for _ in range(5)]
    merchant.pay(*payouts, disputed := shillings("wrong_amount"))
    wait_until_paid(merchant, payouts)
    merchant.wait_for(disputed["paymentId"], "escalated")
    with ledger_client(stack) as ledger:
        wallet = {"merchantId": merchant.id, "walletId": "old", "currency": "KES"}
        ledger.post("/api/Wallets", json=wallet | {"pool": "wages"}).raise_for_status()
    run(stack, "wallets", "close", merchant.id, "old", "KES")
    eventually(lambda: cases(stack) and merchant.wallet("KES")["pendingMinor"] == 100_00)

    with stores.corner() as (empty_url, prefix):
        elsewhere = {"PAYONCE_KAFKA__PREFIX": prefix}
        assert "process is running" in run(stack, "rebuild-topics", status=2, env=elsewhere)
        stack.stop("processor")
        merchant.pay(unread := shillings(), settlementDate="2999-01-01")
        stop_all(stack)
        assert "has not read all of" in run(stack, "rebuild-topics", status=2, env=elsewhere)
        stack.start(*CORE)
        merchant.wait_for(unread["paymentId"], "scheduled")
        stop_all(stack)
        run(stack, "rebuild-topics", env=elsewhere)
        environment = stack.environment | elsewhere | {"PAYONCE_DATABASE_URL": empty_url}
        with Stack(stack.folder.path / "other", processes=CORE, environment=environment) as other:
            books = ("ledger.journals", "ledger.wallets", "ledger.wallet_status_changes")
            for table in ("processor.payments", "recovery.cases", *books):
                rows = f"select to_jsonb(t) from {table} t where merchant_id = 'demo' order by 1"
                theirs, ours = query(other.settings, rows), query(stack.settings, rows)
                assert ours and theirs == ours, table
            keys = "select * from directory.keys"
            assert set(query(stack.settings, keys)) < set(query(other.settings, keys))


def test_a_restore_survives_partitions_that_were_added_to_every_topic(make_stack):
    stack = make_stack(own=("postgres",), processes=CORE)
    merchant, admin, prefix = demo_merchant(stack), admin_of(stack.settings), stack.settings.kafka.prefix
    backup, payouts = stack.postgres.backup(), [shillings() for _ in range(100)]
    run(stack, "providers", "pause", "mpesa")
    merchant.pay(*payouts)
    eventually(lambda: merchant.wallet("KES")["pendingMinor"], equals=100 * 100_00)
    stop_all(stack)
    topics = [topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(prefix)]
    for added in admin.create_partitions([NewPartitions(topic, 7) for topic in topics]).values():
        added.result()
    stack.start(*CORE)
    run(stack, "providers", "resume", "mpesa")
    wait_until_paid(merchant, payouts)
    eventually(lambda: merchant.wallet("KES")["pendingMinor"], equals=0)
    stop_all(stack)
    histories = "select payment_id, to_jsonb(history) from processor.payments order by 1"
    stack.start(*CORE)
    before, histories_before = shown(stack, merchant), query(stack.settings, histories)

    stop_all(stack)
    stack.postgres.restore(backup)
    stack.start(*CORE)

    assert shown(stack, merchant) == before
    assert query(stack.settings, histories) == histories_before
    assert times_paid(stack, payouts) == [1] * 100
    assert not stack.crashes


@pytest.mark.parametrize("setting", ["retention.ms=604800000", "cleanup.policy=compact"])
def test_a_topic_that_an_administrator_made_must_keep_its_records(stores, setting):
    with stores.corner() as (url, prefix):
        environment = {
            "PAYONCE_DATABASE_URL": url,
            "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": stores.kafka_bootstrap,
            "PAYONCE_KAFKA__PREFIX": prefix,
            "PAYONCE_PORT": "0",
        }
        by_hand = NewTopic(prefix + "payment-status", 1, config=dict([setting.split("=")]))
        admin = AdminClient({"bootstrap.servers": stores.kafka_bootstrap})
        admin.create_topics([by_hand])[by_hand.topic].result()

        migrated, started = (
            payonce(*words, env=environment, timeout=60) for words in (["migrate"], ["run", "ledger"])
        )

    assert (migrated.returncode, started.returncode) == (2, 1)
    for said in (migrated.stderr, started.stdout):
        assert setting in said
        assert "kafka-configs.sh --alter" in said


def test_an_open_transaction_upstream_is_reported_as_a_stall(make_stack):
    stack = make_stack(processes=[*CORE, "console"])
    merchant, held_up = demo_merchant(stack), payout()
    upstream = open_transaction(stack.settings.kafka, "payment-requested")
    merchant.pay(held_up)

    def stalled_seconds():
        metrics = httpx.get(f"{stack.url('processor')}/metrics", trust_env=False).text.splitlines()
        series = 'payonce_consumer_stalled_seconds{topic="payment-requested"}'
        return max([float(line.split()[-1]) for line in metrics if line.startswith(series)], default=0)

    eventually(lambda: stalled_seconds() >= 10)
    told = eventually(lambda: run(stack, "status", status=1))
    assert "Records wait on payment-requested" in told
    assert "left a transaction open" in told

    upstream.abort_transaction(60)
    merchant.wait_for(held_up["paymentId"], "succeeded")
    eventually(lambda: run(stack, "status"))
    assert stalled_seconds() == 0
