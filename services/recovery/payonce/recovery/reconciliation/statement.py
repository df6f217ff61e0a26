"""Reads a statement from M-Pesa's organisation portal, in its classic layout or its newer one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

from payonce.providers.mpesa.capabilities import CURRENCY, NAIROBI
from payonce.runtime.amounts import Amounts
from payonce.runtime.tables import Cell, Row, TableError, heading_key, parse_table
from payonce.schemas.money import format_minor, to_minor

Period = tuple[datetime, datetime]

_COLUMNS = {
    "Receipt No.": ["Receipt", "Receipt Number"],
    "Completion Time": [],
    "Details": [],
    "Transaction Status": ["Status"],
    "Paid In": ["Paid In (KSHs)", "Paid In (KES)"],
    "Withdrawn": ["Withdrawn (KSHs)", "Withdrawn (KES)"],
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
# Neither may hold a digit or a stop, so that no name or account reference can pass for one.
_CHARGE = re.compile(r"[a-z ]*\bcharges?", re.IGNORECASE)
_SWEEP = re.compile(r"[a-z ]*\baccount to [a-z ]*\baccount", re.IGNORECASE)
_REFERENCE = re.compile(r"\bAcc\. ?(\S+)$", re.IGNORECASE)
_PHONE = re.compile(r"(?<![\w*])(?:254|0)([0-9]{0,6})\**([0-9]{3,6})(?![\w*])")
_DAY_FIRST = re.compile(r"([0-9]{1,2})[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]([0-9]{4}),?[ T](.+)")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})[ T](.+)")
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name: number for number, full in enumerate(_MONTHS.split(), 1) for name in (full, full[:3])}
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) ?([AP]M)?(Z|[+-][0-9:]{4,5})?")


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
    def look(self) -> tuple[int, str]:
        return self.amount_minor, self.phone[1][-3:] if self.phone else ""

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


@dataclass(frozen=True)
class Statement:
    name: str
    lines: list[Line]
    charges: list[Charge] = field(default_factory=list)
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


def read_statement(content: bytes, name: str) -> Statement:
    """CSV or Excel. Raises TableError, a Fatal, with the row and the cause. Blocks."""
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
    shortcode = re.match(r"[0-9]+", str(titles.get("shortcode", (0, ""))[1]))
    account = str(titles.get("account", (0, ""))[1]).lower()
    return Statement(
        name=name,
        lines=list(reader.lines.values()),
        charges=list(reader.charges),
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
        return _time(titles["from"][1]), _time(titles["to"][1])


class _Reader:
    def __init__(self, amounts: Amounts) -> None:
        self._amounts = amounts
        self._sums = dict.fromkeys(_TOTALS.values(), 0)
        self.lines: dict[tuple[str, bool], Line] = {}
        self.charges: dict[Charge, None] = {}
        self.unfinished: set[tuple[bool, int]] = set()
        self.times: dict[datetime, int] = {}  # with a row that has each

    def take(self, row: Row) -> None:
        if row.fault:
            raise TableError(row.fault)
        receipt, status, details = (
            " ".join(row.text(column).split()) for column in ("Receipt No.", "Transaction Status", "Details")
        )
        receipt, status = receipt.upper(), status.lower()
        is_footer = not status and not row["Completion Time"] and not re.fullmatch(r"\w*[0-9]\w*", receipt)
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
        if not details:
            raise TableError("its Details are empty, so a charge cannot be told from a payment.")
        at = _time(row["Completion Time"])
        self.times[at] = row.number
        self._sums["Paid In" if paid_in else "Withdrawn"] += amount_minor
        if _CHARGE.fullmatch(details):
            linked = row.text("Linked Transaction ID").upper()
            self.charges[
                Charge(receipt, linked, details.lower(), -amount_minor if paid_in else amount_minor)
            ] = None
        elif not amount_minor:
            raise TableError("it is completed, and has no amount in Paid In or Withdrawn.")
        elif not _SWEEP.fullmatch(details):
            written = _REFERENCE.search(details)
            reference = (row.text("A/C No.") or (written[1] if written else "")).upper()
            phone = _PHONE.search(row.text("Other Party Info")) or _PHONE.search(details)
            line = Line(
                receipt, at, paid_in, amount_minor, reference, (phone[1], phone[2]) if phone else None
            )
            if self.lines.setdefault((receipt, paid_in), line) != line:
                raise TableError(f"receipt {receipt} is on an earlier row too, as a different payment.")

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


def _time(cell: Cell) -> datetime:
    """The portal writes the day first, and Nairobi's time."""
    if type(cell) is date:  # how a workbook gives midnight
        cell = datetime.combine(cell, time.min)
    moment = cell if isinstance(cell, datetime) else None
    with suppress(ValueError):
        moment = moment or _written_time(" ".join(str(cell).split()))
    if moment is None or not 2000 <= moment.year < 3000:
        raise TableError(f"{str(cell)[:40]!r} is not a time written day first, like 14-03-2026 10:15:49.")
    return moment if moment.tzinfo else moment.replace(tzinfo=NAIROBI)


def _written_time(text: str) -> datetime | None:
    if found := _DAY_FIRST.fullmatch(text):
        day, month, year, rest = found.groups()
    elif found := _YEAR_FIRST.fullmatch(text):
        year, month, day, rest = found.groups()
    if not found or not (clock := _CLOCK.fullmatch(rest.upper())):
        return None
    hour = int(clock[1]) % 12 + 12 * (clock[3] == "PM") if clock[3] else int(clock[1])
    written = f"{year}-{_MONTH.get(month.lower()) or int(month):02}-{int(day):02}"
    return datetime.fromisoformat(f"{written}T{hour:02}{clock[2]}{clock[4] or ''}")
