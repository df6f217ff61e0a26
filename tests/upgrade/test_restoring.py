"""Today's code restores a release's backup, and catches up from the records that the release wrote."""

from types import SimpleNamespace

import pytest

from tests.upgrade.api import wait_for
from tests.upgrade.filling import REFUSED_REQUESTS
from tests.upgrade.installations import TODAY
from tests.upgrade.payments import (
    BANK_ACCOUNT,
    BUSY_WALLET,
    MAIN_WALLET,
    PROBE_WALLET,
    send,
    wait_for_status,
    wait_until_topics_are_read,
)
from tests.upgrade.stacks import copy_of, running
from tests.upgrade.topics import dead_letters
from tests.upgrade.views import assert_same, differences, read_directory, read_view

# docs/restores.md says that these are written again, with new times.
WRITTEN_AGAIN = ("history", "conflicts.at")


@pytest.fixture(scope="module", params=["lost after the upgrade", "lost before the upgrade"])
def restored(request, filled, tmp_path_factory):
    """The running stack, what it showed before its database was lost, and what it showed after the replay."""
    if request.param == "lost after the upgrade":
        before, wallets, waiting = request.getfixturevalue("upgraded"), [MAIN_WALLET, BUSY_WALLET], set()
    else:
        before, wallets, waiting = filled, [MAIN_WALLET], set(filled.waiting.values())
    with (
        copy_of(before.folder, tmp_path_factory.mktemp("restored"), database=filled.backup) as folder,
        running(TODAY, folder) as stack,
    ):
        probes = wait_until_topics_are_read(stack)
        # The backup is older than the pause, so the payments that were waiting go on by themselves.
        for payment_id in waiting:
            wait_for_status(stack, payment_id, "succeeded")
        yield SimpleNamespace(
            stack=stack,
            before=before,
            view=read_view(stack, wallets),
            dead_letters=dead_letters(stack),
            submitted=(stack.simulator.submits() - before.submits).keys() - probes - waiting,
        )


@pytest.mark.parametrize("part", ["payments", "batches", "cases", "wallets", "holds"])
def test_everything_equals_what_it_was(restored, part):
    assert_same(restored.before.view[part], restored.view[part], ignoring=WRITTEN_AGAIN)


def test_the_old_backup_overrides_nothing_in_the_directory(filled, restored):
    stack, directory = restored.stack, read_directory(restored.stack)
    if restored.before is filled:
        # The release wrote no directory records. Only the wallets tell of newer merchants.
        assert "newer-keyless" in [one["name"] for one in directory["merchants"]]
        return
    assert directory == restored.before.directory
    keys = (filled.key_revoked_after_the_backup, filled.key_issued_after_the_backup)
    assert [stack.api("ingestUrl", key).answer("GET", "/api/Merchant").status_code for key in keys] == [
        401,
        200,
    ]
    assert stack.api("ingestUrl", filled.other_merchant_key).items("/api/WebhookEndpoints") == []


def test_an_endpoint_in_the_old_backup_still_signs_with_its_secret(filled, restored, receiver):
    payment_id = send(restored.stack, "payout", BANK_ACCOUNT, wallet=PROBE_WALLET)
    assert wait_for(lambda: receiver.messages(payment_id, filled.endpoint["secret"]))


def test_the_replay_asks_no_provider_to_pay(restored):
    assert restored.submitted == set()


def test_payments_that_were_waiting_are_paid_once(filled, restored):
    simulator = restored.stack.simulator
    assert [len(simulator.movements(one)) for one in filled.waiting.values()] == [1, 1, 1]
    assert simulator.read("/summary")["movedTwice"] == []


@pytest.mark.parametrize("key", ["collection", "payout", "refund", "deposit"])
def test_an_old_idempotency_key_gives_the_same_payment_or_journal(filled, restored, key):
    """The stored answers were lost, so this holds only if today's code derives the same id from the key."""
    assert differences(filled.writes[key].answer, filled.write_again(restored.stack, key)) == []


def test_an_accepted_request_with_an_unknown_field_is_not_refused_now(filled, restored):
    assert filled.unknown_field_origin not in restored.dead_letters
    assert restored.view["payments"][filled.ids["unknown field"]]["status"] == "succeeded"


@pytest.mark.parametrize("name", REFUSED_REQUESTS)
def test_a_refused_request_stays_refused_with_one_dead_letter(filled, restored, name):
    payment_id, origin = filled.refused[name]
    assert payment_id not in restored.view["payments"].keys() | restored.submitted
    assert restored.dead_letters[origin] == filled.dead_letters[origin]


@pytest.mark.parametrize("name", REFUSED_REQUESTS)
def test_status_shows_the_dead_letter_of_a_refused_request(filled, restored, name):
    payment_id, origin = filled.refused[name]
    [letter] = filled.dead_letters[origin]
    result = restored.stack.run("status", payment_id)
    output = " ".join((result.stdout + result.stderr).split())
    assert letter["code"] in output
    assert " ".join(letter["cause"].split()) in output
    assert result.returncode != 0


@pytest.mark.parametrize("name", REFUSED_REQUESTS)
def test_a_refused_request_is_paid_once_when_it_is_resent(filled, restored, name):
    """This comes last, because the request is no longer refused afterwards."""
    stack, (payment_id, origin) = restored.stack, filled.refused[name]
    assert stack.simulator.movements(payment_id) == []
    stack.run_json("dead-letters", "--resend", origin, "--yes")
    wait_until_topics_are_read(stack)
    assert stack.merchant.answer("GET", f"/api/Payments/{payment_id}").status_code == 200, "Refused again."
    wait_for_status(stack, payment_id, "succeeded")
    assert len(stack.simulator.movements(payment_id)) == 1
