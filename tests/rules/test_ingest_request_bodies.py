from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from payonce.ingest.request_bodies import BatchOrder, RefundOrder, batch_requests, refund_request
from payonce.runtime.http.problems import Problem
from payonce.schemas.payments import Status
from payonce.schemas.requests import Kind
from tests.support.adapters import checked, claimed
from tests.support.api import batch_body, new_id, payout

SHILLINGS = {"currency": "KES", "amount": 100, "beneficiaryAccount": "0700 000 123"}


def requests_for(*payments, **fields):
    return batch_requests(BatchOrder.model_validate(batch_body(payments, **fields)), "shop", checked)


def faults_in(*payments):
    with pytest.raises(Problem) as refusal:
        requests_for(*payments)
    assert refusal.value.status_code == 422
    return refusal.value.members["errors"]


@pytest.mark.parametrize(
    ("amount", "minor"),
    [("125.50", 12550), (Decimal("0.29"), 29), (7, 700), (Decimal("1E+2"), 10000), ("1.100", 110)],
)
def test_an_amount_is_read_exactly(amount, minor):
    assert requests_for(payout(amount=amount))[0].amount_minor == minor


def test_a_batch_becomes_payouts_in_one_spelling():
    payment_id = new_id()
    [request] = requests_for(payout(paymentId=payment_id.upper(), reference="row 7", **SHILLINGS))
    assert (request.payment_id, request.kind, request.reference) == (payment_id, Kind.PAYOUT, "row 7")
    assert (request.counterparty.account, request.settlement_date) == ("254700000123", date(2026, 8, 31))


@pytest.mark.parametrize(
    ("change", "code", "field"),
    [
        ({"amount": "1.005"}, "invalid_amount", "amount"),
        ({"amount": "1,000"}, "invalid_amount", "amount"),
        ({"amount": 0}, "invalid_amount", "amount"),
        ({"amount": -5}, "invalid_amount", "amount"),
        ({"amount": Decimal("1E+999999999")}, "invalid_amount", "amount"),
        ({"amount": True}, "invalid_field", "amount"),
        ({"amount": "10000000.01"}, "amount_out_of_range", "amount"),
        ({"currency": "ZZZ"}, "unsupported_currency", "currency"),
        ({"currency": "EUR"}, "unsupported_currency", "currency"),
        ({"beneficiaryName": None}, "name_required", "beneficiaryName"),
        ({"beneficiaryName": "x" * 141}, "invalid_field", "beneficiaryName"),
        ({"beneficiaryAccount": "a b"}, "invalid_account", "beneficiaryAccount"),
        ({"routingNumber": "123456789"}, "invalid_routing_number", "routingNumber"),
        ({"description": "a\x00b"}, "invalid_field", "description"),
        ({"description": "\ud800"}, "invalid_field", "description"),
        ({"ammount": 5}, "invalid_field", "ammount"),
        (SHILLINGS | {"amount": "100.50"}, "fractional_amount", "amount"),
        (SHILLINGS | {"beneficiaryAccount": "12345"}, "invalid_phone", "beneficiaryAccount"),
    ],
)
def test_a_fault_names_its_payment_and_the_field_as_the_client_wrote_it(change, code, field):
    bad = payout(**change)
    [fault] = faults_in(payout(), bad)
    assert (fault["code"], fault["field"], fault["paymentId"]) == (
        code,
        f"payments[1].{field}",
        bad["paymentId"],
    )


def test_every_bad_payment_is_named_whatever_is_wrong_with_it():
    first = payout()
    faults = faults_in(first, payout(amount="0.001"), "text", payout(paymentId=first["paymentId"].upper()))
    assert [(fault["field"], fault["code"]) for fault in faults] == [
        ("payments[1].amount", "invalid_amount"),
        ("payments[2]", "invalid_field"),
        ("payments[3].paymentId", "duplicate_payment_id"),
    ]


@pytest.mark.parametrize("day", ["31/08/2026", "2026-02-30", "2026-08-31T00:00:00Z", 20260831, "9999-12-31"])
def test_a_settlement_date_is_never_guessed(day):
    with pytest.raises(ValidationError, match="settlementDate"):
        requests_for(payout(), settlementDate=day)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.decimals() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from([*payout(), "routingNumber", "reference"]), ANY_JSON)
def test_any_value_in_a_field_is_accepted_or_refused_by_name(field, value):
    try:
        assert len(requests_for(payout(**{field: value}))) == 1
    except Problem as refusal:
        assert refusal.members["field"].startswith("payments[0].")


@pytest.mark.parametrize(
    ("kind", "status", "receipt", "code"),
    [
        (Kind.PAYOUT, Status.SUCCEEDED, "R1", "not_refundable"),
        (Kind.COLLECTION, Status.PENDING, None, "not_refundable"),
        (Kind.COLLECTION, Status.FAILED, None, "not_refundable"),
        (Kind.COLLECTION, Status.SUCCEEDED, None, "no_receipt"),
    ],
)
def test_only_a_succeeded_collection_with_a_receipt_can_be_refunded(kind, status, receipt, code):
    original = claimed().model_copy(update={"kind": kind, "status": status, "receipt": receipt})
    with pytest.raises(Problem) as refusal:
        refund_request(RefundOrder(), new_id(), original, checked)
    assert (refusal.value.status_code, refusal.value.code) == (409, code)
