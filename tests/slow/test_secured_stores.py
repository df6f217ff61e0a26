"""The whole system under the shipped ACLs, each process as its own user of both stores."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest
from confluent_kafka import KafkaException, Producer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bench.console import Operator
from payonce.local.environment import applied
from payonce.local.processes import PROCESSES, ROLES
from payonce.local.simulators.behaviours import FORCING_ACCOUNTS
from payonce.local.simulators.client import Simulator
from payonce.runtime.migrations import SERVICES
from payonce.runtime.settings import ProcessSettings, load
from tests.support import eventually
from tests.support.api import demo_merchant, new_id, payonce, payout, recovery_client
from tests.support.orders import collect, collection
from tests.support.secured_kafka import SecuredKafka
from tests.support.topics import produce, read_topic

ACLS = Path(__file__).parents[2] / "deploy/kafka/acls.py"
PREFIX = "acme.prod."


@pytest.fixture(scope="module")
def broker(needs_local_stores, tmp_path_factory):
    users = tomllib.loads(ACLS.with_suffix(".toml").read_text())
    kafka = SecuredKafka(tmp_path_factory.mktemp("secured"), users)
    try:
        kafka.start()
        granted = apply_acls(kafka, "admin")
        assert granted.returncode == 0, granted.stderr
        yield kafka
    finally:
        kafka.kill()


@pytest.fixture(scope="module")
def secured(broker, open_stack):
    with open_stack(
        own=("kafka", "postgres"),
        environment=environment(broker, "migrate"),
        configure=lambda name, own: own.update(environment(broker, name) if name in PROCESSES else {}),
    ) as stack:
        yield stack
        assert not stack.crashes


def environment(broker, user):
    return broker.environment(user) | {"PAYONCE_KAFKA__PREFIX": PREFIX}


def settings_of(broker, user):
    with applied(environment(broker, user)):
        return load(ProcessSettings)


def apply_acls(broker, user):
    variables = os.environ | environment(broker, user)
    return subprocess.run([sys.executable, ACLS, "--apply"], env=variables, capture_output=True, text=True)


def dashboard(broker, topic, **matching):
    return read_topic(settings_of(broker, "dashboard"), topic, group="dashboard-tests", **matching)


def test_every_path_works_with_only_the_shipped_rights(broker, secured):
    merchant = demo_merchant(secured)
    batched, upstream = payout(), new_id()
    merchant.pay(batched)
    request = {
        "schemaVersion": 1,
        "type": "payment.requested",
        "paymentId": upstream,
        "merchantId": merchant.id,
        "walletId": merchant.wallet_id,
        "kind": "payout",
        "amountMinor": 120000,
        "currency": "KES",
        "counterparty": {"account": "254700000123", "name": "Zawadi Mfano"},
    }
    produce(settings_of(broker, "upstream"), "payment-requested", request)
    lost = collection(counterparty={"account": FORCING_ACCOUNTS["both_lost"].phone})
    escalated = merchant.http.post("/api/Payments", json=lost).json()["paymentId"]
    collect(merchant)
    for payment_id in (batched["paymentId"], upstream):
        merchant.wait_for(payment_id, "succeeded")
        assert len(Simulator(secured.simulator_url).movements(payment_id)) == 1

    case = eventually(lambda: dashboard(broker, "escalated", paymentId=escalated))[0]
    with recovery_client(secured, 0) as first, recovery_client(secured, 1) as second:
        decision = {"outcome": "succeeded", "evidence": "On the statement"}
        first.post(f"/api/Cases/{case['caseId']}/decision", json=decision).raise_for_status()
        second.post(f"/api/Cases/{case['caseId']}/approve", json={}).raise_for_status()
    merchant.wait_for(escalated, "succeeded")

    # Each of these has a snapshot to replay only if its database is behind, so put them behind.
    with psycopg.connect(secured.postgres.superuser_url, autocommit=True) as connection:
        for schema, topic in [
            ("processor", "payment-status"),
            ("ledger", "ledger-result"),
            ("recovery", "escalated"),
            ("directory", "directory"),
        ]:
            connection.execute(f"update {schema}.offsets set next_offset = 0 where topic = %s", [topic])
        connection.execute(
            "select pg_terminate_backend(pid) from pg_locks where locktype = 'advisory' and granted"
        )
    for name in ("processor", "ledger", "recovery"):
        eventually(lambda name=name: secured.log(name).count(f'"schema": "{name}"') >= 2)
    eventually(
        lambda: (secured.log("processor") + secured.log("recovery")).count('"schema": "directory"') >= 2
    )

    reconciled = payonce("reconcile", "--json", stack=secured, env=environment(broker, "operator"))
    assert reconciled.returncode == 0, reconciled.stdout + reconciled.stderr
    assert json.loads(reconciled.stdout)["payments"] == 4

    # The console hides a figure that Kafka refuses, and logs nothing. So we look at its pages.
    with closing(Operator(secured.console_url, secured.operator_keys[0])) as operator:
        file = {"statement": ("statement.csv", Simulator(secured.simulator_url).statement())}
        report = operator.http.post("/reconcile", data={"csrf": operator.csrf}, files=file).url.path
        eventually(lambda: "Running" not in operator.get(report))
        assert "These connectors were not compared: increase." in operator.get(report)
        eventually(lambda: "needs-recovery</td>" in operator.get("/"))
        eventually(lambda: re.search(r"<dt>Submits</dt><dd>[1-9]", operator.get("/")))

    produce(settings_of(broker, "admin"), "payment-status", b'{"status":"succeeded"}')
    produce(settings_of(broker, "admin"), "needs-recovery", b"stray")
    produce(settings_of(broker, "upstream"), "payment-requested", b"stray")
    eventually(
        lambda: {letter["service"] for letter in dashboard(broker, "dead-letter")}, equals=set(SERVICES)
    )

    origin = "{topic}:{partition}:{offset}".format(
        **dashboard(broker, "dead-letter", service="processor")[0]["origin"]
    )
    resend = ("dead-letters", "--resend", origin, "--yes")
    refused = payonce(*resend, stack=secured, env=environment(broker, "operator"))
    assert (refused.returncode, "AUTHORIZATION_FAILED" in refused.stderr) == (2, True), refused.stderr
    resent = payonce(*resend, stack=secured, env=environment(broker, "resender"))
    assert resent.returncode == 0, resent.stderr

    eventually(lambda: dashboard(broker, "provider-health", provider="increase"))
    assert "payonce_provider_outage{" in httpx.get(f"{secured.url('monitor')}/metrics", trust_env=False).text
    for name in PROCESSES:
        assert "authoriz" not in secured.log(name).lower(), name
        assert "may not read it" not in secured.log(name), name


@pytest.mark.parametrize(
    ("process", "user", "cause"),
    [
        ("ingest", "upstream", "may not use topic acme.prod.provider-result"),
        ("ingest", "resender", "TRANSACTIONAL_ID_AUTHORIZATION_FAILED"),
        ("ledger", "operator", "GROUP_AUTHORIZATION_FAILED"),
        ("monitor", "operator", "this user may not read it"),
    ],
)
def test_a_process_that_lacks_a_right_says_so(broker, secured, tmp_path, process, user, cause):
    variables = secured.children[process].environment | environment(broker, user) | {"PAYONCE_PORT": "0"}
    command, log = [sys.executable, "-m", "payonce.cli", "run", process], tmp_path / "log"
    with log.open("w") as output, subprocess.Popen(command, env=variables, stdout=output) as running:
        try:
            eventually(lambda: cause in log.read_text())
        finally:
            running.kill()


def test_the_owners_password_may_be_in_pgpassword(secured):
    parts = conninfo_to_dict(secured.database_url)
    own = {"PGPASSWORD": parts.pop("password"), "PAYONCE_DATABASE_URL": make_conninfo(**parts)}
    migrated = payonce("migrate", env=secured.environment | own)
    assert migrated.stdout == "Up to date.\n", migrated.stderr


def test_no_process_is_a_superuser_or_the_owner(secured):
    with psycopg.connect(secured.postgres.superuser_url) as connection:
        logged_in = connection.execute(
            "select distinct usename from pg_stat_activity where application_name like 'payonce-%'"
        ).fetchall()
        superusers = connection.execute("select rolname from pg_roles where rolsuper").fetchall()
    assert {name for (name,) in logged_in} == {f"payonce_{role}" for role in ROLES}
    assert superusers == [("postgres",)]


@pytest.mark.parametrize(
    ("user", "topic"),
    [
        ("dashboard", PREFIX + "payment-requested"),
        ("operator", PREFIX + "payment-requested"),
        ("migrate", PREFIX + "payment-requested"),
        ("upstream", PREFIX + "provider-result"),
        ("monitor", PREFIX + "provider-result"),
        ("webhooks", PREFIX + "payment-status"),
        ("ingest", PREFIX + "ledger-result"),
        ("ingest", PREFIX + "directory"),
        ("console", PREFIX + "provider-result"),
        ("console", PREFIX + "directory"),
        ("processor", PREFIX + "ledger-result"),
        ("recovery", PREFIX + "payment-requested"),
        ("ledger", PREFIX + "payment-status"),
        ("upstream", "payment-requested"),
    ],
)
def test_a_user_cannot_write_anothers_topic(broker, secured, user, topic):
    producer, errors = Producer(settings_of(broker, user).kafka.client_config()), []
    producer.produce(topic, b"{}", on_delivery=lambda error, _: errors.append(error and error.name()))
    producer.flush(60)
    assert errors == ["TOPIC_AUTHORIZATION_FAILED"]


def test_a_dashboard_cannot_see_whole_accounts(broker, secured):
    with pytest.raises(LookupError):
        dashboard(broker, "payment-status")


def test_ingest_cannot_fence_the_processor(broker, secured):
    config = settings_of(broker, "ingest").kafka.client_config()
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(config | {"transactional.id": PREFIX + "payonce-processor"}).init_transactions(30)


def test_only_an_administrator_grants_rights(broker):
    refused = apply_acls(broker, "migrate")
    assert refused.returncode == 1
    assert "CLUSTER_AUTHORIZATION_FAILED" in refused.stderr
