"""Finds the result of each row, and writes the files of the rows that failed or were cancelled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from payonce.cli.send.plan import EarlierPayment, Payout, PlannedRow
from payonce.files.spreadsheet import csv_file
from payonce.schemas.money import from_minor

_HEADER = (
    "paymentId",
    "beneficiaryName",
    "beneficiaryAccount",
    "routingNumber",
    "currency",
    "amount",
    "description",
    "reference",
    "reason",
    "row",
)


@dataclass(frozen=True, slots=True)
class RowResult:
    payout: Payout
    payment_id: str
    status: str  # the payment's status, or `accepted` if it is not admitted yet, or `conflict`
    reason: str | None = None


def result_of(step: PlannedRow, payments: Mapping[str, EarlierPayment]) -> RowResult:
    payment = payments.get(step.payment_id)
    if payment is None:
        return RowResult(step.payout, step.payment_id, "accepted")
    if step.sends and payment.money != step.payout.money:
        return RowResult(
            step.payout, step.payment_id, "conflict", "an earlier version of this row came first"
        )
    return RowResult(step.payout, step.payment_id, payment.status, payment.reason)


def write_unpaid(source: Path, results: Sequence[RowResult]) -> Path:
    """Writes rows that have one status to a file beside the source.

    It never replaces a file with other content, because that file may hold someone's corrections.
    """
    content = csv_file(_HEADER, map(_line, results)).encode()
    stem = f"{re.split(r'[.](?:failed|cancelled)', source.stem)[0]}.{results[0].status}"
    paths = (source.with_name(f"{stem}{f'-{n}' if n > 1 else ''}.csv") for n in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path


def _line(result: RowResult) -> tuple[object, ...]:
    payout = result.payout
    return (
        result.payment_id,
        payout.name or "",
        _protect_digits(payout.account),
        _protect_digits(payout.routing_number or ""),
        payout.currency,
        from_minor(payout.amount_minor, payout.currency),
        payout.description,
        _protect_digits(payout.reference or ""),
        result.reason or "",
        payout.row,
    )


def _protect_digits(text: str) -> str:
    """Adds an apostrophe, because a spreadsheet drops leading zeros and rounds a number of 12 digits."""
    return f"'{text}" if text.isascii() and text.isdigit() and (text[0] == "0" or len(text) > 11) else text
