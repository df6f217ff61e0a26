"""Reads a statement from M-Pesa's organisation portal, in its classic layout or its newer one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise

from payonce.files.amounts import Amounts
from payonce.files.tables import Cell, Row, TableError, heading_key, parse_table
from payonce.mpesa.constants import CURRENCY
from payonce.mpesa.statements.row_kinds import PHONE, RowKind, RowText, classify
from payonce.mpesa.statements.times import read_time
from payonce.providers.statements import Charge, Line, MaskedAccount, OtherRow, OwnMoveKind, Period, Statement
from payonce.schemas.masking import mask_numbers
from payonce.schemas.money import format_minor, to_minor

_COLUMNS = {
    "Receipt No.": ["Receipt", "Receipt Number"],
    "Completion Time": [],
    "Details": [],
    "Transaction Status": ["Status"],
    "Paid In": ["Paid In (KSHs)", "Paid In (KES)"],
    "Withdrawn": ["Withdrawn (KSHs)", "Withdrawn (KES)"],
    "Reason Type": [],
    "Other Party Info": [],
    "Linked Transaction ID": [],
    "A/C No.": [],
    "Currency": [],
}
_REQUIRED = list(_COLUMNS)[:6]
_TOTALS = {"totalpaidin": "Paid In", "totalwithdrawn": "Withdrawn"}
_MOVED_NOTHING = {"failed", "declined", "cancelled", "canceled", "expired"}
_UNFINISHED = {"pending", "authorized", "authorised", "initiated", "pending authorized", "reversed"}

_RECEIPT = re.compile(r"[A-Z0-9]{6,32}")
_REFERENCE = re.compile(r"\bAcc\. ?(\S{1,100})$", re.IGNORECASE)
_MOST_DETAILS_SHOWN = 140


def read_export(content: bytes, name: str, own_shortcodes: Collection[str] = ()) -> Statement:
    """Reads a CSV or Excel file. Raises TableError, with the row and the cause.

    `own_shortcodes` are our shortcodes besides the one in the statement's title.
    """
    table = parse_table(content, name, _COLUMNS, _REQUIRED)
    titles = {
        heading_key(label): (number, value)
        for number, cells in enumerate(table.titles, 1)
        for label, value in pairwise(cell for cell in cells if cell != "")
    }
    figures = [row.cells.get(column, "") for row in table.rows for column in _TOTALS.values()]
    reader = _RowReader(
        Amounts([*figures, *(titles[key][1] for key in _TOTALS if key in titles)], [CURRENCY])
    )
    for row in table.rows:
        with _in_row(name, row.number):
            reader.add(row)
    shortcode = re.match(r"[0-9]+", str(titles.get("shortcode", (0, ""))[1]))
    ours = {*own_shortcodes, shortcode[0]} if shortcode else own_shortcodes
    rows = _RowsByKind(name, ours)
    for entries in reader.by_receipt.values():
        rows.add_receipt(entries)
    for key, column in _TOTALS.items():
        if key in titles:
            with _in_row(name, titles[key][0]):
                reader.check_total(column, titles[key][1])
    period = _stated_period(titles, name)
    row_period = (min(reader.row_by_time), max(reader.row_by_time)) if reader.row_by_time else None
    complete_period = None
    if period and row_period:
        for moment in row_period:
            # If a spreadsheet swapped days and months, some dates are now far outside the period.
            if not period[0] - timedelta(days=1) <= moment <= period[1] + timedelta(days=1):
                with _in_row(name, reader.row_by_time[moment]):
                    raise TableError(
                        "its time is outside the statement's period. Export the statement again."
                    )
        complete_period = _complete_period(period, row_period, has_totals=_TOTALS.keys() <= titles.keys())
    account = str(titles.get("account", (0, ""))[1]).lower()
    return Statement(
        name=name,
        currency=CURRENCY,
        lines=rows.lines,
        charges=rows.charges,
        other_rows=rows.other_rows,
        unfinished=frozenset(reader.unfinished),
        account=shortcode[0] if shortcode else None,
        # A shortcode's other accounts, such as the Working Account, show only our own transfers.
        lists_payments="utility" in account or "merchant" in account,
        stated_period=period,
        row_period=row_period,
        complete_period=complete_period,
    )


def _complete_period(stated: Period, rows: Period, has_totals: bool) -> Period:
    """The file may have been exported before its period ended, so it is complete only up to its newest row.

    Without totals that add up, its oldest rows may have been cut off too.
    """
    return stated[0] if has_totals else max(stated[0], rows[0]), min(stated[1], rows[1])


@contextmanager
def _in_row(name: str, row: int) -> Iterator[None]:
    """Adds the file's name and the row's number to an error."""
    try:
        yield
    except (TableError, ValueError) as error:
        raise TableError(f"{name}, row {row}: {str(error).rstrip('.')}.") from None


def _stated_period(titles: Mapping[str, tuple[int, Cell]], name: str) -> Period | None:
    if "from" not in titles or "to" not in titles:
        return None
    with _in_row(name, titles["from"][0]):
        return read_time(titles["from"][1]), read_time(titles["to"][1])


@dataclass(frozen=True, slots=True)
class _CompletedRow:
    """Its kind is decided later, together with the other rows of its receipt."""

    row: int = field(compare=False)
    receipt: str
    at: datetime
    amount_minor: int
    text: RowText
    reference: str
    linked: str


class _RowsByKind:
    """Sorts the completed rows into lines, charges and other rows."""

    def __init__(self, name: str, own_shortcodes: Collection[str]) -> None:
        self._name = name
        self._own_shortcodes = own_shortcodes
        self.lines: list[Line] = []
        self.charges: list[Charge] = []
        self.other_rows: list[OtherRow] = []

    def add_receipt(self, entries: Collection[_CompletedRow]) -> None:
        kinds = classify([entry.text for entry in entries], self._own_shortcodes)
        seen: set[RowText] = set()
        for entry, kind in zip(entries, kinds, strict=True):
            with _in_row(self._name, entry.row):
                if kind is RowKind.PAYMENT and entry.text in seen:
                    raise TableError(
                        f"receipt {entry.receipt} is on an earlier row too, as a different payment."
                    )
                seen.add(entry.text)
                self._add(entry, kind)

    def _add(self, entry: _CompletedRow, kind: RowKind) -> None:
        text = entry.text
        movement = entry.receipt, entry.at, text.paid_in, entry.amount_minor
        if kind is RowKind.PAYMENT:
            if not entry.amount_minor:
                raise TableError("it is completed, and has no amount in Paid In or Withdrawn.")
            phone = PHONE.search(text.other_party) or PHONE.search(text.details)
            counterparty = MaskedAccount(f"254{phone[1]}", phone[2]) if phone else None
            self.lines.append(Line(*movement, entry.reference, counterparty))
        elif kind is RowKind.CHARGE:
            taken = -entry.amount_minor if text.paid_in else entry.amount_minor
            self.charges.append(Charge(entry.receipt, taken, entry.linked))
        elif entry.amount_minor:
            shown = "".join(filter(str.isprintable, mask_numbers(text.details or text.reason_type)))
            own_move = None if kind is RowKind.UNKNOWN else OwnMoveKind(kind)
            self.other_rows.append(OtherRow(own_move, *movement, shown[:_MOST_DETAILS_SHOWN]))


class _RowReader:
    """Checks each row's cells, and gathers the completed rows by receipt."""

    def __init__(self, amounts: Amounts) -> None:
        self._amounts = amounts
        self._sums = dict.fromkeys(_TOTALS.values(), 0)
        self.by_receipt: dict[str, dict[_CompletedRow, None]] = defaultdict(
            dict
        )  # a row pasted twice counts once
        self.unfinished: set[tuple[bool, int]] = set()
        self.row_by_time: dict[datetime, int] = {}

    def add(self, row: Row) -> None:
        if row.fault:
            raise TableError(row.fault)
        receipt, status, details, reason_type, other_party = (
            " ".join(row.text(column).split())
            for column in ("Receipt No.", "Transaction Status", "Details", "Reason Type", "Other Party Info")
        )
        receipt, status = receipt.upper(), status.lower()
        could_be_receipt = receipt.isalnum() and not receipt.isalpha()
        is_footer = not status and not row["Completion Time"] and not could_be_receipt
        if is_footer or heading_key(row["Completion Time"]) == "completiontime" or status in _MOVED_NOTHING:
            return
        if status != "completed" and status not in _UNFINISHED:
            raise TableError(f"{status[:40]!r} is not a transaction status, such as Completed or Failed.")
        if row.text("Currency").upper() not in ("", CURRENCY, "KSH", "KSHS"):
            raise TableError(f"its currency is {row.text('Currency')[:10]!r}, and only {CURRENCY} is read.")
        paid_in, amount_minor = self._movement(row)
        if status != "completed":
            self.unfinished.add((paid_in, amount_minor))
            return
        if not _RECEIPT.fullmatch(receipt):
            raise TableError(f"{receipt[:40]!r} is not an M-Pesa receipt.")
        at = read_time(row["Completion Time"])
        self.row_by_time[at] = row.number
        self._sums["Paid In" if paid_in else "Withdrawn"] += amount_minor
        written = _REFERENCE.search(details)
        reference = (row.text("A/C No.") or (written[1] if written else "")).upper()
        text = RowText(paid_in, amount_minor, details, reason_type, other_party)
        linked = row.text("Linked Transaction ID").upper()
        entry = _CompletedRow(row.number, receipt, at, amount_minor, text, reference, linked)
        self.by_receipt[receipt].setdefault(entry)

    def check_total(self, column: str, stated: Cell) -> None:
        if (total := abs(self._minor(stated))) != self._sums[column]:
            found, said = (format_minor(minor, CURRENCY) for minor in (self._sums[column], total))
            raise TableError(
                f"Total {column} is {said}, and the completed rows add up to {found}. "
                "Rows are missing or changed: export the statement again."
            )

    def _movement(self, row: Row) -> tuple[bool, int]:
        if row["Paid In"] == row["Withdrawn"] == "":
            raise TableError("it has neither Paid In nor Withdrawn.")
        paid_in, withdrawn = self._minor(row["Paid In"]), abs(self._minor(row["Withdrawn"]))
        if paid_in < 0 or (paid_in and withdrawn):
            raise TableError("it needs either a positive Paid In or a Withdrawn, and not both.")
        return bool(paid_in), paid_in or withdrawn

    def _minor(self, cell: Cell) -> int:
        amount = Decimal(0) if cell in ("", "-") else self._amounts.read(cell, CURRENCY)
        return (to_minor(abs(amount), CURRENCY) if amount else 0) * (-1 if amount < 0 else 1)
