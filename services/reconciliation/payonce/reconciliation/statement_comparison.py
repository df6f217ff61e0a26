"""Compares statements with the payments of their connectors."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from payonce.providers.statements import Line, OtherRow, OwnMoveKind
from payonce.reconciliation.fees import Fee, fees_of
from payonce.reconciliation.matching import (
    Candidate,
    LikenessKey,
    Match,
    MatchedBy,
    find_absent_payments,
    find_misdated_line,
    likeness_key,
    match,
    receipt_key,
    resembles,
)
from payonce.reconciliation.report import Coverage, Difference, OwnMove
from payonce.reconciliation.statement_files import ConnectorStatement, Reader
from payonce.reconciliation.statement_periods import covered_period, describe_period
from payonce.reconciliation.workspace import SQL, Movement, Workspace
from payonce.runtime.database import uuid_array
from payonce.runtime.errors import Fatal
from payonce.schemas.base import utc_now
from payonce.schemas.ids import short_code
from payonce.schemas.money import format_minor

# A payment this near the start or the end of a period may be on the neighbouring statement.
_PERIOD_MARGIN = timedelta(seconds=5)


@dataclass(frozen=True)
class StatementResult:
    """What one group of statements showed. They have the same connectors and the same currency."""

    reader: Reader
    currency: str
    matches: list[Match]
    absent: list[tuple[ConnectorStatement, list[Candidate]]]  # each statement, with the payments it lacks
    fees: list[Fee]
    own_moves: list[OwnMove]
    coverage: list[Coverage]


async def compare_statements(work: Workspace, given: Sequence[ConnectorStatement]) -> list[StatementResult]:
    """Loads the lines as movements, and reports the payments that should be among them and are not."""
    work.progress("Matching statements", 0, 0)
    grouped: dict[tuple[frozenset[str], str], list[ConnectorStatement]] = defaultdict(list)
    for one in given:
        grouped[frozenset(one.kinds), one.statement.currency].append(one)
    groups = [_StatementGroup(work, statements) for statements in grouped.values()]
    # A payment is missing only if no statement has it, so every line is loaded first.
    for group in groups:
        await group.load_movements()
    await work.analyze("movements")
    return [await group.compare() for group in groups]


def likeness_fields(reader: Reader) -> str:
    return f"amount, time and masked {reader.connector.account_type.replace('_', ' ')}"


class _StatementGroup:
    """Statements with the same connectors and currency. They may overlap, so their rows are merged."""

    def __init__(self, work: Workspace, given: Sequence[ConnectorStatement]) -> None:
        self._work = work
        self._given = given
        self._reader = given[0].reader
        self._connectors = list(given[0].kinds)
        self._currency = given[0].statement.currency
        lines = {receipt_key(line): line for one in given for line in one.statement.lines}
        self._lines = sorted(lines.values(), key=lambda line: (line.at, line.receipt))
        rows = [row for one in given for row in one.statement.other_rows]
        self._unknown_rows = _distinct_rows(row for row in rows if row.kind is None)
        self._own_moves = _distinct_rows(row for row in rows if row.kind is not None)
        self._payments: list[Candidate] = []
        self._matches: list[Match] = []

    async def load_movements(self) -> None:
        self._payments = await self._fetch_candidates()
        self._matches = match(self._lines, self._payments, self._connectors)
        if line := find_misdated_line(self._matches, utc_now()):
            name = next(one.statement.name for one in self._given if line in one.statement.lines)
            raise Fatal(
                f"{name} dates receipt {line.receipt} {line.at.astimezone(self._reader.time_zone):%d %B %Y}, "
                "which cannot be right. A spreadsheet may have taken its days for months. "
                "Export the statement again."
            )
        guessed = f"Only its {likeness_fields(self._reader)} say that this line is this payment's."
        movements = [
            self._movement(
                one.line, one.payment, guessed if one.by in (MatchedBy.LIKENESS, MatchedBy.REPEAT) else None
            )
            for one in self._matches
            if one.by is not MatchedBy.AMBIGUOUS
        ]
        for row in self._unknown_rows:
            direction = "paid in" if row.paid_in else "withdrawn"
            remark = f'It was {direction}, in a kind of row that Payonce does not know: "{row.details}".'
            movements.append(self._movement(row, None, remark))
        await self._work.copy("movements", movements)

    async def compare(self) -> StatementResult:
        notes = await self._report_missing_lines(await self._report_ambiguous_lines())
        in_range = self._work.in_range
        # An unproven payment needs its line even if the line is older than the range.
        kept = [
            one for one in self._matches if in_range(one.line.at) or (one.payment and not one.payment.proven)
        ]
        fees, other_charges = fees_of([one.statement for one in self._given], kept)
        of_others = Counter(
            one.payment.connector
            for one in self._matches
            if one.payment and one.by is MatchedBy.OTHER_CONNECTOR
        )
        outside = sum(not in_range(row.at) for row in (*self._unknown_rows, *self._own_moves))

        totals = [
            f"Lines that are payments of {connector}, which were left out: {count:,}."
            for connector, count in sorted(of_others.items())
        ]
        if left_out := len(self._matches) - len(kept) + outside:
            totals.append(f"Lines outside the time range, which were left out: {left_out}.")
        if fees:
            totals.append(f"Charges of matched payments: {self._total([fee.amount_minor for fee in fees])}.")
        if other_charges:
            totals.append(
                f"Charges that belong to no matched payment, and are never booked: "
                f"{self._total(other_charges)}."
            )
        if len(notes) > 1:
            totals.append(f"These figures are for the account that {' and '.join(sorted(notes))} share.")
        lines = len(self._lines) - of_others.total() + len(self._unknown_rows)
        return StatementResult(
            reader=self._reader,
            currency=self._currency,
            matches=kept,
            absent=[
                (one, find_absent_payments(one.statement, one.kinds, self._matches, self._payments))
                for one in self._given
            ],
            fees=fees,
            own_moves=[self._own_move(row) for row in self._own_moves if in_range(row.at)],
            coverage=[
                Coverage(provider=connector, compared=True, lines=lines, note=" ".join([*own, *totals]))
                for connector, own in notes.items()
            ],
        )

    async def _fetch_candidates(self) -> list[Candidate]:
        work, whose = self._work, {"connectors": self._connectors, "currency": self._currency}
        holders = await work.fetch(
            "holders_of_receipts",
            receipts=json.dumps([line.receipt for line in self._lines]),
            receipt_scope=self._reader.connector.receipt_scope,
            **whose,
        )
        ids = {row["payment_id"] for row in holders}
        proven = {(row["receipt"], row["paid_in"]) for row in holders if row["proven"]}
        others = [line for line in self._lines if receipt_key(line) not in proven]
        named_ids = {line.payment_id for line in others if line.payment_id}
        codes = {line.reference for line in others if line.reference and not line.payment_id}
        if named_ids or codes:
            # A short code cannot be turned back into its id, so we work out the code of every payment.
            async for row in work.connection.cursor().stream(SQL["ids_of_connectors"], whose, size=1000):
                if row["payment_id"] in named_ids or (codes and short_code(row["payment_id"]) in codes):
                    ids.add(row["payment_id"])
        keys = {likeness_key(line) for line in others if not (line.paid_in and line.reference)}
        rows = await work.fetch(
            "candidates", ids=uuid_array(ids), likeness_keys=json.dumps(list(keys)), **whose
        )
        return [Candidate(**row, longest_delay=self._reader.longest_delay) for row in rows]

    async def _report_ambiguous_lines(self) -> set[str]:
        """Returns the payments that those lines may belong to.

        Such lines are no difference while as many payments that they resemble are still in flight.
        """
        lines = [one.line for one in self._matches if one.by is MatchedBy.AMBIGUOUS]
        without_receipt: dict[LikenessKey, list[Candidate]] = defaultdict(list)
        for payment in self._payments:
            if not payment.receipt:
                without_receipt[payment.likeness_key].append(payment)
        possible = {
            payment.payment_id for key in set(map(likeness_key, lines)) for payment in without_receipt[key]
        }
        unexplained = []
        for line in lines:
            alike = without_receipt[likeness_key(line)]
            if payment_in_flight := next(
                (one for one in alike if one.in_flight and resembles(line, one)), None
            ):
                alike.remove(payment_in_flight)
            elif self._work.in_range(line.at):
                unexplained.append(line)
        await self._work.add(
            Difference(
                kind="ambiguous_line",
                amount_minor=line.amount_minor,
                currency=self._currency,
                reference=line.receipt,
                detail=f"Its {likeness_fields(self._reader)} fit a payment with no receipt, "
                "but not one to one.",
            )
            for line in unexplained
        )
        return possible

    async def _report_missing_lines(self, excused_ids: set[str]) -> dict[str, list[str]]:
        """Reports the succeeded payments that have no line. Returns what was compared, by connector."""
        proven = {receipt_key(one.line): one.proven_payment for one in self._matches}
        notes: dict[str, list[str]] = defaultdict(list)
        for one in self._given:
            statement, now = one.statement, utc_now()
            found = [payment for line in statement.lines if (payment := proven[receipt_key(line)])]
            for connector, listed in one.kinds.items():
                # A statement that has one payment of a kind should have them all, whatever its title says.
                kinds = sorted(
                    {*listed, *(payment.kind for payment in found if payment.connector == connector)}
                )
                if not kinds and connector != one.reader.connector.name:
                    continue  # nothing shows that this statement is of the account that the two share
                if period := covered_period(statement, now):
                    await self._work.run(
                        "check_statement_has_payments",
                        connector=connector,
                        currency=self._currency,
                        kinds=kinds,
                        start=period[0] + _PERIOD_MARGIN,
                        end=period[1] - _PERIOD_MARGIN,
                        longest_delay=self._reader.longest_delay,
                        excused_ids=uuid_array(excused_ids),
                    )
                what = "for " + " and ".join(f"{kind}s" for kind in kinds) if kinds else "its own lines only"
                when = describe_period(statement, self._reader.time_zone, now)
                notes[connector].append(f"{statement.name}: {when}, {what}.")
        return notes

    def _movement(self, row: Line | OtherRow, payment: Candidate | None, remark: str | None) -> Movement:
        return Movement(
            connector=payment.connector if payment else self._reader.connector.name,
            listed=False,
            payment_id=payment.payment_id if payment else None,
            reference=row.receipt,
            paid_in=row.paid_in,
            amount_minor=row.amount_minor,
            currency=self._currency,
            at=row.at,
            remark=remark,
        )

    def _own_move(self, row: OtherRow) -> OwnMove:
        return OwnMove(
            kind=str(row.kind),
            reference=row.receipt,
            at=row.at,
            paid_in=row.paid_in,
            amount_minor=row.amount_minor,
            currency=self._currency,
            detail=row.details,
        )

    def _total(self, amounts: Sequence[int]) -> str:
        return f"{len(amounts):,}, for {format_minor(sum(amounts), self._currency)}"


def _distinct_rows(rows: Iterable[OtherRow]) -> list[OtherRow]:
    """Two exports may word one row differently, so its details are not compared.

    Deposits and withdrawals come first, so that a long list of transfers does not hide them.
    """
    distinct = {(row.receipt, row.paid_in, row.amount_minor): row for row in rows}
    return sorted(
        distinct.values(),
        key=lambda row: (row.kind is OwnMoveKind.TRANSFER, row.at, row.receipt, row.paid_in),
    )
