"""What a provider could never take is refused up front, with the field at fault."""

import pytest

from payonce.providers.interface import InvalidPayment
from tests.support.adapters import COUNTERPARTIES, checked, requested

SOME_ID = "c9a4f3de-8e0b-4a57-b7c3-2d5e6f708192"


def payee(**changes):
    return requested(counterparty=COUNTERPARTIES["USD"] | changes)


def phone(account, **more):
    return requested("KES", counterparty={"account": account, **more})


@pytest.mark.parametrize(
    "given",
    [
        requested(amount_minor=1),
        requested(amount_minor=10_000_000_00),
        requested(description=""),
        requested(description="Café & crème #1042"),
        payee(account="account-001", routing_number=None),
        payee(account="A" * 34, name="Łukasz 王"),
        requested("KES", "collection", amount_minor=100),
        requested("KES", "collection", amount_minor=250_000_00, description="Chai ☕"),
        requested("KES", "payout", amount_minor=1000),
        requested("KES", "refund"),
    ],
)
def test_a_good_request_passes_unchanged(given):
    assert checked(given) is given


@pytest.mark.parametrize(
    ("given", "code", "field"),
    [
        (requested("EUR"), "unsupported_currency", "currency"),
        (requested("USD", "collection"), "unsupported_kind", "kind"),
        (requested("KES", "refund", refund_of=None), "invalid_refund_of", "refundOf"),
        (requested("KES", refund_of=SOME_ID), "invalid_refund_of", "refundOf"),
        (requested("KES", "collection", amount_minor=45050), "fractional_amount", "amountMinor"),
        (requested("KES", "payout", amount_minor=900), "amount_out_of_range", "amountMinor"),
        (requested("KES", "collection", amount_minor=250_001_00), "amount_out_of_range", "amountMinor"),
        (requested(amount_minor=10_000_000_01), "amount_out_of_range", "amountMinor"),
        (payee(name=None), "name_required", "counterparty.name"),
        (payee(name="  "), "name_required", "counterparty.name"),
        (payee(routing_number="101050002"), "invalid_routing_number", "counterparty.routingNumber"),
        (payee(routing_number="21000021"), "invalid_routing_number", "counterparty.routingNumber"),
        (payee(routing_number=" "), "invalid_routing_number", "counterparty.routingNumber"),
        (payee(routing_number="10105000\u0661"), "invalid_routing_number", "counterparty.routingNumber"),
        (payee(account="9876-54321"), "invalid_account", "counterparty.account"),
        (payee(account="9" * 35), "invalid_account", "counterparty.account"),
        (payee(account="9.87654E+11"), "invalid_account", "counterparty.account"),
        (payee(account="Acme Supplies", routing_number=None), "invalid_account", "counterparty.account"),
        (requested(description="Fee in €"), "invalid_description", "description"),
        (
            phone("0700000123", routing_number="101050001"),
            "invalid_routing_number",
            "counterparty.routingNumber",
        ),
        *[
            (phone(wrong), "invalid_phone", "counterparty.account")
            for wrong in (
                "070000012",
                "07000001234",
                "0200000123",
                "+255700000123",
                "2.547E+11",
                "+0700000123",
            )
        ],
    ],
)
def test_a_bad_request_names_its_field_and_never_its_account(given, code, field):
    with pytest.raises(InvalidPayment) as refusal:
        checked(given)
    assert (refusal.value.code, refusal.value.field) == (code, field)
    assert given.counterparty.account not in str(refusal.value)


@pytest.mark.parametrize("network", ["700", "110"])
@pytest.mark.parametrize(
    "written",
    [
        "0{}000123",
        "0{} 000 123",
        "{}000123",
        "254{}000123",
        "+254 {}-000-123",
        "+254 (0) {} 000 123",
        "00254{}000123",
        "\u202a+254\u00a0{}\u00a0000123\u202c",
    ],
)
def test_a_phone_has_one_spelling_however_it_was_written(written, network):
    once = checked(phone(written.format(network), name="Zawadi"))
    assert (once.counterparty.account, once.counterparty.name) == (f"254{network}000123", "Zawadi")
    assert checked(once) is once


def test_spaces_around_a_payee_are_dropped():
    padded = payee(account=" 987654321 ", routing_number="101050001 ", name=" Acme Supplies")
    assert checked(padded).counterparty == payee().counterparty


def test_the_cap_and_the_kinds_are_settings(monkeypatch):
    monkeypatch.setenv("PAYONCE_MPESA__MAX_SHILLINGS", "70000")
    monkeypatch.setenv("PAYONCE_MPESA__KINDS", '["collection"]')
    with pytest.raises(InvalidPayment, match=r"to KES 70,000\.00"):
        checked(requested("KES", "collection", amount_minor=70_001_00))
    with pytest.raises(InvalidPayment, match="Supported: collection"):
        checked(requested("KES", "payout"))
