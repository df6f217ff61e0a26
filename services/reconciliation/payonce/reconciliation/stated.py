"""Compares M-Pesa's statements with the payments."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from payonce.mpesa.constants import CURRENCY, NAIROBI
from payonce.reconciliation.fees import Fee, fees_of
from payonce.reconciliation.matching import (
    AFTER,
    By,
    Candidate,
    Match,
    lacking,
    match,
    misdated,
    resembles,
)
from payonce.reconciliation.report import Coverage, Difference, OwnMove
from payonce.reconciliation.row_kinds import RowKind
from payonce.reconciliation.statement import Line, Look, OtherRow, Statement
from payonce.reconciliation.workspace import SQL, Workspace
from payonce.runtime.database import uuid_array
from payonce.runtime.errors import Fatal
from payonce.schemas.base import utc_now
from payonce.schemas.ids import short_code
from payonce.schemas.money import format_minor

# A payment this near the edge of a period may be on the neighbouring statement.
_EDGE = timedelta(seconds=5)
_GUESSED = "Only its amount, time and masked phone say that this line is this payment's."


@dataclass(frozen=True)
class Findings:
    matches: list[Match]
    lacked: list[tuple[Statement, list[Candidate]]]
    fees: list[Fee]
    own_moves: list[OwnMove]
    coverage: Coverage


async def compare_statements(work: Workspace, statements: Sequence[tuple[Statement, set[str]]]) -> Findings:
    """Loads the lines as movements, and reports the payments that should be among them and are not."""
    work.progress("Matching statements", 0, 0)
    # Statements may overlap.
    unique = {(line.receipt, line.paid_in): line for one, _ in statements for line in one.lines}
    lines = sorted(unique.values(), key=lambda line: (line.at, line.receipt))
    payments = await _candidates(work, lines)
    matches = match(lines, payments)
    if line := misdated(matches, utc_now()):
        name = next(one.name for one, _ in statements if line in one.lines)
        raise Fatal(
            f"{name} dates receipt {line.receipt} {line.at.astimezone(NAIROBI):%d %B %Y}, which cannot be "
            "right. A spreadsheet may have taken its days for months. Export the statement again."
        )
    await work.copy("movements", [_movement(one) for one in matches if one.by is not By.RIVALRY])
    unknown = _each_once(row for one, _ in statements for row in one.unknown_rows)
    await work.copy("movements", map(_unknown_movement, unknown))
    await work.analyze("movements")
    contested = await _report_rivals(work, [one.line for one in matches if one.by is By.RIVALRY], payments)

    kind_of = {one.line.receipt: one.proven.kind for one in matches if one.proven}
    notes = []
    for statement, kinds in statements:
        # With no shortcode to go by, it is taken to hold the kinds that it has any of.
        held = sorted(kinds | {kind_of[line.receipt] for line in statement.lines if line.receipt in kind_of})
        if period := statement.period(utc_now()):
            start, end = period[0] + _EDGE, period[1] - _EDGE
            await work.run(
                "check_stated",
                provider="mpesa",
                kinds=held,
                start=start,
                end=end,
                after=AFTER,
                contested=uuid_array(contested),
            )
        notes.append(f"{statement.name}: {statement.describe(utc_now())}, {_plural(held)}.")

    # A payment that waits for this line gets it, however old the line is.
    in_range = [
        one for one in matches if _in_range(work, one.line) or (one.payment and not one.payment.proven)
    ]
    own_moves = _each_once(row for one, _ in statements for row in one.own_moves)
    outside = sum(not _in_range(work, row) for row in (*unknown, *own_moves))
    if left_out := len(matches) - len(in_range) + outside:
        notes.append(f"Lines outside the time range, which were left out: {left_out}.")
    fees, others = fees_of([one for one, _ in statements], in_range)
    if fees:
        notes.append(f"Charges of matched payments: {_count_and_total([fee.amount_minor for fee in fees])}.")
    if others:
        notes.append(
            f"Charges that belong to no matched payment, and are never booked: {_count_and_total(others)}."
        )
    return Findings(
        matches=in_range,
        lacked=[(one, lacking(one, kinds, matches, payments)) for one, kinds in statements],
        fees=fees,
        own_moves=[_own_move(row) for row in own_moves if _in_range(work, row)],
        coverage=Coverage(
            provider="mpesa", compared=True, lines=len(lines) + len(unknown), note=" ".join(notes)
        ),
    )


async def _candidates(work: Workspace, lines: Sequence[Line]) -> list[Candidate]:
    receipts = json.dumps([line.receipt for line in lines])
    holders = await work.fetch("holders_of_receipts", provider="mpesa", receipts=receipts)
    ids, known = {row["payment_id"] for row in holders}, {row["receipt"] for row in holders if row["proven"]}
    others = [line for line in lines if line.receipt not in known]
    # A code cannot be turned back into its id, so each payment's is worked out.
    if references := {line.reference for line in others if line.reference}:
        async for row in work.connection.cursor().stream(
            SQL["ids_of_provider"], {"provider": "mpesa"}, size=1000
        ):
            if short_code(row["payment_id"]) in references:
                ids.add(row["payment_id"])
    looks = json.dumps(list({line.look for line in others if not (line.paid_in and line.reference)}))
    rows = await work.fetch("candidates", provider="mpesa", ids=uuid_array(ids), looks=looks)
    return [Candidate(**row) for row in rows]


def _movement(one: Match) -> tuple[object, ...]:
    line, payment_id = one.line, one.payment.payment_id if one.payment else None
    doubt = _GUESSED if one.by in (By.LIKENESS, By.REPEAT) else None
    return "mpesa", payment_id, line.receipt, line.amount_minor, CURRENCY, line.at, doubt


def _unknown_movement(row: OtherRow) -> tuple[object, ...]:
    """It names no payment, so it is always reported as money that no payment accounts for."""
    direction = "paid in" if row.paid_in else "withdrawn"
    remark = f'It was {direction}, in a kind of row that Payonce does not know: "{row.details}".'
    return "mpesa", None, row.receipt, row.amount_minor, CURRENCY, row.at, remark


def _own_move(row: OtherRow) -> OwnMove:
    return OwnMove(
        kind=row.kind,
        reference=row.receipt,
        at=row.at,
        paid_in=row.paid_in,
        amount_minor=row.amount_minor,
        currency=CURRENCY,
        detail=row.details,
    )


def _each_once(rows: Iterable[OtherRow]) -> list[OtherRow]:
    """Statements may overlap, and two layouts word one row differently.

    Money that entered or left M-Pesa comes first, so that a long list of transfers does not hide it.
    """
    unique = {(row.receipt, row.paid_in, row.amount_minor): row for row in rows}
    return sorted(
        unique.values(), key=lambda row: (row.kind is RowKind.TRANSFER, row.at, row.receipt, row.paid_in)
    )


def _count_and_total(amounts: Sequence[int]) -> str:
    return f"{len(amounts):,}, for {format_minor(sum(amounts), CURRENCY)}"


async def _report_rivals(work: Workspace, lines: Sequence[Line], payments: Sequence[Candidate]) -> set[str]:
    """Lines that cannot be told apart are no difference while as many payments in flight could be theirs.

    Returns the payments that they may belong to.
    """
    waiting: dict[Look, list[Candidate]] = defaultdict(list)
    for payment in payments:
        if not payment.receipt:
            waiting[payment.look].append(payment)
    looks = {line.look for line in lines}
    contested = {payment.payment_id for look in looks for payment in waiting[look]}
    unexplained = []
    for line in lines:
        if owner := next((one for one in waiting[line.look] if one.moving and resembles(line, one)), None):
            waiting[line.look].remove(owner)
        elif _in_range(work, line):
            unexplained.append(line)
    detail = "Its amount, time and masked phone fit a payment with no receipt, but not one to one."
    await work.add(
        Difference(
            kind="ambiguous_line",
            amount_minor=line.amount_minor,
            currency=CURRENCY,
            reference=line.receipt,
            detail=detail,
        )
        for line in unexplained
    )
    return contested


def _in_range(work: Workspace, line: Line | OtherRow) -> bool:
    return (not work.since or work.since <= line.at) and (not work.until or line.at < work.until)


def _plural(kinds: Sequence[str]) -> str:
    return "for " + " and ".join(f"{kind}s" for kind in kinds) if kinds else "its own lines only"
