"""Decides what kind of row each row of an M-Pesa statement is. No I/O.

M-Pesa has many wordings, and some exports cut them short. So we first ask who the other party is, and which
rows share a receipt. A row that fits no rule is UNKNOWN, and reconciliation reports it as a difference.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum


class RowKind(StrEnum):
    PAYMENT = "payment"
    CHARGE = "charge"
    TRANSFER = "transfer"  # between two of our own M-Pesa accounts
    DEPOSIT = "deposit"  # from our bank
    WITHDRAWAL = "withdrawal"  # to our bank
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class RowText:
    """What a row says about itself. An export with few columns has no reason type or other party."""

    paid_in: bool
    amount_minor: int = field(compare=False)  # two rows that differ only in amount are one payment
    details: str
    reason_type: str = ""
    other_party: str = ""


class _PaymentSign(IntEnum):
    """How clearly a row says that it is a payment."""

    NONE = 0
    OTHER_COLUMNS = 1  # the weakest, because a charge repeats its payment's Reason Type
    WORDING = 2
    NAMED_PARTY = 3


# A phone number, which may be masked. The groups are the digits after 254 or 0, and the last digits.
PHONE = re.compile(r"(?<![\w*])(?:254|0)([0-9]{0,6})\**([0-9]{3,6})(?![\w*])")
_SHORTCODE = re.compile(r"(?<![\w*])[0-9]{5,9}(?![\w*])")
_SAFARICOM = "sp"  # "service provider", the other party of a charge or a deposit
_LARGEST_CHARGE_MINOR = 1000_00  # M-Pesa's tariffs end at a few hundred shillings

_PAYMENT = re.compile(
    r"\b(?:payment|pay ?bill|pay utility|pay merchant|buy goods|reversal)(?: online| received)?"
    r"(?:$| (?:to|from|by|via|with|of)\b)"
)
_CHARGE = re.compile(r"[a-z0-9 ]*\b(?:charge|fee)s?")
# These must match from the first word, because later words may be a name that a customer chose.
_OWN_ACCOUNTS = ("utility", "working", "mmf", "merchant", "float", "charges paid", "settlement")
_TRANSFER = re.compile(
    rf"(?:\w+ transfer (?:from )?)?(?:organization )?(?:{'|'.join(_OWN_ACCOUNTS)}) account to (?P<to>.+)"
)
_DEPOSIT = re.compile(r"organization deposit of funds|deposit into mmf\b")
_WITHDRAWAL = re.compile(
    r"organization withdrawal of funds|(?:\w+ )?withdraw(?:al)? (?:of )?(?:funds )?to bank\b"
)


def classify(rows: Sequence[RowText], own_shortcodes: Collection[str]) -> list[RowKind]:
    """The kind of each row. `rows` are the rows that share one receipt.

    A receipt has at most one payment in each direction. If two rows look equally like it, both are UNKNOWN.
    """
    signs = [_payment_sign(row, own_shortcodes) for row in rows]
    clearest = max(signs)
    payments = {row for row, sign in zip(rows, signs, strict=True) if sign and sign == clearest}
    directions = Counter(row.paid_in for row in payments)
    kinds = []
    for row in rows:
        if row in payments:
            kinds.append(RowKind.PAYMENT if directions[row.paid_in] == 1 else RowKind.UNKNOWN)
        elif _is_charge(row, own_shortcodes, beside_payment=bool(payments)):
            kinds.append(RowKind.CHARGE)
        else:
            kinds.append(RowKind.UNKNOWN if payments else _own_move_kind(row, own_shortcodes))
    return kinds


def _payment_sign(row: RowText, own_shortcodes: Collection[str]) -> _PaymentSign:
    details = row.details.lower()
    if _names_someone_else(details, own_shortcodes) or " acc." in details:
        return _PaymentSign.NAMED_PARTY
    if row.other_party.lower() == _SAFARICOM:
        return _PaymentSign.NONE
    if _PAYMENT.search(details):
        return _PaymentSign.WORDING
    # Without Details we cannot tell a payment from its charge, whatever the other columns say.
    if not details or _CHARGE.fullmatch(details):
        return _PaymentSign.NONE
    if PHONE.search(row.other_party) or _PAYMENT.search(row.reason_type.lower()):
        return _PaymentSign.OTHER_COLUMNS
    return _PaymentSign.NONE


def _is_charge(row: RowText, own_shortcodes: Collection[str], beside_payment: bool) -> bool:
    """A charge is never a difference, so a row that could be someone's money must not pass for one."""
    if row.amount_minor > _LARGEST_CHARGE_MINOR:
        return False
    worded = bool(_CHARGE.fullmatch(row.details.lower()))
    if beside_payment:  # a shared receipt alone is not enough, because a loan repayment could share one too
        return worded or (not row.paid_in and row.other_party.lower() == _SAFARICOM)
    return worded and not row.paid_in and not _names_someone_else(row.other_party, own_shortcodes)


def _own_move_kind(row: RowText, own_shortcodes: Collection[str]) -> RowKind:
    if _names_someone_else(row.other_party, own_shortcodes):
        return RowKind.UNKNOWN
    for text in (row.details, row.reason_type):
        label = text.lower().replace("organisation", "organization")
        if row.paid_in and _DEPOSIT.match(label):
            return RowKind.DEPOSIT
        if not row.paid_in and _WITHDRAWAL.match(label):
            return RowKind.WITHDRAWAL
        if transfer := _TRANSFER.match(label):
            return RowKind.TRANSFER if _is_own_account(transfer["to"]) else RowKind.UNKNOWN
    party_is_us = _SHORTCODE.match(row.other_party)  # any other shortcode was ruled out above
    return RowKind.TRANSFER if party_is_us else RowKind.UNKNOWN


def _names_someone_else(text: str, own_shortcodes: Collection[str]) -> bool:
    return bool(PHONE.search(text)) or any(code not in own_shortcodes for code in _SHORTCODE.findall(text))


def _is_own_account(name: str) -> bool:
    """The name may be cut short, as in "Utility Account to W". A lone "C" could be a customer's account."""
    accounts = (f"{prefix}{own} account" for own in _OWN_ACCOUNTS for prefix in ("", "organization "))
    return name != "c" and any(name.startswith(one) or one.startswith(name) for one in accounts)
