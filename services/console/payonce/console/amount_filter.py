"""Converts the "Amount at least" filter, which an operator types in major units, to minor units."""

import math
import re
from collections.abc import Collection
from decimal import Decimal

from payonce.runtime.http.problems import Problem
from payonce.schemas.money import MAX_AMOUNT_MINOR, decimals

_AMOUNT = re.compile(r"[0-9]{1,16}(\.[0-9]{1,4})?")


def read_amount(text: str) -> Decimal:
    if not _AMOUNT.fullmatch(text):
        raise ValueError("write it as digits with an optional decimal point, such as 125.50")
    return Decimal(text)


def least_minor(amount: Decimal, currencies: Collection[str]) -> int:
    """The fewest minor units that are at least `amount`, in each of the currencies.

    Raises Problem if the currencies have different numbers of decimals, since no one answer is right then.
    """
    places = {decimals(currency) for currency in currencies}
    if len(places) > 1:
        detail = (
            f"These cases are in {', '.join(sorted(currencies))}, which have different numbers of decimals. "
            "To filter by amount, choose a currency too."
        )
        raise Problem(422, "invalid_field", detail)
    return min(math.ceil(amount.scaleb(max(places, default=0))), MAX_AMOUNT_MINOR)
