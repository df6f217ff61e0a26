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
from payonce.mpesa.constants import CURRENCY, NAIROBI
from payonce.reconciliation.row_kinds import PHONE, RowKind, RowText, classify
from payonce.reconciliation.statement_times import read_time
from payonce.schemas.masking import mask_numbers
from payonce.schemas.money import format_minor, to_minor

Period = tuple[datetime, datetime]
Look = tuple[bool, int, str]  # whether it was paid in, its amount, and the last three digits of its phone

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


@dataclass(frozen=True, slots=True)
class Line:
    """Money that moved between the organisation and someone else."""

    receipt: str
    at: datetime
    paid_in: bool
    amount_minor: int
    reference: str = ""  # the account reference
    phone: tuple[str, str] | None = None  # what its mask leaves: the digits after 254, and the last ones

    @property
    def look(self) -> Look:
        return self.paid_in, self.amount_minor, self.phone[1][-3:] if self.phone else ""

    @property
    def evidence_id(self) -> str:
        return f"statement/{self.receipt}"

    def could_be_to(self, phone: str) -> bool:
        return bool(self.phone and phone.startswith("254" + self.phone[0]) and phone.endswith(self.phone[1]))


@dataclass(frozen=True, slots=True)
class Charge:
    receipt: str
    linked: str  # the payment's receipt, if the charge has another of its own
    details: str
    amount_minor: int  # negative if it was given back


@dataclass(frozen=True, slots=True)
class OtherRow:
    """A row that is neither a payment nor a charge. It is reported, and never matched to a payment."""

    kind: RowKind
    receipt: str
    at: datetime
    paid_in: bool
    amount_minor: int
    details: str  # safe to show: shortened, with account numbers masked


@dataclass(frozen=True)
class Statement:
    name: str
    lines: list[Line]
    charges: list[Charge] = field(default_factory=list)
    own_moves: list[OtherRow] = field(default_factory=list)
    unknown_rows: list[OtherRow] = field(default_factory=list)
    # The direction and amount of each row that is neither completed nor failed.
    unfinished: frozenset[tuple[bool, int]] = frozenset()
    shortcode: str | None = None
    of_payments_account: bool = True  # a shortcode's other accounts see only sweeps
    stated_period: Period | None = None
    span: Period | None = None  # from its oldest row to its newest
    totals_checked: bool = False

    def period(self, now: datetime) -> Period | None:
        """What it says it covers, or else what its rows do. Today's may say that it runs to midnight."""
        if not self.stated_period:
            return self.span
        start, end = self.stated_period
        return (start, end) if end <= now else self.span and (start, self.span[1])

    @property
    def proven_period(self) -> Period | None:
        """It may have been exported before its period ended, and only a row shows that it was not."""
        if not self.stated_period or not self.span:
            return None
        start = self.stated_period[0] if self.totals_checked else max(self.stated_period[0], self.span[0])
        return start, min(self.stated_period[1], self.span[1])

    def describe(self, now: datetime) -> str:
        if not (period := self.period(now)):
            return "no period"
        start, end = (f"{moment.astimezone(NAIROBI):%Y-%m-%d %H:%M:%S}" for moment in period)
        return f"{start} to {end} in Nairobi"


def read_statement(content: bytes, name: str, own_shortcodes: Collection[str] = ()) -> Statement:
    """CSV or Excel. Raises TableError, a Fatal, with the row and the cause. Blocks.

    `own_shortcodes` are our shortcodes besides the one in the statement's title.
    """
    table = parse_table(content, name, _COLUMNS, _REQUIRED)
    titles = {
        heading_key(label): (number, value)
        for number, cells in enumerate(table.titles, 1)
        for label, value in pairwise(cell for cell in cells if cell != "")
    }
    figures = [row.cells.get(column, "") for row in table.rows for column in _TOTALS.values()]
    reader = _Reader(Amounts([*figures, *(titles[key][1] for key in _TOTALS if key in titles)], [CURRENCY]))
    for row in table.rows:
        with _at(name, row.number):
            reader.take(row)
    shortcode = re.match(r"[0-9]+", str(titles.get("shortcode", (0, ""))[1]))
    ours = {*own_shortcodes, shortcode[0]} if shortcode else own_shortcodes
    rows = _RowsByKind(name, ours)
    for entries in reader.by_receipt.values():
        rows.add_receipt(entries)
    for key, column in _TOTALS.items():
        if key in titles:
            with _at(name, titles[key][0]):
                reader.check_total(column, titles[key][1])
    period = _stated_period(titles, name)
    span = (min(reader.times), max(reader.times)) if reader.times else None
    for moment in span if span and period else ():
        # A spreadsheet that takes days for months leaves dates far outside the period.
        if period and not period[0] - timedelta(days=1) <= moment <= period[1] + timedelta(days=1):
            with _at(name, reader.times[moment]):
                raise TableError("its time is outside the statement's period. Export the statement again.")
    account = str(titles.get("account", (0, ""))[1]).lower()
    return Statement(
        name=name,
        lines=rows.lines,
        charges=rows.charges,
        own_moves=rows.own_moves,
        unknown_rows=rows.unknown,
        unfinished=frozenset(reader.unfinished),
        shortcode=shortcode[0] if shortcode else None,
        of_payments_account="utility" in account or "merchant" in account,
        stated_period=period,
        span=span,
        totals_checked=_TOTALS.keys() <= titles.keys(),
    )


@contextmanager
def _at(name: str, row: int) -> Iterator[None]:
    try:
        yield
    except (TableError, ValueError) as error:
        raise TableError(f"{name}, row {row}: {str(error).rstrip('.')}.") from None


def _stated_period(titles: Mapping[str, tuple[int, Cell]], name: str) -> Period | None:
    if "from" not in titles or "to" not in titles:
        return None
    with _at(name, titles["from"][0]):
        return read_time(titles["from"][1]), read_time(titles["to"][1])


@dataclass(frozen=True, slots=True)
class _Entry:
    """A completed row. Its kind is decided later, together with the other rows of its receipt."""

    row: int = field(compare=False)
    receipt: str
    at: datetime
    amount_minor: int
    text: RowText
    reference: str
    linked: str


class _RowsByKind:
    def __init__(self, name: str, own_shortcodes: Collection[str]) -> None:
        self._name = name
        self._own_shortcodes = own_shortcodes
        self.lines: list[Line] = []
        self.charges: list[Charge] = []
        self.own_moves: list[OtherRow] = []
        self.unknown: list[OtherRow] = []

    def add_receipt(self, entries: Collection[_Entry]) -> None:
        kinds = classify([entry.text for entry in entries], self._own_shortcodes)
        seen: set[RowText] = set()
        for entry, kind in zip(entries, kinds, strict=True):
            with _at(self._name, entry.row):
                if kind is RowKind.PAYMENT and entry.text in seen:
                    raise TableError(
                        f"receipt {entry.receipt} is on an earlier row too, as a different payment."
                    )
                seen.add(entry.text)
                self._add(entry, kind)

    def _add(self, entry: _Entry, kind: RowKind) -> None:
        text = entry.text
        movement = entry.receipt, entry.at, text.paid_in, entry.amount_minor
        if kind is RowKind.PAYMENT:
            if not entry.amount_minor:
                raise TableError("it is completed, and has no amount in Paid In or Withdrawn.")
            phone = PHONE.search(text.other_party) or PHONE.search(text.details)
            self.lines.append(Line(*movement, entry.reference, (phone[1], phone[2]) if phone else None))
        elif kind is RowKind.CHARGE:
            taken = -entry.amount_minor if text.paid_in else entry.amount_minor
            self.charges.append(Charge(entry.receipt, entry.linked, text.details.lower(), taken))
        elif entry.amount_minor:
            shown = "".join(filter(str.isprintable, mask_numbers(text.details or text.reason_type)))
            rows = self.unknown if kind is RowKind.UNKNOWN else self.own_moves
            rows.append(OtherRow(kind, *movement, shown[:_MOST_DETAILS_SHOWN]))


class _Reader:
    def __init__(self, amounts: Amounts) -> None:
        self._amounts = amounts
        self._sums = dict.fromkeys(_TOTALS.values(), 0)
        self.by_receipt: dict[str, dict[_Entry, None]] = defaultdict(dict)  # a row pasted twice counts once
        self.unfinished: set[tuple[bool, int]] = set()
        self.times: dict[datetime, int] = {}  # with a row that has each

    def take(self, row: Row) -> None:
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
        self.times[at] = row.number
        self._sums["Paid In" if paid_in else "Withdrawn"] += amount_minor
        written = _REFERENCE.search(details)
        reference = (row.text("A/C No.") or (written[1] if written else "")).upper()
        text = RowText(paid_in, amount_minor, details, reason_type, other_party)
        linked = row.text("Linked Transaction ID").upper()
        entry = _Entry(row.number, receipt, at, amount_minor, text, reference, linked)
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
