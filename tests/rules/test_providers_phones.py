"""Phones are read as the first release read them, and nothing else is taken for a phone."""

import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from payonce.providers.interface import InvalidPayment
from payonce.providers.phones import national_number
from tests.support.adapters import connector, requested

MPESA = connector("mpesa")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

PUNCTUATION = " \u00a0\u2009\u3000().-\u2010\u2011\u2012\u2013\u2014\u2015\u200e\u200f\u202a\u202c\u202e"
PREFIXES = ["", "0", "254", "2540", "+254", "+2540", "00254", "002540"]
SUBSCRIBERS = st.from_regex(r"[17][0-9]{8}", fullmatch=True)


def read(text):
    try:
        return MPESA.read_counterparty(requested("KES", counterparty={"account": text})).account
    except InvalidPayment as error:
        assert error.code == "invalid_phone"
        return None


def read_as_released(text):
    """The rule of the first release. A retry after an upgrade must give the same account."""
    digits = re.sub(r"[\s().\-\u2010-\u2015\u200e\u200f\u202a-\u202e]", "", text)
    mobile = re.fullmatch(r"(?:(?:\+|00)?254)?0?([17][0-9]{8})", digits)
    return "254" + mobile[1] if mobile else None


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("subscriber", ["700000123", "110000123", "100000000", "799999999", "725425400"])
def test_every_released_spelling_gives_the_same_number(prefix, subscriber):
    assert read(prefix + subscriber) == read_as_released(prefix + subscriber) == "254" + subscriber


@seeded
@given(
    st.sampled_from(PREFIXES),
    SUBSCRIBERS,
    st.lists(st.tuples(st.integers(0, 20), st.sampled_from(PUNCTUATION)), max_size=8),
)
def test_punctuation_anywhere_changes_nothing(prefix, subscriber, marks):
    text = prefix + subscriber
    for place, mark in marks:
        text = text[:place] + mark + text[place:]
    assert read(text) == read_as_released(text) == "254" + subscriber


def test_no_other_prefix_is_accepted():
    pieces = ["", "+", "0", "00", "000", "254", "255", "1", "7"]
    prefixes = {"".join(parts) for parts in product(pieces, repeat=4)}
    accepted = {prefix: number for prefix in prefixes if (number := read(prefix + "712345678"))}
    assert accepted == dict.fromkeys(PREFIXES, "254712345678")


@pytest.mark.parametrize(
    "text",
    [
        *["0700 FLOWER", "07OO000123", "tel:+254700000123", "Amina 0700000123", "2.547E+11"],
        *["0700000123 x5", "0700000123 ext. 5", "0700000123#5", "0700000123,5", "0700000123;ext=5"],
        *["+255700000123", "00256700000123", "000255700000123", "+44 7700 900123", "+7 700 000 1234"],
        *["+700000123", "+1 700 000 123", "255700000123", "+0700000123", "254+700000123"],
        *["070000012", "07000001234", "2547000001234", "0700000123.0", "0700000123/0700000124"],
        *["0200000123", "0800 221 234", "\u0660\u0667" + "\u0660" * 8, "\uff10\uff17" + "\uff10" * 8],
    ],
)
def test_letters_extensions_other_countries_and_extra_digits_are_refused(text):
    assert (read(text), read_as_released(text)) == (None, None)


@seeded
@given(
    st.sampled_from(PREFIXES),
    SUBSCRIBERS,
    st.integers(0, 15),
    st.integers(0, 2),
    st.text("0123456789+xXeE#*,;/~ \u0667\uff17", max_size=3),
)
def test_a_mistyped_number_is_read_as_it_was_before(prefix, subscriber, place, removed, typed):
    text = prefix + subscriber
    text = text[:place] + typed + text[place + removed :]
    assert read(text) == read_as_released(text)


@pytest.mark.parametrize(
    ("text", "region", "number"),
    [
        ("0772 123 456", "UG", "772123456"),
        ("+233 24 123 4567", "GH", "241234567"),
        ("+254700000123", "UG", None),
    ],
)
def test_other_regions_are_read_by_their_own_rules(text, region, number):
    assert national_number(text, region) == number
