"""Hides account and phone numbers in what leaves for logs, cases and dashboards."""

import re

# Ids keep their digits: a UUID matches first and is left alone. People write phones in groups, and
# a grouped number needs nine digits, so that a date is not one.
_UUID_OR_NUMBER = re.compile(
    r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|\d(?: ?\d){8,}|\d(?:-?\d){8,}|\d{7,}", re.IGNORECASE
)


def mask_account(account: str) -> str:
    """Enough of the end to tell two accounts apart, and never more than a third of it."""
    return "***" + account[len(account) - min(4, len(account) // 3) :]


def mask_numbers(text: str) -> str:
    """Masks every run of digits long enough to be an account. M-Pesa's references end in a phone."""
    return _UUID_OR_NUMBER.sub(lambda found: found[1] or mask_account(found[0]), text)
