"""Today's code opens a stack that a release filled. Everything is still there, and work goes on."""

import json
from types import SimpleNamespace

import pytest

from tests.upgrade.api import new_id, wait_for
from tests.upgrade.installations import TODAY
from tests.upgrade.payments import (
    BANK_ACCOUNT,
    BUSY_WALLET,
    MAIN_WALLET,
    PROBE_WALLET,
    approve,
    batch,
    read_payment,
    send,
    wait_for_status,
    wait_until_topics_are_read,
)
from tests.upgrade.receiver import TOKEN
from tests.upgrade.stacks import copy_of, running
from tests.upgrade.topics import dead_letters, read_topic
from tests.upgrade.views import assert_same, differences, read_directory, read_view, read_webhooks, reconcile


@pytest.fixture(scope="module")
def opened(filled, tmp_path_factory):
    """The running stack, and what it showed before any test changed it."""
    with copy_of(filled.folder, tmp_path_factory.mktemp("opened")) as folder, running(TODAY, folder) as stack:
        # Increase is not paused, so by now the processor has been sending payments.
        wait_for_status(stack, filled.waiting["submitting"], "succeeded")
        paused = stack.operator.items("/api/Providers"), stack.simulator.submits()
        stack.operator.write("/api/Providers/mpesa/resume")
        wait_until_topics_are_read(stack)
        yield SimpleNamespace(
            stack=stack,
            paused=paused,
            view=read_view(stack, [MAIN_WALLET]),
            webhooks=read_webhooks(stack),
            dead_letters=dead_letters(stack),
        )


@pytest.fixture
def stack(opened):
    return opened.stack


def test_the_released_stack_held_a_payment_in_every_status(filled):
    at_rest = {payment["status"] for payment in filled.view["payments"].values()}
    assert at_rest == {"scheduled", "pending", "unknown", "escalated", "succeeded", "failed", "cancelled"}
    assert set(filled.waiting) == {"funding", "ready", "submitting"}


@pytest.mark.parametrize("part", ["payments", "batches", "cases", "wallets", "holds"])
def test_what_was_shown_before_is_unchanged(filled, opened, part):
    assert_same(filled.view[part], opened.view[part])


def test_webhook_endpoints_and_deliveries_are_unchanged(filled, opened):
    assert differences(filled.webhooks, opened.webhooks) == []


def test_dead_letters_are_unchanged_and_still_listed(filled, opened, stack):
    assert_same(filled.dead_letters, opened.dead_letters)
    listed = [letter["origin"] for letter in stack.run_json("dead-letters")["items"]]
    assert {"{topic}:{partition}:{offset}".format(**one) for one in listed} == set(filled.dead_letters)


def test_keys_work_and_a_revoked_key_stays_revoked(filled, stack):
    assert stack.api("ingestUrl", filled.other_merchant_key).read("/api/Merchant")["merchantId"] == "other"
    assert stack.api("ingestUrl", filled.revoked_key).answer("GET", "/api/Merchant").status_code == 401
    for key in filled.operator_keys:
        assert stack.api("recoveryUrl", key).items("/api/Cases")


def test_every_id_in_use_is_a_merchant_and_the_audit_log_is_kept(stack):
    directory = read_directory(stack)
    merchants = {"demo", "other", "former", "leaked", "newer", "keyless", "newer-keyless"}
    assert {(one["name"], one["status"]) for one in directory["merchants"]} == {
        (name, "active") for name in merchants
    }
    actions = [action for _, _, _, action, _, _ in directory["audit"]]
    assert actions[:2] == ["provider.paused", "provider.resumed"]
    assert "case.approved" in actions


def test_the_waiting_proposal_can_be_approved(filled, stack):
    payment_id = filled.ids["proposed"]
    approve(stack, payment_id)
    payment = read_payment(stack, wait_for_status(stack, payment_id, "succeeded"))
    [movement] = stack.simulator.movements(payment_id)
    assert (payment["reason"], payment["receipt"]) == ("decided_by_operator", movement["receipt"])


def test_a_paused_provider_stays_paused_until_it_is_resumed(filled, opened):
    providers, submits = opened.paused
    assert [provider["provider"] for provider in providers if provider["heldBy"]] == ["mpesa"]
    assert submits[filled.waiting["ready"]] == submits[filled.waiting["funding"]] == 0


def test_waiting_payments_are_paid_once(filled, stack):
    for payment_id in filled.waiting.values():
        wait_for_status(stack, payment_id, "succeeded")
        assert len(stack.simulator.movements(payment_id)) == 1

    def balances(currency):
        wallet = stack.merchant.read(f"/api/Wallets/{BUSY_WALLET}", currency=currency)
        return wallet["postedMinor"], wallet["pendingMinor"]

    wait_for(lambda: balances("KES"), equals=(100_000_00 - 2 * 450_00, 0))
    wait_for(lambda: balances("USD"), equals=(100_000_00 - 450_00, 0))


def test_a_cancelled_batch_still_takes_no_payments(filled, stack):
    late = new_id()
    stack.merchant.write("/api/PaymentBatches", batch(filled.cancelled_batch, late))
    wait_for_status(stack, late, "cancelled")
    assert stack.simulator.submits()[late] == 0


def test_new_webhooks_are_signed_with_the_old_secret(filled, stack, receiver):
    payment_id = send(stack, "payout", BANK_ACCOUNT)
    messages = wait_for(lambda: receiver.messages(payment_id, filled.endpoint["secret"]))
    assert {kind for _, kind in messages} == {"payment.succeeded"}


def test_an_old_endpoints_url_and_secret_reach_the_directory_only_encrypted(filled, stack):
    wait_for(
        lambda: [one for one in read_topic(stack, "directory") if one["type"] == "endpoint.secrets_stored"]
    )
    published = json.dumps(read_topic(stack, "directory"))
    assert TOKEN in filled.endpoint["url"]
    assert [text for text in (TOKEN, filled.endpoint["secret"]) if text in published] == []


def test_an_old_webhook_is_redelivered_under_its_old_id(filled, stack, receiver):
    payment_id = filled.ids["paid by bank"]
    [delivery] = [one for one in filled.webhooks["deliveries"].values() if one["paymentId"] == payment_id]
    receiver.posts.clear()
    path = f"/api/WebhookEndpoints/{filled.endpoint['endpointId']}/redeliver"
    stack.merchant.write(path, {"deliveryId": delivery["deliveryId"]})
    messages = wait_for(lambda: receiver.messages(payment_id, filled.endpoint["secret"]))
    assert set(messages) == {(delivery["deliveryId"], "payment.succeeded")}


@pytest.mark.parametrize("key", ["collection", "payout", "refund", "deposit"])
def test_an_old_idempotency_key_gives_the_same_payment_or_journal(filled, stack, key):
    assert differences(filled.writes[key].answer, filled.write_again(stack, key)) == []


@pytest.mark.parametrize(("name", "status"), [("paid", "succeeded"), ("scheduled", "scheduled")])
def test_an_old_payroll_file_sent_again_is_the_same_payments(filled, stack, name, status):
    first, again = filled.payrolls[name], stack.run_json(*filled.payroll_command(name))
    assert (again["batchId"], again["sent"], again["counts"]) == (first["batchId"], 0, {status: 4})
    assert differences(first["payments"], again["payments"]) == []


@pytest.mark.parametrize(
    ("name", "settled_by"),
    [
        ("pending collection", "callback"),
        ("pending M-Pesa payout", "callback"),
        ("unknown M-Pesa payout", "callback"),
        # Increase's webhook only prompts a query. The next scheduled query is hours away.
        ("pending bank payout", "query"),
    ],
)
def test_a_callback_at_its_old_url_settles_the_payment(filled, stack, name, settled_by):
    assert stack.facts["ingestUrl"] == filled.ingest_url, "Another program has taken the stack's port."
    payment_id = filled.ids[name]
    stack.simulator.release(payment_id)
    history = read_payment(stack, wait_for_status(stack, payment_id, "succeeded"))["history"]
    assert next(step["event"] for step in history if step["status"] == "succeeded") == settled_by
    assert stack.simulator.submits()[payment_id] == 1


def test_reconciliation_finds_nothing_new_and_nobody_was_paid_twice(filled, stack):
    """This comes last, so that it also covers what the tests above have done."""
    wait_until_topics_are_read(stack)
    probes = {
        payment["paymentId"] for payment in stack.merchant.items("/api/Payments", walletId=PROBE_WALLET)
    }
    found = {(kind, payment_id) for kind, payment_id in reconcile(stack) if payment_id not in probes}
    assert found <= filled.differences
    assert stack.simulator.read("/summary")["movedTwice"] == []
