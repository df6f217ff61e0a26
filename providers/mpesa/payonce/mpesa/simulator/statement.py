"""Writes the movements as M-Pesa's organisation portal exports them, newest first."""

import csv
import io
import itertools
import random
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from payonce.mpesa.simulator.app import DarajaApp
from payonce.mpesa.simulator.wording import BUSINESS, NAIROBI
from payonce.simulation.history import Operation
from payonce.simulation.interface import StatementRequest

LAYOUTS = dict.fromkeys(("classic", "newer"), "text/csv; charset=utf-8")

_FLOAT_MINOR = 1_000_000_000_00


class _Wording(NamedTuple):
    details: str
    reason_type: str  # a charge has the same one as its payment
    charge: str


_PAYBILL = {
    "collection": _Wording(
        "Pay Bill Online from {party} Acc. {reference}", "Pay Bill Online", "Pay Bill Charge"
    ),
    "payout": _Wording("Business Payment to {party}", "Business Payment via API", "B2C Payment Charge"),
    "refund": _Wording(f"Pay Utility Reversal by {BUSINESS}\\api", "Pay Utility Reversal", "Pay Bill Charge"),
}
_TILL = _PAYBILL | {
    "collection": _Wording(
        "Merchant Payment Online from {party}", "Pay Merchant Online", "Pay merchant Charge"
    ),
    "refund": _Wording(
        f"Pay Merchant Reversal by {BUSINESS}\\api", "Pay Merchant Reversal", "Pay merchant Charge"
    ),
}
_CLASSIC_HEADER = (
    "Receipt No.,Completion Time,Initiation Time,Details,Transaction Status,Paid In,Withdrawn,Balance,"
    "Balance Confirmed,Reason Type,Other Party Info,Linked Transaction ID,A/C No.,Currency"
)
_NEWER_HEADER = (
    "Receipt No,Completion Time,Details,Transaction Status,Paid In (KSHs),Withdrawn (KSHs),Balance (KSHs)"
)


@dataclass(frozen=True)
class _Line:
    receipt: str
    completed: datetime
    initiated: datetime
    details: str
    change_minor: int
    reason: str
    party: str = ""
    linked: str = ""
    reference: str = ""


def _lines_of(movement: Operation, app: DarajaApp) -> Iterator[_Line]:
    receipt, times = movement.receipt or "", (movement.at, movement.created_at)
    incoming, reference = movement.kind == "collection", movement.reference or ""
    wording = (_TILL if app.till_number else _PAYBILL)[movement.kind]
    if movement.fee_minor:
        yield _Line(receipt, *times, wording.charge, -movement.fee_minor, wording.reason_type, "SP")
    party = f"{movement.account[:5]}****{movement.account[-3:]} - BARAKA **** MFANO"
    yield _Line(
        receipt,
        *times,
        wording.details.format(party=party, reference=reference),
        movement.amount_minor if incoming else -movement.amount_minor,
        wording.reason_type,
        party,
        linked="" if incoming else reference,
        reference=reference if incoming and not app.till_number else "",
    )


def _account(app: DarajaApp) -> str:
    return "Merchant Account" if app.till_number else "Utility Account"


def _lines(movements: Iterable[Operation], app: DarajaApp, start: datetime, end: datetime) -> Iterator[_Line]:
    receipt = "S" + "".join(
        random.Random(f"{app.shortcode} {end.timestamp()}").choices(string.ascii_uppercase, k=9)
    )
    sweep = f"{_account(app)} to Organization Settlement Account"
    for change in (5_000_00, -5_000_00):
        yield _Line(receipt, end, end, sweep, change, sweep, f"{app.shortcode} - {BUSINESS}")
    for movement in movements:
        if start <= movement.at <= end:
            yield from _lines_of(movement, app)


def _money(minor: int) -> str:
    return f"{'-' * (minor < 0)}{abs(minor) // 100:,}.{abs(minor) % 100:02}"


def _time(time: datetime, separator: str = "-") -> str:
    return f"{time.astimezone(NAIROBI):%d{separator}%m{separator}%Y %H:%M:%S}"


def write_statement(request: StatementRequest, app: DarajaApp) -> Iterator[bytes]:
    start = request.start or _midnight(min((each.at for each in request.newest_first()), default=request.end))
    rows = _rows(request.newest_first, request.layout, app, start, request.end)
    while chunk := list(itertools.islice(rows, 500)):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n" if request.layout == "classic" else "\r\n").writerows(chunk)
        yield text.getvalue().encode()


def _midnight(time: datetime) -> datetime:
    return time.astimezone(NAIROBI).replace(hour=0, minute=0, second=0, microsecond=0)


def _rows(
    newest_first: Callable[[], Iterable[Operation]],
    layout: str,
    app: DarajaApp,
    start: datetime,
    end: datetime,
) -> Iterator[list[str]]:
    """The totals come before the lines. To save memory, this reads the movements several times."""
    earlier = (movement for movement in newest_first() if movement.at < start)
    opening = _FLOAT_MINOR + sum(
        line.change_minor for movement in earlier for line in _lines_of(movement, app)
    )
    paid_in = withdrawn = 0
    for line in _lines(newest_first(), app, start, end):
        paid_in += max(line.change_minor, 0)
        withdrawn += min(line.change_minor, 0)
    balance = opening + paid_in + withdrawn
    if layout == "classic":
        yield ["Account Holder:", BUSINESS]
        yield ["Short Code:", app.shortcode]
        yield ["Account:", _account(app)]
        yield ["Time Period:", "From", _time(start), "To", _time(end)]
        yield ["Operator:", "simulator"]
        totals = {
            "Opening Balance:": opening,
            "Closing Balance:": balance,
            "Available Balance:": balance,
            "Total Paid In:": paid_in,
            "Total Withdrawn:": withdrawn,
        }
        yield [cell for label, minor in totals.items() for cell in (label, _money(minor))]
    yield (_CLASSIC_HEADER if layout == "classic" else _NEWER_HEADER).split(",")
    for line in _lines(newest_first(), app, start, end):
        change = line.change_minor
        if layout == "classic":
            sides = [_money(change), ""] if change > 0 else ["", _money(change)]
            first = [line.receipt, _time(line.completed), _time(line.initiated), line.details, "Completed"]
            yield [
                *first,
                *sides,
                _money(balance),
                "true",
                line.reason,
                line.party,
                line.linked,
                line.reference,
                "KES",
            ]
        else:
            sides = [_money(max(change, 0)), _money(max(-change, 0))]
            yield [
                line.receipt,
                _time(line.completed, "/"),
                line.details,
                "Completed",
                *sides,
                _money(balance),
            ]
        balance -= change
