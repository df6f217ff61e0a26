"""What the processor takes from a topic of requests, and what it refuses."""

import json

import jsonschema_rs
import pytest

from payonce.processor.refusals import InvalidRecord
from payonce.processor.request_records import parse_request
from payonce.schemas.dead_letters import excerpt_of
from payonce.schemas.json_schema import schema_text
from payonce.schemas.requests import BatchCancelRequested, PaymentRequested
from payonce.schemas.topics import Topic

ID = "5a0e0000-0000-4000-8000-000000000001"
REQUEST = {
    "schemaVersion": 1,
    "type": "payment.requested",
    "paymentId": ID,
    "merchantId": "demo",
    "walletId": "treasury-001",
    "kind": "payout",
    "amountMinor": 150000,
    "currency": "KES",
    "counterparty": {"account": "254700000123"},
}
OPTIONAL = ("description", "reference", "batchId", "settlementDate", "refundOf", "metadata")
SCHEMA = jsonschema_rs.validator_for(json.loads(schema_text(Topic.PAYMENT_REQUESTED)))


def record(**changes):
    return json.dumps(REQUEST | changes).encode()


def with_amount(text):
    return record().replace(b"150000", text)


@pytest.mark.parametrize(
    "written",
    [
        b"\xef\xbb\xbf" + record(),
        with_amount(b"150000.0"),
        with_amount(b"1.5E5"),
        record(schemaVersion=1.0),
        record(**dict.fromkeys(OPTIONAL)),
        record(counterparty={"account": "254700000123", "name": None, "routingNumber": None}),
    ],
)
def test_a_request_is_the_same_however_its_language_writes_it(written):
    assert parse_request(written) == PaymentRequested.model_validate(REQUEST)
    assert SCHEMA.is_valid(json.loads(written))


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (record(SettlementDate="2030-01-31"), "SettlementDate: unknown field"),
        (record(setlementDate=None), "setlementDate: unknown field"),
        (record(counterparty={"account": "1", "routing": "1"}), "counterparty.routing: unknown field"),
        (record(settlementDate="31/01/2030"), "settlementDate"),
        (record(settlementDate=1896048000), "settlementDate"),
        (record(metadata={"order": 7}), "metadata.order"),
        (record(metadata={str(number): "" for number in range(21)}), "metadata"),
        (record(amountMinor=None), "amountMinor"),
        (record(amountMinor="150000"), "amountMinor"),
        (with_amount(b"150000.5"), "amountMinor"),
        (with_amount(b"150000.0000000000000001"), "amountMinor"),  # a float would call it whole
        (with_amount(b"1e999999999"), "amountMinor"),
        (record(description="\ud800"), "description"),
    ],
)
def test_a_faulty_request_is_refused_by_the_name_of_its_field(written, named):
    faulty = parse_request(written)

    assert isinstance(faulty, InvalidRecord)
    assert named in faulty.cause
    assert (faulty.payment_id, faulty.merchant_id) == (ID, "demo")


def test_the_published_schema_refuses_an_unknown_field_too():
    assert not SCHEMA.is_valid(REQUEST | {"SettlementDate": "2030-01-31"})
    assert SCHEMA.is_valid(REQUEST | {"metadata": {"costCentre": "42"}})


@pytest.mark.parametrize(
    "written",
    [b"", b"\xff", b"[]", b"null", b"[" * 100_000, with_amount(b"NaN"), with_amount(b'1,"amountMinor":2')],
    ids=lambda written: str(written[-20:]),
)
def test_what_is_not_one_json_object_is_refused(written):
    assert "JSON" in parse_request(written).cause


@pytest.mark.parametrize("name", ["\ud800", "\x00", "x" * 5000])
def test_any_name_of_an_unknown_field_can_be_written_in_a_dead_letter(name):
    assert parse_request(record(**{name: 1})).cause.encode()


@pytest.mark.parametrize(
    "written",
    [
        record(costCentre=float("nan")),
        record(metadata={"employeeId": 42}),
        record(settlementDate="1799107200"),
        with_amount(b'1,"amountMinor":150000'),
    ],
)
def test_a_record_that_format_1_accepted_keeps_its_terms_so_that_a_repeat_is_known(written):
    assert parse_request(written).request == PaymentRequested.model_validate(REQUEST)


def test_a_cancel_with_an_unknown_field_still_cancels():
    cancel = {"type": "batch.cancel_requested", "merchantId": "demo", "batchId": ID, "why": "A typo"}
    assert parse_request(json.dumps(cancel).encode()) == BatchCancelRequested(merchant_id="demo", batch_id=ID)


def test_an_excerpt_stays_as_stored_dead_letters_have_it():
    written = (
        b'\xef\xbb\xbf\xff{"paymentId":"%b","account":"0700 000 123","amountMinor":30000000}' % ID.encode()
    )
    expected = '\ufeff\ufffd{"paymentId":"%s","account":"*** 123","amountMinor":***00}' % ID  # noqa: UP031
    assert excerpt_of(written) == expected
    assert excerpt_of(b"x" * 2000) == "x" * 1000
