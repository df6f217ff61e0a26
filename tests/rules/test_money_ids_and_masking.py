"""Amounts are exact, ids never change, and numbers that identify people are hidden."""

import json
import uuid
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from payonce.schemas.ids import Slug, Uuid, derive_id, short_code
from payonce.schemas.masking import mask_account, mask_numbers
from payonce.schemas.money import MAX_AMOUNT_MINOR, AmountMinor, format_minor, from_minor, to_minor

PAYMENT_ID = "c9a4f3de-8e0b-4a57-b7c3-123456789012"


@pytest.mark.parametrize(
    ("amount", "currency", "minor"),
    [
        ("125.50", "USD", 12550),
        ("125.5", "USD", 12550),
        ("125.500", "USD", 12550),
        ("0.29", "USD", 29),  # 28.999... through a float
        ("9007199254740.93", "USD", 900719925474093),
        ("10000000000000", "USD", MAX_AMOUNT_MINOR),
        (Decimal("1.255E+2"), "USD", 12550),
        (450, "KES", 45000),
        ("450", "JPY", 450),
        ("1.234", "KWD", 1234),
    ],
)
def test_an_amount_is_read_exactly(amount, currency, minor):
    assert to_minor(amount, currency) == minor


@pytest.mark.parametrize(
    ("amount", "currency", "cause"),
    [
        ("125.505", "USD", "never rounded"),
        ("1.0000000000000000001", "USD", "never rounded"),
        ("1." + "0" * 35 + "1", "USD", "never rounded"),  # past Decimal's 28 digits
        (Decimal("1e-999999999"), "USD", "never rounded"),
        ("1.5", "JPY", "never rounded"),
        (Decimal("1e999999999"), "USD", "at most"),
        ("90071992547409.93", "USD", "at most"),
        *[(bad, "USD", "more than zero") for bad in ("0", "-0", "-1", *map(Decimal, ("NaN", "sNaN", "Inf")))],
        *[
            (bad, "USD", "digits")
            for bad in ("", "1,250", "1e2", "1_000", " 1", "1\n", "NaN", "\u0661\u0662")
        ],
        *[("1", bad, "not an ISO 4217") for bad in ("ZZZ", "XAU")],
    ],
)
def test_an_amount_is_never_rounded_or_guessed(amount, currency, cause):
    with pytest.raises(ValueError, match=cause):
        to_minor(amount, currency)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, MAX_AMOUNT_MINOR), st.sampled_from(["USD", "JPY", "KWD"]))
def test_every_amount_survives_being_written_down(minor, currency):
    assert to_minor(str(from_minor(minor, currency)), currency) == minor


def test_an_amount_for_people_keeps_its_cents():
    assert format_minor(125050, "USD") == "USD 1,250.50"


@pytest.mark.parametrize("value", [100.0, 100.5, "100", True, 0, -1, MAX_AMOUNT_MINOR + 1])
def test_minor_units_on_a_topic_are_a_positive_integer(value):
    with pytest.raises(ValidationError):
        TypeAdapter(AmountMinor).validate_json(json.dumps(value))


def test_derived_ids_are_the_same_in_every_release():
    assert derive_id("payment", "demo", "order-7") == "a2965c07-9dcb-58d2-bcc0-dca9ea9a338d"
    assert short_code(PAYMENT_ID) == "HJKHBR7X26WM"


def test_parts_cannot_run_together_into_anothers_id():
    parts = [("ab", "c"), ("a", "bc"), ("abc",), ('a", "bc',), ("a", 1), ("a", "1")]
    assert len({derive_id(*one) for one in parts}) == len(parts)


def test_ids_numbered_in_sequence_have_different_short_codes():
    assert len({short_code(str(uuid.UUID(int=number << 64))) for number in range(2000)}) == 2000


def test_a_uuid_in_either_case_is_one_id():
    assert TypeAdapter(Uuid).validate_python(PAYMENT_ID.upper()) == PAYMENT_ID


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *[(Uuid, text) for text in (PAYMENT_ID + "\n", PAYMENT_ID.replace("-", ""), f"{{{PAYMENT_ID}}}")],
        *[(Slug, text) for text in ("", "..", "a/b", "a\tb", "a\n", "a" * 65)],
    ],
)
def test_an_id_has_one_spelling(kind, text):
    with pytest.raises(ValidationError):
        TypeAdapter(kind).validate_python(text)


@pytest.mark.parametrize(
    ("account", "masked"),
    [("254700000123", "***0123"), ("987654321", "***321"), ("123", "***3"), ("12", "***")],
)
def test_at_most_a_third_of_an_account_shows(account, masked):
    assert mask_account(account) == masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("ws_CO_31082026120000254700000123", "ws_CO_***0123"),
        ("Paid 254700000123 - Zawadi", "Paid ***0123 - Zawadi"),
        ('"account": "0700 000 123"', '"account": "*** 123"'),
        ("Rang +254-700-000-123.", "Rang +***-123."),
        ("Account 1234567", "Account ***67"),
    ],
)
def test_numbers_in_text_are_masked_however_they_are_grouped(text, masked):
    assert mask_numbers(text) == masked


@pytest.mark.parametrize(
    "text", [PAYMENT_ID, PAYMENT_ID.upper(), "2026-08-31 12:00:00", "500.001.1001", "KES 1,200,000.00"]
)
def test_ids_dates_codes_and_amounts_stay_readable(text):
    assert mask_numbers(text) == text
