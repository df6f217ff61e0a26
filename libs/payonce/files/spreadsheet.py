"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from datetime import UTC, datetime

MEDIA_TYPE = "text/csv; charset=utf-8"
# This starts every file. Without it, Excel reads UTF-8 as the local code page.
_BYTE_ORDER_MARK = "\ufeff"


def csv_file(heading: Iterable[str], rows: Iterable[Iterable[object]] = ()) -> str:
    """Returns a whole file, or the start of one that `csv_text` continues."""
    return _BYTE_ORDER_MARK + csv_text([heading, *rows])


def download_headers(file_name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that looks like a formula gets an apostrophe, so pass amounts as Decimal or int, not as text."""
    out = io.StringIO()
    # We always quote text. Otherwise a spreadsheet that splits on semicolons would split some cells.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return out.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value
