"""Reads the times in an M-Pesa statement, as the portal writes them and as spreadsheets save them again."""

import re
from contextlib import suppress
from datetime import date, datetime, time

from payonce.files.tables import Cell, TableError
from payonce.mpesa.constants import NAIROBI

_DAY_FIRST = re.compile(r"([0-9]{1,2})[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ]([0-9]{4}),?[ T](.+)")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})[ T](.+)")
_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name: number for number, full in enumerate(_MONTHS.split(), 1) for name in (full, full[:3])}
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) ?([AP]M)?(Z|[+-][0-9:]{4,5})?")


def read_time(cell: Cell) -> datetime:
    """The portal writes the day before the month. A time without a zone is Nairobi's."""
    if type(cell) is date:  # a workbook stores midnight as a date with no time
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
