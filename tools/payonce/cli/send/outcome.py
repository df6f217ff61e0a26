"""What became of each row, and the files of those that failed or were cancelled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from payonce.cli.send.plan import Payment, Payout, Step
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
class Outcome:
    payout: Payout
    payment_id: str
    status: str  # the payment's; or `accepted` if it is not yet seen, or `conflict`
    reason: str | None = None


def outcome_of(step: Step, payments: Mapping[str, Payment]) -> Outcome:
    payment = payments.get(step.payment_id)
    if payment is None:
        return Outcome(step.payout, step.payment_id, "accepted")
    if step.sends and payment.money != step.payout.money:
        return Outcome(step.payout, step.payment_id, "conflict", "an earlier version of this row came first")
    return Outcome(step.payout, step.payment_id, payment.status, payment.reason)


def write_unpaid(source: Path, alike: Sequence[Outcome]) -> Path:
    """Beside the source, and never over another file, which may hold someone's corrections."""
    content = csv_file(_HEADER, map(_line, alike)).encode()
    stem = f"{re.split(r'[.](?:failed|cancelled)', source.stem)[0]}.{alike[0].status}"
    paths = (source.with_name(f"{stem}{f'-{n}' if n > 1 else ''}.csv") for n in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    path.touch(mode=0o600)
    path.write_bytes(content)
    return path


def _line(outcome: Outcome) -> tuple[object, ...]:
    payout = outcome.payout
    return (
        outcome.payment_id,
        payout.name or "",
        _digits_kept(payout.account),
        _digits_kept(payout.routing_number or ""),
        payout.currency,
        from_minor(payout.amount_minor, payout.currency),
        payout.description,
        _digits_kept(payout.reference or ""),
        outcome.reason or "",
        payout.row,
    )


def _digits_kept(text: str) -> str:
    """A spreadsheet drops a number's leading zeros, and saves one of 12 digits as 2.54712E+11."""
    return f"'{text}" if text.isascii() and text.isdigit() and (text[0] == "0" or len(text) > 11) else text
