"""Turns what an operator typed into the spellings under which an account may be stored."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from payonce.providers.interface import AnyConnector, InvalidPayment
from payonce.schemas.requests import Counterparty, PaymentRequested

_ANY_ID = "00000000-0000-4000-8000-000000000000"


def account_spellings(text: str, connectors: Iterable[AnyConnector]) -> set[str]:
    """The text itself, and the normal spelling of it at each connector that accepts it as an account.

    For example, a phone typed as `0700 000 123` is stored with its country code and no spaces. Only the
    provider knows its country, so each connector reads the text as the account of a made-up request.
    """
    spellings = {text}
    for connector in connectors:
        for currency, by_kind in connector.supported().items():
            for kind, limits in by_kind.items():
                with suppress(InvalidPayment, ValidationError):
                    request = PaymentRequested(
                        payment_id=_ANY_ID,
                        merchant_id="search",
                        wallet_id="search",
                        kind=kind,
                        amount_minor=limits.least,
                        currency=currency,
                        counterparty=Counterparty(account=text, name="Search"),
                    )
                    spellings.add(connector.read_counterparty(request).account)
    return spellings
