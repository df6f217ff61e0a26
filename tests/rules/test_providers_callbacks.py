"""Callbacks: who may send one, and what each proves."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks.webhooks import Webhook

from payonce.increase.webhooks import IncreaseWebhooks
from payonce.mpesa import replies
from payonce.mpesa.callbacks import MpesaCallbacks, Purpose
from payonce.mpesa.settings import MpesaSettings
from payonce.providers.interface import ForgedCallback
from payonce.providers.transport import Reply
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence

PAYMENT = "c9a4f3de-8e0b-4a57-b7c3-2d5e6f708192"
DARAJA = MpesaCallbacks("mpesa", MpesaSettings(callback_secret="a secret for the tests"))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def read(purpose, body, attempt=2):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return DARAJA.read_callback(DARAJA.path(PAYMENT, attempt, Purpose(purpose)), {}, body)[0]


def push(code, *items, text="Done"):
    result = {"CheckoutRequestID": "ws_CO_1", "ResultCode": code, "ResultDesc": text}
    return {"Body": {"stkCallback": result | ({"CallbackMetadata": {"Item": items}} if items else {})}}


def item(name, value):
    return {"Name": name, "Value": value}


def result(code, **parameters):
    fields = {
        "ResultType": 0,
        "ResultCode": code,
        "ConversationID": "AG_1",
        "OriginatorConversationID": "origin-1",
        "TransactionID": "UCE3PB8R1T" if code == 0 else "UCE0000000",
    }
    pairs = [{"Key": key, "Value": value} for key, value in parameters.items()]
    return {"Result": fields | ({"ResultParameters": {"ResultParameter": pairs}} if pairs else {})}


def facts(evidence):
    return evidence.outcome, evidence.provider_reference, evidence.receipt, evidence.amount_minor


@pytest.mark.parametrize("amount", [450, 450.00, "450.00"])
@pytest.mark.parametrize("phone", [254700000123, "254700***123", "9f86d081884c7d65" * 4, None])
def test_items_are_read_by_name_past_a_valueless_balance_and_whatever_the_phone(amount, phone):
    items = item("PhoneNumber", phone), {"Name": "Balance"}, item("MpesaReceiptNumber", "UCE7XK2M4P")
    evidence = read("push", push(0, *items, item("Amount", amount)))
    assert facts(evidence) == ("succeeded", "ws_CO_1", "UCE7XK2M4P", 45000)
    assert (evidence.payment_id, evidence.attempt, evidence.source) == (PAYMENT, 2, "callback")


@pytest.mark.parametrize("amount", [450.005, -450, "1,200", True, [450], 1e300])
def test_a_success_with_an_impossible_amount_is_unknown(amount):
    assert facts(read("push", push(0, item("Amount", amount)))) == ("unknown", "ws_CO_1", None, None)


@pytest.mark.parametrize(
    ("codes", "by_callback", "by_query"),
    [
        ([0, "0"], "succeeded", "succeeded"),
        ([1, 2, 3, 4, 8, 1019, 1025, 1032, 1101, 1102, 2001, 2029, 8006, "E3008"], "failed", "failed"),
        ([11, 17, 26, 1001, 1031, 1036, 1037, 9999], "unknown", "failed"),
        ([2028, "SFC_IC0003"], "refused", "failed"),
        ([4999, 5, 2026, "X1", "", None, False, 0.0, [0]], "unknown", "unknown"),
    ],
)
def test_only_listed_push_codes_are_final_and_doubtful_ones_need_a_query(codes, by_callback, by_query):
    for code in codes:
        evidence = read("push", push(code))
        answer = replies.read_push_query_reply(Reply(200, {}, json.dumps({"ResultCode": code}).encode()))
        assert (code, evidence.outcome, answer.outcome) == (code, by_callback, by_query)
        assert evidence.provider_reference == "ws_CO_1"


@pytest.mark.parametrize(
    ("purpose", "codes", "outcome"),
    [
        ("payout", [2, 3, 4, 8, 24, 25, 29, 2040, "SFC_IC0003"], "failed"),
        ("payout", [1, 11, 18, 20, 21, 22, 2001, 2006, 2028, 8006, "TP40153"], "refused"),
        ("payout", [15, 17, 26, 100000000, 100000002, 1032, "R000001"], "unknown"),
        ("refund", ["R000001", "R000002"], "failed"),
        ("refund", [1, 21, 2001, 8006], "refused"),
        ("refund", [17, 2040], "unknown"),
    ],
)
def test_a_result_that_is_no_success_has_no_receipt_and_our_own_fault_pauses(purpose, codes, outcome):
    for code in codes:
        evidence = read(purpose, result(code))
        assert (evidence.provider_code, evidence.outcome, evidence.receipt) == (str(code), outcome, None)
        assert bool(evidence.pause_seconds) == (outcome == "refused")


def test_a_paid_payout_may_list_one_parameter_bare():
    body = result(0)
    body["Result"]["ResultParameters"] = {"ResultParameter": {"Key": "TransactionAmount", "Value": 1200}}
    assert facts(read("payout", body)) == ("succeeded", "AG_1", "UCE3PB8R1T", 120000)


def test_a_refund_has_its_own_receipt():
    body = result(0, OriginalTransactionID="UCE7XK2M4P", Amount=450)
    assert facts(read("refund", body)) == ("succeeded", "origin-1", "UCE3PB8R1T", 45000)


def test_a_result_with_more_to_follow_is_not_final():
    body = result(2040)
    body["Result"]["ResultType"] = 1
    assert read("payout", body).outcome == "unknown"


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("Completed", ("succeeded", None, "UCE9AAAAAA", 120000)),
        *[(status, ("failed", None, None, 120000)) for status in ("Cancelled", "Declined", "Expired")],
        *[(status, ("unknown", None, None, 120000)) for status in ("Initiated", "Authorized", "New", None)],
    ],
)
def test_a_status_result_speaks_of_the_payment_and_never_with_the_querys_ids(status, expected):
    evidence = read("status", result(0, TransactionStatus=status, ReceiptNo="UCE9AAAAAA", Amount=1200))
    assert (facts(evidence), evidence.source, evidence.attempt) == (expected, "query", 2)


@pytest.mark.parametrize("code", [2032, 2033, 25, 1, 2001, 8006])
def test_a_status_query_that_fails_says_nothing_of_the_payment(code):
    assert facts(read("status", result(code))) == ("unknown", None, None, None)


@pytest.mark.parametrize("purpose", ["timeout", "status-timeout"])
@pytest.mark.parametrize("body", [{"SecurityCredential": "c2VjcmV0", "Remarks": "c2VjcmV0"}, result(2040)])
def test_a_queue_timeout_is_unknown_and_keeps_nothing_of_its_body(purpose, body):
    evidence = read(purpose, body)
    assert facts(evidence) == ("unknown", None, None, None)
    assert "c2VjcmV0" not in evidence.model_dump_json()


@pytest.mark.parametrize("purpose", ["payout", "refund", "status"])
@pytest.mark.parametrize(
    ("codes", "accepted"), [([18, 2001, 8006], False), ([0, 1, 2033, 2040], True), ([17, 21, 25, None], None)]
)
def test_a_result_says_which_password_its_call_carried_and_whether_it_was_right(purpose, codes, accepted):
    before = utc_now() - timedelta(milliseconds=1)
    path = DARAJA.path(PAYMENT, 2, Purpose(purpose), "0a1b")
    for code in codes:
        password = DARAJA.read_callback(path, {}, json.dumps(result(code)).encode())[0].password
        assert (code, password and password.accepted) == (code, accepted)
        assert not password or (password.digest == "0a1b" and before <= password.called_at <= utc_now())
    with pytest.raises(ForgedCallback):
        DARAJA.read_callback(path.replace("/0a1b-", "/0a1c-"), {}, b"{}")


def test_a_payers_wrong_pin_and_an_earlier_releases_path_blame_no_password():
    path = DARAJA.path(PAYMENT, 2, Purpose.PUSH, "0a1b")
    assert DARAJA.read_callback(path, {}, json.dumps(push(2001)).encode())[0].password is None
    earlier = read("payout", result(2001))
    assert (earlier.outcome, earlier.password, earlier.pause_seconds) == ("refused", None, 60)


def test_a_duplicate_has_the_same_id_and_nothing_else_does():
    first = read("push", push(1032))
    others = read("push", push(0)), read("push", push(1032), attempt=3), read("timeout", push(1032))
    assert read("push", push(1032)).evidence_id == first.evidence_id
    assert len({each.evidence_id for each in (first, *others)}) == 4


def test_a_providers_text_is_masked_cleaned_and_cut():
    detail = read("push", push(1, text="No funds\x00on 254700000123\ud800" + "!" * 5000)).detail
    assert detail.startswith("No funds on ***0123 !") and len(detail) <= 1000


GENUINE = DARAJA.path(PAYMENT, 2, Purpose.PUSH)


@pytest.mark.parametrize(
    "path",
    [
        "",
        GENUINE.rpartition("/")[0],
        GENUINE[:-1],
        GENUINE[:-1] + "é",
        GENUINE.replace("c9a4", "c9a5", 1),
        GENUINE.replace("/2/", "/3/"),
        GENUINE.replace("/push/", "/status/"),
        MpesaCallbacks("mpesa", MpesaSettings(callback_secret="another deployment's")).path(
            PAYMENT, 2, Purpose.PUSH
        ),
    ],
)
def test_only_the_holder_of_a_path_can_call_back_and_only_for_its_attempt(path):
    with pytest.raises(ForgedCallback):
        DARAJA.read_callback(path, {}, json.dumps(push(0)).encode())


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize(
    "body", [b"", b"\xff\xfe\x00", b"[" * 50_000, b"9" * 9000, b'{"a": 1e99999999999999999999}'], ids=range(5)
)
def test_a_genuine_callback_that_cannot_be_read_is_unknown(purpose, body):
    assert read(purpose, body).outcome == "unknown"


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=200)
JUNK = (
    SCALARS
    | st.lists(SCALARS, max_size=2)
    | st.dictionaries(st.sampled_from(["Key", "Name", "Value"]), SCALARS)
)
SAMPLES = [
    ("push", push(0, item("Amount", 450), item("MpesaReceiptNumber", "UCE7XK2M4P"))),
    ("push", push(1032)),
    ("payout", result(0, TransactionAmount=1200, TransactionReceipt="UCE3PB8R1T")),
    ("refund", result("R000002")),
    ("status", result(0, TransactionStatus="Completed", ReceiptNo="UCE9AAAAAA", Amount=1200)),
    ("status", result(0, TransactionStatus="Declined")),
]


@seeded
@given(st.sampled_from(SAMPLES), JUNK, st.data())
def test_any_one_field_spoiled_gives_publishable_evidence_and_invents_no_success(sample, junk, data):
    purpose, body = sample[0], json.loads(json.dumps(sample[1]))
    was_paid = read(purpose, body).outcome == "succeeded"
    node, key = data.draw(st.sampled_from(list(places(body))))
    node[key] = junk
    evidence = read(purpose, body)
    assert Evidence.model_validate_json(evidence.model_dump_json()) == evidence
    if evidence.outcome == "succeeded" and not was_paid:
        assert (key, str(junk).strip()) == ("ResultCode", "0")


BANK = IncreaseWebhooks("increase", "shared-secret")
EVENT = {"associated_object_type": "real_time_payments_transfer", "associated_object_id": "transfer_1"}


def signed(body, secret=b"shared-secret", age=timedelta()):
    at = utc_now() - age
    signature = Webhook(secret).sign("event_1", at, body)
    return {
        "Webhook-Id": "event_1",
        "Webhook-Timestamp": str(int(at.timestamp())),
        "Webhook-Signature": signature,
    }


def test_a_signed_webhook_about_a_transfer_is_a_notice_and_any_other_is_nothing():
    body, other = json.dumps(EVENT).encode(), json.dumps(EVENT | {"associated_object_type": "card"}).encode()
    [notice] = BANK.read_callback("", signed(body), body)
    assert (notice.connector, notice.provider_reference) == ("increase", "transfer_1")
    assert BANK.read_callback("", signed(other), other) == []


@pytest.mark.parametrize(
    "headers",
    [
        lambda body: {},
        lambda body: signed(body + b" "),
        lambda body: signed(body, secret=b"another"),
        lambda body: signed(body, age=timedelta(minutes=6)),
        lambda body: signed(body) | {"Webhook-Signature": "é"},
        lambda body: signed(body) | {"Webhook-Timestamp": "nan"},
    ],
)
def test_a_webhook_without_a_fresh_signature_is_forged(headers):
    body = json.dumps(EVENT).encode()
    with pytest.raises(ForgedCallback):
        BANK.read_callback("", headers(body), body)


@seeded
@given(JUNK)
def test_a_signed_webhook_never_raises(reference):
    body = json.dumps(EVENT | {"associated_object_id": reference}).encode()
    notices = BANK.read_callback("", signed(body), body)
    assert [notice.provider_reference for notice in notices] in ([], [str(reference).strip()])
