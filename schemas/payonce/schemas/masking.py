"""Hides account and phone numbers in text that goes to logs, cases and dashboards."""

import re

# A UUID is matched first, so that its digits are not masked. People write phone numbers in groups, with
# spaces or dashes. A grouped number is masked only if it has at least nine digits, so that dates stay
# readable.
_UUID_OR_NUMBER = re.compile(
    r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|\d(?: ?\d){8,}|\d(?:-?\d){8,}|\d{7,}", re.IGNORECASE
)


def mask_account(account: str) -> str:
    """Shows only the end of an account: at most four characters, and at most a third of it."""
    return "***" + account[len(account) - min(4, len(account) // 3) :]


def mask_numbers(text: str) -> str:
    """Masks every run of digits that is long enough to be an account or phone number.

    Use it on provider references too, because some of them end in a phone number.
    """
    return _UUID_OR_NUMBER.sub(lambda found: found[1] or mask_account(found[0]), text)
