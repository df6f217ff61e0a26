"""Exact money. Amounts are decimals in input and output, and whole minor units everywhere else."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Annotated

import iso4217
from pydantic import Field, StringConstraints

# The limit is below 2**53, so JavaScript reads every amount exactly. The sum of thousands of amounts still
# fits in a Postgres bigint.
MAX_AMOUNT_MINOR = 10**15

Currency = Annotated[str, StringConstraints(pattern=r"^[A-Z]{3}$")]
AmountMinor = Annotated[int, Field(strict=True, gt=0, le=MAX_AMOUNT_MINOR)]

_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,40}(\.[0-9]{1,40})?")


@cache
def decimals(currency: str) -> int:
    """Returns the currency's decimal places in ISO 4217. Raises ValueError if it is not a currency."""
    try:
        places: int | None = iso4217.Currency(currency).exponent
    except ValueError:
        places = None
    if places is None:
        raise ValueError(f"{currency} is not an ISO 4217 currency")
    return places


def to_minor(amount: Decimal | int | str, currency: str) -> int:
    """Converts a positive amount to minor units. It raises ValueError, and never rounds or guesses."""
    if isinstance(amount, str) and not _PLAIN_DECIMAL.fullmatch(amount):
        raise ValueError("write the amount as digits with an optional decimal point, such as 125.50")
    exact, places = Decimal(amount), decimals(currency)
    # Check the range before doing any arithmetic, because 1e999999999 is a valid JSON number.
    if not exact.is_finite() or exact <= 0:
        raise ValueError("the amount must be more than zero")
    if exact > Decimal(MAX_AMOUNT_MINOR).scaleb(-places):
        raise ValueError(f"the amount must be at most {format_minor(MAX_AMOUNT_MINOR, currency)}")
    whole = exact.quantize(Decimal(1).scaleb(-places))
    if whole != exact:
        raise ValueError(f"{currency} has {places} decimal places, and amounts are never rounded")
    return int(whole.scaleb(places))


def from_minor(amount_minor: int, currency: str) -> Decimal:
    return Decimal(amount_minor).scaleb(-decimals(currency))


def format_figure(amount_minor: int, currency: str) -> str:
    """Formats an amount without its currency, such as `1,250.50`."""
    return f"{from_minor(amount_minor, currency):,}"


def format_minor(amount_minor: int, currency: str) -> str:
    """Formats an amount for people: the currency's code, a space and a figure such as `1,250.50`."""
    return f"{currency} {format_figure(amount_minor, currency)}"


def format_totals(amounts: Iterable[tuple[int, str]]) -> list[str]:
    """Formats one sum for each currency, because amounts in different currencies cannot be added."""
    sums: Counter[str] = Counter()
    for amount_minor, currency in amounts:
        sums[currency] += amount_minor
    return [format_minor(sums[currency], currency) for currency in sorted(sums)]
