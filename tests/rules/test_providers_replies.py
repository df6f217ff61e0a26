"""What each immediate reply of a provider proves. Anything unlisted is unknown."""

import json
import re
from pathlib import Path

import httpx
import pytest

from payonce.increase import replies as increase
from payonce.mpesa import replies as mpesa
from payonce.providers.findings import Reason
from payonce.providers.transport import Reply
from payonce.schemas.requests import Kind


def reply(status, body, **headers):
    return Reply(
        status, httpx.Headers(headers), body if isinstance(body, bytes) else json.dumps(body).encode()
    )


def error(code, message, status=None):
    return reply(status or int(code[:3]), {"requestId": "r-1", "errorCode": code, "errorMessage": message})


def fault(status, text):
    return reply(status, {"fault": {"faultstring": text, "detail": {"errorcode": "policies"}}})


def meaning(finding):
    return " ".join(filter(None, [finding.outcome, finding.reason, finding.pause_seconds and "paused"]))


FIREWALL = reply(403, b"<html>Request unsuccessful. Incapsula incident ID: 1</html>")
NOT_AUTHORIZED = error("403.002.1001", "You are not authorized to initiate this transaction")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (reply(200, {"ResponseCode": "0", "CheckoutRequestID": "ws_CO_1"}), "acknowledged"),
        (error("400.002.02", "Bad Request - Invalid Amount"), "failed outside_limits"),
        (error("400.002.02", "Bad Request - Invalid PhoneNumber"), "failed invalid_account"),
        (error("400.002.02", "Bad Request - Invalid CallBackURL"), "refused misconfigured paused"),
        (error("400.002.05", "Invalid Request Payload"), "refused misconfigured paused"),
        (error("404.001.01", "Resource not found"), "refused misconfigured paused"),
        (error("404.001.03", "Invalid Access Token"), "refused bad_credentials paused"),
        (error("500.001.1001", "[MerchantValidate] - Wrong credentials"), "refused bad_credentials paused"),
        (error("500.001.1001", "Merchant does not exist"), "refused bad_credentials paused"),
        (
            error("500.001.1001", "Unable to lock subscriber, a transaction is already in"),
            "refused payer_busy",
        ),
        (error("500.001.1001", "[CBS - ] No ICCID found"), "failed invalid_account"),
        (error("500.003.02", "Error Occurred: Spike Arrest Violation"), "refused throttled paused"),
        (error("500.003.03", "Quota Violation"), "refused throttled paused"),
        (fault(429, "Spike arrest violation. Allowed rate : 30"), "refused throttled paused"),
        (fault(504, "Gateway Timeout"), "unknown provider_error"),
        (error("500.003.02", "System is busy. Please try again in few minutes."), "unknown provider_error"),
        (error("500.003.1001", "Internal Server Error"), "unknown provider_error"),
        (error("500.001.1001", ""), "unknown provider_error"),
        (FIREWALL, "unknown throttled paused"),
        (reply(400, b""), "unknown provider_error"),
        (reply(302, b""), "unknown provider_error"),
    ],
)
def test_a_reply_to_a_push(given, expected):
    assert meaning(mpesa.read_submit_reply(given, Kind.COLLECTION)) == expected


@pytest.mark.parametrize("body", [b"", b'{"ResponseCode": "0", "Checko', b"[]", b'{"ResponseCode": "1"}'])
def test_an_unreadable_reply_is_unknown_because_the_prompt_may_have_gone(body):
    assert meaning(mpesa.read_submit_reply(reply(200, body), Kind.COLLECTION)) == "unknown unreadable"


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (NOT_AUTHORIZED, "refused bad_credentials paused"),
        (error("401.002.01", "no apiproduct match found"), "refused bad_credentials paused"),
        (error("400.002.02", "Bad Request - Invalid InitiatorName"), "refused misconfigured paused"),
        # Nothing says that these two were not acted on.
        (error("403.002.1002", "Forbidden"), "unknown throttled paused"),
        (error("404.003.01", "Resource not found"), "unknown provider_error"),
    ],
)
def test_a_call_that_the_app_may_not_make_was_not_sent(kind, given, expected):
    assert meaning(mpesa.read_submit_reply(given, kind)) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (NOT_AUTHORIZED, "unknown bad_credentials"),
        (error("404.003.01", "Resource not found"), "unknown not_found"),
    ],
)
def test_a_status_query_that_is_turned_away_uses_a_check_and_stops_no_other_query(given, expected):
    assert meaning(mpesa.read_status_query_reply(given)) == expected


@pytest.mark.parametrize("message", ["Duplicate OriginatorConversationID.", "System internal error."])
def test_the_code_that_a_duplicate_shares_with_an_outage_is_unknown(message):
    assert mpesa.read_submit_reply(error("500.002.1001", message), Kind.PAYOUT).outcome == "unknown"


@pytest.mark.parametrize(
    ("kind", "party", "outcome"),
    [
        ("collection", "A", "failed"),
        ("collection", "B", "refused"),
        ("payout", "A", "refused"),
        ("payout", "B", "failed"),
    ],
)
def test_a_bad_phone_fails_the_payment_and_a_bad_shortcode_does_not(kind, party, outcome):
    given = error("400.002.02", f"Bad Request - Invalid Party{party}")
    assert mpesa.read_submit_reply(given, Kind(kind)).outcome == outcome


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (reply(200, {"ResponseCode": "0", "ResultCode": "4999"}), "unknown in_progress"),
        (reply(200, {"ResponseCode": "0"}), "unknown unlisted_code"),
        (error("500.001.1001", "The transaction is being processed"), "unknown in_progress"),
        (error("500.001.1001", ""), "unknown in_progress"),
        (error("500.001.1001", "The transaction does not Exist"), "unknown not_found"),
        (error("400.002.02", "Bad Request - Invalid CheckoutRequestID"), "unknown not_found"),
        (error("500.001.1001", "Wrong credentials"), "unknown bad_credentials"),
        (error("500.003.02", "System is busy"), "not_sent provider_error"),
        (fault(429, "Spike arrest violation"), "refused throttled paused"),
        (FIREWALL, "not_sent throttled paused"),
    ],
)
def test_a_query_without_a_final_code_neither_pays_nor_fails(given, expected):
    assert meaning(mpesa.read_push_query_reply(given)) == expected


def test_the_acknowledgement_of_a_status_query_is_not_its_answer():
    finding = mpesa.read_status_query_reply(reply(200, {"ResponseCode": "0", "ConversationID": "AG_query"}))
    assert (meaning(finding), finding.provider_reference) == ("unknown answer_awaited", None)


@pytest.mark.parametrize(
    ("status", "kind", "detail", "expected"),
    [
        (400, "invalid_parameters_error", "routing_number", "failed invalid_request"),
        (400, "invalid_parameters_error", "source_account_number_id", "refused misconfigured paused"),
        (401, "invalid_api_key_error", None, "refused bad_credentials paused"),
        (403, "insufficient_permissions_error", None, "refused bad_credentials paused"),
        (404, "api_method_not_found_error", None, "refused misconfigured paused"),
        (404, "object_not_found_error", None, "failed invalid_account"),
        (409, "invalid_operation_error", "The balance is too low.", "refused float_empty paused"),
        (409, "invalid_operation_error", "The payee is archived.", "failed declined"),
        (409, "idempotency_key_already_used_error", None, "unknown idempotency_conflict"),
        (409, "some_new_error", None, "unknown provider_error"),
        (408, None, None, "unknown provider_error"),
        (429, "rate_limited_error", None, "refused throttled paused"),
        (500, "internal_server_error", None, "unknown provider_error"),
        (500, "invalid_parameters_error", None, "unknown provider_error"),
    ],
)
def test_an_error_from_increase(status, kind, detail, expected):
    finding = increase.read_error(reply(status, {"type": kind, "title": "No", "detail": detail}))
    assert (meaning(finding), finding.provider_reference) == (expected, None)


@pytest.mark.parametrize(
    ("field", "header", "seconds"),
    [
        (7, "1", 7),
        (0.5, "", 0.5),
        (None, "9", 9),
        (10**6, "", 3600),
        (0, "0", 2),
        (-1, "", 2),
        (None, "soon", 2),
    ],
)
def test_increase_sets_the_length_of_a_throttles_pause(field, header, seconds):
    given = reply(429, {"retry_after": field}, **{"Retry-After": header})
    assert increase.read_error(given).pause_seconds == seconds


@pytest.mark.parametrize(
    ("status", "rejection", "expected"),
    [
        ("complete", None, "succeeded"),
        ("pending_reviewing", None, "acknowledged"),
        ("submitted", None, "acknowledged"),
        ("requires_attention", None, "acknowledged requires_attention"),
        ("some_new_status", None, "unknown unlisted_code"),
        ("canceled", None, "failed cancelled_at_provider"),
        ("rejected", None, "failed declined"),
        ("rejected", {"reject_reason_code": "account_closed"}, "failed invalid_account"),
        ("rejected", {"reject_reason_code": "some_new_code"}, "failed declined"),
    ],
)
def test_a_transfer_always_gives_its_reference_and_amount(status, rejection, expected):
    transfer = increase.Transfer(
        id="transfer_1", status=status, amount=12550, created_at="2026-08-31T10:00:00Z", rejection=rejection
    )
    finding = increase.read_transfer(transfer)
    assert (meaning(finding), finding.provider_reference, finding.amount_minor) == (
        expected,
        "transfer_1",
        12550,
    )


def test_the_manual_explains_every_reason():
    manual = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()
    assert set(Reason) <= set(re.findall(r"`(\w+)`", manual))
