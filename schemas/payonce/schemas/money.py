"""Exact money: decimal text at the edge, integer minor units everywhere else."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Annotated

import iso4217
from pydantic import Field, StringConstraints

# Below 2**53, so that a JavaScript reader is exact too, and thousands of them add up within a bigint.
MAX_AMOUNT_MINOR = 10**15

Currency = Annotated[str, StringConstraints(pattern=r"^[A-Z]{3}$")]
AmountMinor = Annotated[int, Field(strict=True, gt=0, le=MAX_AMOUNT_MINOR)]

_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,40}(\.[0-9]{1,40})?")


@cache
def decimals(currency: str) -> int:
    """ISO 4217's number of decimal places. Raises ValueError for anything that is not money."""
    try:
        places: int | None = iso4217.Currency(currency).exponent
    except ValueError:
        places = None
    if places is None:
        raise ValueError(f"{currency} is not an ISO 4217 currency")
    return places


def to_minor(amount: Decimal | int | str, currency: str) -> int:
    """A positive amount in minor units. Raises ValueError rather than round or guess."""
    if isinstance(amount, str) and not _PLAIN_DECIMAL.fullmatch(amount):
        raise ValueError("write the amount as digits with an optional decimal point, such as 125.50")
    exact, places = Decimal(amount), decimals(currency)
    # Bounded before any arithmetic: 1e999999999 is a valid JSON number.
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
    """For a column whose currency is named elsewhere: `1,250.50`."""
    return f"{from_minor(amount_minor, currency):,}"


def format_minor(amount_minor: int, currency: str) -> str:
    """For people: `USD 1,250.50`."""
    return f"{currency} {format_figure(amount_minor, currency)}"


def format_totals(amounts: Iterable[tuple[int, str]]) -> list[str]:
    """One sum for each currency, since two currencies never add up."""
    sums: Counter[str] = Counter()
    for amount_minor, currency in amounts:
        sums[currency] += amount_minor
    return [format_minor(sums[currency], currency) for currency in sorted(sums)]
