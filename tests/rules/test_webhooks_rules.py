"""Pure functions only: nothing here opens a socket."""

import pytest
from pydantic import HttpUrl

from payonce.runtime.database import to_json
from payonce.schemas.base import utc_now
from payonce.webhooks.addresses import is_allowed, url_problem
from payonce.webhooks.encryption import EncryptionKey, EndpointSecrets
from payonce.webhooks.outcomes import SnapshotSummary, is_outcome
from payonce.webhooks.poster import DeliveryAttempt
from payonce.webhooks.sender import next_step
from payonce.webhooks.settings import WebhookSettings
from tests.support.rules import ACKNOWLEDGED, ESCALATED, PAID, sent

INTERNAL = [
    *("10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1", "0.0.0.0", "168.63.129.16"),
    *("224.0.0.1", "255.255.255.255", "::", "fe80::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1"),
    *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b::7f00:1", "2002:a00:1::1"),
]


@pytest.mark.parametrize("allow_loopback", [False, True])
def test_only_public_addresses_are_allowed_and_loopback_on_request(allow_loopback):
    def allowed(*addresses):
        return {is_allowed(address, allow_loopback=allow_loopback) for address in addresses}

    assert allowed(*INTERNAL) == {False}
    assert allowed("127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1") == {allow_loopback}
    assert allowed("11.22.33.44", "2a00::1", "::ffff:11.22.33.44", "64:ff9b::b16:212c") == {True}


@pytest.mark.parametrize(
    ("url", "allow_loopback", "fault"),
    [
        ("https://shop.example/hooks?x=1", False, None),
        ("http://localhost:8000/", True, None),
        ("http://[::1]:8000/", True, None),
        ("http://shop.example/hooks", True, "https"),
        ("https://me:secret@shop.example/", False, "password"),
        ("https://localhost/", False, "public"),
        ("https://2130706433/", False, "public"),
        ("https://0x7f.1/", False, "public"),
        ("https://10.0.0.1/", True, "public"),
        ("https://[fd00::1]/", True, "public"),
    ],
)
def test_a_url_that_could_never_be_delivered_to_is_refused_at_registration(url, allow_loopback, fault):
    found = url_problem(HttpUrl(url), allow_loopback=allow_loopback)
    assert fault in found if fault else found is None


@pytest.mark.parametrize(
    ("status_code", "earlier_failures", "expected"),
    [
        (200, 0, ("delivered", None)),
        (204, 2, ("delivered", None)),
        (302, 0, ("pending", 5)),
        (None, 1, ("pending", 30)),
        (500, 2, ("abandoned", None)),
    ],
)
def test_only_a_2xx_delivers_and_the_rest_follow_the_schedule(status_code, earlier_failures, expected):
    attempt = DeliveryAttempt(at=utc_now(), duration_ms=1, status_code=status_code)
    assert next_step(attempt, earlier_failures, [5, 30]) == expected


def test_by_default_retries_run_for_a_day_and_loopback_is_refused():
    settings = WebhookSettings()
    assert sum(settings.retry_schedule_seconds) >= 86_400
    assert not settings.allow_loopback


@pytest.mark.parametrize(
    ("events", "told"),
    [
        ([ACKNOWLEDGED], False),
        ([PAID], True),
        (["query succeeded", PAID], False),
        ([*ESCALATED, "decide succeeded"], True),
        ([*ESCALATED, "decide succeeded", PAID], False),
        ([*ESCALATED, "decide failed", PAID], True),
    ],
)
def test_only_a_change_of_outcome_is_told_even_to_an_endpoint_that_heard_nothing_before(events, told):
    assert is_outcome(SnapshotSummary.model_validate_json(to_json(sent("push", *events)))) is told


def test_a_url_and_secret_are_decrypted_only_by_their_own_key_and_for_their_own_endpoint():
    key, other = EncryptionKey("a" * 32), EncryptionKey("b" * 32)
    clear = EndpointSecrets("https://shop.example/hooks/token?key=token", "whsec_abc")
    encrypted = key.encrypt("endpoint-1", clear)
    assert key.decrypt("endpoint-1", encrypted) == clear
    assert key.key_id != other.key_id
    assert other.decrypt("endpoint-1", encrypted) is None
    assert key.decrypt("endpoint-2", encrypted) is None
    assert [key.decrypt("endpoint-1", text) for text in ("", "not base64", encrypted[:-4])] == [None] * 3
