"""Checks a payee's bank details before Increase sees them."""

import re
from functools import lru_cache

from payonce.providers.interface import InvalidPayment
from payonce.schemas.requests import Counterparty, PaymentRequested

_ACCOUNT_NUMBER = re.compile(r"[A-Za-z0-9]{1,34}")
_SAVED_PAYEE = re.compile(r"[A-Za-z0-9._-]+")
_NOT_FOR_REMITTANCE = re.compile(r"[^\x20-\x7e\xc0-\xff]")


def read_counterparty(request: PaymentRequested) -> Counterparty:
    given = request.counterparty
    account = given.account.strip()
    name = given.name and given.name.strip()
    routing_number = given.routing_number and given.routing_number.strip()

    if not name:
        raise InvalidPayment("name_required", "counterparty.name", "A USD payout needs the payee's name.")
    if routing_number is None:
        if not _SAVED_PAYEE.fullmatch(account):
            raise InvalidPayment(
                "invalid_account",
                "counterparty.account",
                "With no routing number, the account is a saved payee's id: letters, digits and . _ - only.",
            )
    elif problem := _routing_number_problem(routing_number):
        raise InvalidPayment("invalid_routing_number", "counterparty.routingNumber", problem)
    elif not _ACCOUNT_NUMBER.fullmatch(account):
        raise InvalidPayment(
            "invalid_account",
            "counterparty.account",
            "An account number is 1 to 34 letters and digits, with no space or dash.",
        )
    if stray := _NOT_FOR_REMITTANCE.search(request.description):
        raise InvalidPayment(
            "invalid_description",
            "description",
            f"The bank cannot carry {stray[0]!r} in a description. Use ASCII and accented Latin letters.",
        )

    if (account, name, routing_number) == (given.account, given.name, given.routing_number):
        return given
    return Counterparty(account=account, name=name, routing_number=routing_number)


@lru_cache(maxsize=4096)
def _routing_number_problem(digits: str) -> str | None:
    if not re.fullmatch(r"[0-9]{9}", digits):
        return "A routing number is exactly 9 digits. Spreadsheets often drop a leading zero."
    if sum(int(digit) * weight for digit, weight in zip(digits, (3, 7, 1) * 3, strict=True)) % 10:
        return "The routing number's check digit does not match, so one of its digits is wrong."
    return None
