"""Keys, pauses, merchants, webhook endpoints and the audit log, after Postgres has lost them."""

import json
import re
import secrets

import httpx
import pytest

from payonce.local import seed
from payonce.runtime.keys import digest
from payonce.runtime.migrations import ALL
from payonce.schemas.topics import Topic
from tests.support import eventually
from tests.support.api import http_client, new_merchant, payonce, payout, recovery_client
from tests.support.disasters import CORE, items, run, shillings, stop_all, times_paid
from tests.support.in_process import query
from tests.support.topics import read_topic
from tests.support.webhook_receiver import ENDPOINTS, deliveries, receiver, register  # noqa: F401

pytestmark = pytest.mark.timeout(400)

PATH_TOKEN, QUERY_TOKEN = "token-in-the-path", "token-in-the-query"
PATH_WITH_TOKENS = f"/hooks/{PATH_TOKEN}?key={QUERY_TOKEN}"


def status_for(stack, key):
    with http_client(stack.ingest_url, key) as http:
        try:
            return http.get("/api/Merchant").status_code
        except httpx.TransportError:
            return None


def sign_in(stack, key):
    browser = httpx.Client(base_url=stack.console_url, trust_env=False, timeout=60)
    csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
    assert browser.post("/sign-in", data={"csrf": csrf, "key": key}).status_code == 303
    return browser


def command(stack, *arguments):
    """Returns the command's JSON, and its notes."""
    finished = payonce(*arguments, "--json", stack=stack)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout), finished.stderr


def paused_by(stack):
    with recovery_client(stack) as http:
        return {one["provider"]: one["heldBy"] for one in items(http, "/api/Providers") if one["heldBy"]}


def pay_and_hear(merchant, receiver, endpoint):
    payment = payout()
    eventually(lambda: merchant.pay(payment))
    merchant.wait_for(payment["paymentId"], "succeeded")
    eventually(
        lambda: payment["paymentId"] in [one["data"]["paymentId"] for one in receiver.messages(endpoint)]
    )


def listed(merchant):
    return [(one["url"], one["secretLost"]) for one in merchant.get(ENDPOINTS)["items"]]


def assert_nothing_in_clear(stack, settings, endpoint, *other_secrets):
    """Reads every topic, which includes the audit log, and every program's log."""
    places = {topic.value: json.dumps(read_topic(settings, topic)) for topic in Topic}
    places |= {f"the log of {name}": child.log.read_text() for name, child in stack.children.items()}
    assert endpoint["endpointId"] in places["directory"]
    hidden = (PATH_TOKEN, QUERY_TOKEN, endpoint["secret"].removeprefix("whsec_"), *other_secrets)
    assert [(place, one) for place, text in places.items() for one in hidden if one in text] == []


def test_a_restore_revives_no_key_lifts_no_pause_and_forgets_no_merchant(make_stack, receiver):
    stack = make_stack(
        own=("kafka", "postgres"),
        processes=[*CORE, "console", "webhooks"],
        environment={"PAYONCE_WEBHOOKS__RETRY_SCHEDULE_SECONDS": json.dumps([0.5] * 1000)},
    )
    old, suspect = new_merchant(stack), new_merchant(stack)
    leaked = command(stack, "merchants", "new-key", old.id)[0]["key"]
    leaver = sign_in(stack, seed.issue_key(stack.database_url, "recovery", "leaver"))
    # The backup has a delivery that is due, for an endpoint that is removed later.
    receiver.answers["/removed"] = 500
    removed = register(old, receiver, "/removed")
    pay_and_hear(old, receiver, removed)
    backup = stack.postgres.backup()

    revoked, notes = command(stack, "merchants", "revoke", old.id, "--key", digest(leaked)[:12])
    assert (revoked["revoked"], notes) == (1, "")
    command(stack, "operators", "revoke", "leaver")
    assert command(stack, "merchants", "suspend", suspect.id)[0] == {
        "name": suspect.id,
        "status": "suspended",
    }
    assert old.http.delete(f"{ENDPOINTS}/{removed['endpointId']}").status_code == 200
    run(stack, "providers", "pause", "mpesa")
    held = [shillings() for _ in range(5)]
    old.pay(*held)
    for payment in held:
        old.wait_for(payment["paymentId"], "ready")
    new, late = new_merchant(stack), new_merchant(stack)
    added = register(new, receiver, PATH_WITH_TOKENS)
    eventually(lambda: status_for(stack, leaked), equals=401)
    audit = query(stack.settings, "select * from directory.audit order by at")
    assert [entry[3] for entry in audit] == ["signed_in", "provider.paused"]

    # While Kafka is down, nothing tells the restored database what it has lost.
    stack.kafka.stop()
    calls_to_removed = len(receiver.messages(removed))
    stack.postgres.restore(backup)
    eventually(lambda: status_for(stack, new.key), equals=200)  # ingest remembers its callers
    assert status_for(stack, leaked) == 503
    assert leaver.get("/audit").status_code == 503
    # The backup has never heard of this merchant.
    _, notes = command(stack, "merchants", "revoke", late.id)
    assert "Kafka does not have this change yet" in notes
    eventually(lambda: status_for(stack, late.key) != 200)
    run(stack, "providers", "pause", "increase")
    stack.kill("ingest")
    stack.start("ingest", wait=False)
    assert eventually(lambda: status_for(stack, leaked)) == 503

    stack.kafka.start()
    eventually(lambda: status_for(stack, new.key), equals=200, seconds=120)
    assert (status_for(stack, leaked), status_for(stack, late.key), status_for(stack, old.key)) == (
        401,
        401,
        200,
    )
    assert leaver.get("/audit").headers["location"].startswith("/sign-in")
    leaver.close()
    eventually(lambda: paused_by(stack), equals={"mpesa": "operator-1", "increase": "operator-1"})
    run(stack, "providers", "resume", "increase")
    pay_and_hear(new, receiver, added)
    assert listed(new) == [(receiver.url + PATH_WITH_TOKENS, False)]
    assert times_paid(stack, held) == [0] * 5
    assert old.get(ENDPOINTS)["items"] == []
    assert len(receiver.messages(removed)) == calls_to_removed
    assert query(stack.settings, "select * from directory.audit order by at")[:-2] == audit
    statuses = {key["name"]: key["status"] for key in command(stack, "merchants", "list")[0]["items"]}
    assert (statuses[suspect.id], statuses[new.id]) == ("suspended", "active")
    assert command(stack, "merchants", "reinstate", suspect.id)[0]["status"] == "active"

    run(stack, "providers", "resume", "mpesa")
    eventually(lambda: times_paid(stack, held), equals=[1] * 5)
    assert_nothing_in_clear(stack, stack.settings, added, new.key)


def test_an_empty_database_gets_the_directory_back_and_sends_no_webhook_without_the_key(
    stores, make_stack, receiver
):
    stack = make_stack(processes=[*CORE, "webhooks"])
    merchant = new_merchant(stack)
    key_setting = {"PAYONCE_WEBHOOKS__ENCRYPTION_KEY": secrets.token_hex(32)}
    endpoint = register(merchant, receiver, PATH_WITH_TOKENS)
    run(stack, "providers", "pause", "mpesa")

    def restart_webhooks(settings):
        for name in ("ingest", "webhooks"):
            environment = stack.children[name].environment
            environment.pop("PAYONCE_WEBHOOKS__ENCRYPTION_KEY", None)
            environment.update(settings)
            stack.restart(name)

    # The setting is added later, and covers the endpoint that is already there.
    restart_webhooks(key_setting)
    eventually(lambda: json.dumps(read_topic(stack.settings, "directory")).count("secrets_stored"), equals=2)
    restart_webhooks({})
    stop_all(stack)
    query(stack.settings, f"drop schema {', '.join(ALL)} cascade")
    run(stack, "migrate")
    stack.start(*stack.copies)

    assert paused_by(stack) == {"mpesa": "operator-1"}
    payment = payout()
    merchant.pay(payment)
    [waiting] = eventually(lambda: deliveries(merchant, endpoint))
    assert listed(merchant) == [("http://127.0.0.1", True)]
    eventually(
        lambda: endpoint["endpointId"] in httpx.get(f"{stack.url('webhooks')}/readyz", trust_env=False).text
    )
    assert (deliveries(merchant, endpoint)[0]["attempts"], receiver.received) == ([], [])

    restart_webhooks(key_setting)
    [message] = eventually(lambda: receiver.messages(endpoint))
    assert message["id"] == waiting["deliveryId"]
    assert [path for path, _, _ in receiver.received] == [PATH_WITH_TOKENS]
    assert listed(merchant) == [(receiver.url + PATH_WITH_TOKENS, False)]

    # Only the processor and recovery publish the directory, but keys do not depend on them.
    stack.stop("processor")
    stack.stop("recovery")
    issued, notes = command(stack, "merchants", "add", "latecomer")
    assert "Kafka does not have this change yet" in notes
    assert status_for(stack, issued["key"]) == 200
    stack.start("recovery")
    eventually(lambda: "latecomer" in json.dumps(read_topic(stack.settings, "directory")))
    assert_nothing_in_clear(stack, stack.settings, endpoint)

    # A rebuild writes the same encrypted records to the new topics.
    stop_all(stack)
    with stores.corner() as (_, prefix):
        run(stack, "rebuild-topics", env={"PAYONCE_KAFKA__PREFIX": prefix})
        kafka = stack.settings.kafka.model_copy(update={"prefix": prefix})
        rebuilt = stack.settings.model_copy(update={"kafka": kafka})
        assert_nothing_in_clear(stack, rebuilt, endpoint)
        before, after = (
            {one["ciphertext"] for one in read_topic(settings, "directory", type="endpoint.secrets_stored")}
            for settings in (stack.settings, rebuilt)
        )
        assert after == before
