"""Reads CSV and Excel files, as people save them, into numbered rows."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import islice
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from payonce.runtime.errors import Fatal

MAX_FILE_BYTES = 50_000_000
MAX_UNPACKED_BYTES = 200_000_000
MAX_SHEET_CELLS = 20_000_000  # rows times columns, because a sheet is loaded with its empty cells
MAX_TITLE_ROWS = 100
MAX_CELL_CHARACTERS = 32_767  # the most that Excel keeps in a cell
MAX_ROW_CHARACTERS = 100_000  # in a CSV file

Cell = str | Decimal | date  # only a workbook has numbers and dates, and a datetime is a date
Columns = Mapping[str, Collection[str]]  # each column's name, and the other headings that mean it
_Grid = Iterable[Sequence[object]]

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SPLIT_NUMBER = re.compile(r"(?<![^\0])([0-9]{1,3})\0([0-9]{3}(?:\.[0-9]+)?)(?![^\0])")
_BEFORE_THOUSANDS, _THOUSANDS = re.compile(r"[^0-9]*[0-9]{1,3}"), re.compile(r"[0-9]{3}(?:\.[0-9]+)?")
_FIGURE = re.compile(r"|(?!000$)[0-9.,-]+")
_TEXT_HEADING = re.compile("descr|name|note|narra|remark|comment|memo|purpose")
_CELL_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,9})([0-9]{1,12})""")
# XML may spend ten bytes on one character, so text this long cannot fit in a cell.
_LONG_XML_TEXT = re.compile(rb"<[^<]{%d}" % (MAX_CELL_CHARACTERS * 11))


class TableError(Fatal):
    """A file or a cell cannot be read. The message says why and what to do."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # as a spreadsheet shows it
    cells: Mapping[str, Cell]
    fault: str | None = None  # set if the cells may be under the wrong headings, and says why

    def __getitem__(self, column: str) -> Cell:
        """Returns empty text for a missing cell. Raises TableError if the row cannot be trusted."""
        if self.fault:
            raise TableError(f"Row {self.number}: {self.fault}")
        return self.cells.get(column, "")

    def text(self, column: str) -> str:
        cell = self[column]
        return f"{cell:f}" if isinstance(cell, Decimal) else str(cell)


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # without the empty ones
    columns: list[str]  # the known columns that the file has
    ignored: list[str]  # its other headings
    titles: Sequence[list[Cell]] = ()  # the rows above the header


def read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    _check_size(data, path.name)
    return data


def parse_table(
    data: bytes, name: str, columns: Columns, required: Collection[str], amount: str | None = None
) -> Table:
    """Returns the rows under the first header that has every required column. `name` is for messages.

    `amount` names a column that people type into. We check it for an amount such as 12,500 that was
    written without quotes, and so was split into two cells.
    """
    _check_size(data, name)
    known = headings(columns)
    if data.startswith((_ZIP, _OLD_EXCEL)):
        sheets = _sheets(data, name)
        sheet = _find_header(sheets, known, required, name)
        return _table(sheets[sheet], known, required, name)
    text = decode(data, name)
    # A long line above the header would otherwise be reported as a missing header.
    for number, line in enumerate(io.StringIO(text[: 2 * MAX_ROW_CHARACTERS], newline=""), 1):
        _check_row_length(len(line), name, number)
    samples = {mark: _first_rows(text, mark) for mark in ",;\t|"}
    separator = _find_header(samples, known, required, name)
    _check_cell_count(text.count(separator) + max(map(text.count, "\r\n")), name)
    return _table(
        _records(text, separator, name), known, required, name, amount if separator == "," else None
    )


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TableError(
            f'{name} is not UTF-8 text (line {line}). Save it as "CSV UTF-8" or as an .xlsx workbook.'
        ) from None


def headings(columns: Columns) -> dict[str, str]:
    """Maps the `heading_key` of every accepted heading to its column."""
    return {heading_key(spelling): name for name, others in columns.items() for spelling in (name, *others)}


def heading_key(heading: object) -> str:
    return "".join(filter(str.isalnum, str(heading).casefold()))


def _check_size(data: bytes, name: str) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise TableError(f"{name} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")


def check_cell_lengths(cells: Iterable[object], name: str, row: int) -> None:
    """Call this before anything else looks at the cells, because all later work grows with their length."""
    for cell in cells:
        if isinstance(cell, str) and len(cell) > MAX_CELL_CHARACTERS:
            raise TableError(
                f"{name}, row {row}: a cell has {len(cell):,} characters, and the limit is "
                f"{MAX_CELL_CHARACTERS:,}. Shorten the cell that begins {cell[:20]!r}."
            )


def _check_row_length(characters: int, name: str, row: int) -> None:
    if characters > MAX_ROW_CHARACTERS:
        raise TableError(
            f"{name}, row {row}: it is longer than {MAX_ROW_CHARACTERS:,} characters. "
            "Check for missing line breaks, or a quotation mark that is never closed."
        )


def _check_cell_count(cells: int, name: str) -> None:
    if cells > MAX_SHEET_CELLS:
        raise TableError(
            f"{name} spans over {MAX_SHEET_CELLS:,} cells, counting the empty ones. "
            "Delete stray cells far from the table, and check for missing line breaks."
        )


def _first_rows(text: str, separator: str) -> list[list[str]]:
    try:
        lines = io.StringIO(text[:MAX_ROW_CHARACTERS], newline="")
        return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), MAX_TITLE_ROWS + 1))
    except csv.Error:
        return []


def _records(text: str, separator: str, name: str) -> Iterator[list[str]]:
    read = characters = 0

    def lines() -> Iterator[str]:
        """Measures a row before it is split into cells. A quoted cell can carry it over many lines."""
        nonlocal characters
        for line in io.StringIO(text, newline=""):
            characters += len(line)
            _check_row_length(characters, name, read + 1)
            yield line

    try:
        # We parse strictly, because a quote left open would otherwise swallow the rows below it.
        for record in csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True):
            read += 1
            if characters > MAX_CELL_CHARACTERS:
                check_cell_lengths(record, name, read)
            characters = 0
            yield record
    except csv.Error as error:
        raise TableError(f"{name}, row {read + 1}: check the quotation marks ({error}).") from None


def _sheets(data: bytes, name: str) -> dict[str, Sequence[Sequence[object]]]:
    try:
        if data.startswith(_ZIP):
            _check_unpacked_size(data, name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets: dict[str, Sequence[Sequence[object]]] = {
            sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise TableError(
            f"{name} cannot be opened as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    for rows in sheets.values():
        for number, cells in enumerate(rows, 1):
            check_cell_lengths(cells, name, number)
    return sheets


def _check_unpacked_size(data: bytes, name: str) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise TableError(f'{name} is not an Excel workbook. Save it as .xlsx or as "CSV UTF-8".')
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise TableError(f"{name} unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Split it.")
        cells = 0
        for part in archive.infolist():
            with archive.open(part) as file:  # a part that is longer than its stated size fails its checksum
                xml = file.read(part.file_size + 1)
            # Loading copies a shared string into every cell that uses it, so measure it first.
            if part.filename.lower().endswith("sharedstrings.xml") and _LONG_XML_TEXT.search(xml):
                raise TableError(f"{name} has a cell of over {MAX_CELL_CHARACTERS:,} characters. Shorten it.")
            cells += _cells_spanned(xml)
    _check_cell_count(cells, name)


def _cells_spanned(xml: bytes) -> int:
    height, columns = 0, set()
    for address in _CELL_ADDRESS.finditer(xml):
        columns.add(address[1])
        height = max(height, int(address[2]))
    widths = (sum((c - 64) * 26**place for place, c in enumerate(name.upper()[::-1])) for name in columns)
    return height * max(widths, default=0)


def _find_header(
    grids: Mapping[str, _Grid], known: Mapping[str, str], required: Collection[str], name: str
) -> str:
    """Returns the key of the one grid that has a header. The keys are sheet names or separators."""
    lacking = {
        key: min(
            (_missing_columns(cells, known, required) for cells in islice(grid, MAX_TITLE_ROWS + 1)),
            key=len,
            default=list(required),
        )
        for key, grid in grids.items()
    }
    found = [key for key, missing in lacking.items() if not missing]
    if len(found) > 1:
        raise TableError(f"{name} has more than one table ({', '.join(map(repr, found))}). Keep only one.")
    if not found:
        nearest = min([*lacking.values(), list(required)], key=len)
        raise TableError(
            f"{name} needs a header row with {', '.join(required)}. Not found: {', '.join(nearest)}."
        )
    return found[0]


def _missing_columns(
    cells: Sequence[object], known: Mapping[str, str], required: Collection[str]
) -> list[str]:
    present = {known.get(heading_key(cell)) for cell in cells}
    return [column for column in required if column not in present]


def _table(
    grid: _Grid, known: Mapping[str, str], required: Collection[str], name: str, amount: str | None = None
) -> Table:
    numbered = enumerate(grid, 1)
    titles = []
    at, header = next(numbered)
    while _missing_columns(header, known, required):
        titles.append(list(map(_cell, header)))
        at, header = next(numbered)
    places: dict[str, int] = {}
    for place, heading in enumerate(header):
        if (column := known.get(heading_key(heading))) and places.setdefault(column, place) != place:
            first = header[places[column]]
            raise TableError(f"{name}, row {at}: {first!r} and {heading!r} both mean {column}. Keep one.")
    titled = {place for place, heading in enumerate(header) if _cell(heading) != ""}
    ignored = [str(header[place]).strip() for place in sorted(titled - set(places.values()))]

    cleaned = ((number, list(map(_cell, cells))) for number, cells in numbered)
    body = [(number, cells) for number, cells in cleaned if cells.count("") < len(cells)]
    shortest = min((len(cells) for _, cells in body), default=0)
    leftmost = min(titled)
    split_amounts = _split_amounts(body, header, places[amount], shortest) if amount else {}
    rows = []
    for number, cells in body:
        # An unquoted 1,200 is two cells. It would read as 1, and push the rest of the row to the right.
        fault = None
        if len(cells) > max(len(header), shortest) or any(
            cell != "" and place > leftmost and place not in titled for place, cell in enumerate(cells)
        ):
            fault = "it has a cell with no heading. Put quotes round a value that holds the separator."
        elif len(cells) > shortest and (split := _SPLIT_NUMBER.search("\0".join(map(str, cells)))):
            fault = (
                f"it is longer than other rows, so {split[1]},{split[2]} may be one number. "
                "Put quotes round it, or give every row all its cells."
            )
        elif number in split_amounts:
            fault = (
                f"{split_amounts[number]} may be one amount or two cells. "
                "Write the amount with no comma and two decimals."
            )
        named = {column: cells[place] for column, place in places.items() if place < len(cells)}
        rows.append(Row(number, named, fault))
    return Table(rows, list(places), ignored, titles)


def _split_amounts(
    body: Sequence[tuple[int, list[Cell]]], header: Sequence[object], place: int, shortest: int
) -> dict[int, str]:
    """Finds amounts such as 12,500 that may have been split into this column and the next, by row number.

    If the next column is all numbers, we treat it as a real column, except in a row that is too long.
    """
    pairs = [
        (n, cells, str(cells[place]), str(cells[place + 1])) for n, cells in body if len(cells) > place + 1
    ]
    is_number_column = not _TEXT_HEADING.search(heading_key(header[place + 1 : place + 2])) and all(
        _FIGURE.fullmatch(beside) for *_, beside in pairs
    )
    return {
        number: f"{amount},{beside}"
        for number, cells, amount, beside in pairs
        if _BEFORE_THOUSANDS.fullmatch(amount)
        and _THOUSANDS.fullmatch(beside)
        and (len(cells) > shortest or not is_number_column)
    }


def _cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        # A spreadsheet shows 15 digits, so its user sees 0.1 + 0.2 as 0.3. We read what the user sees.
        return Decimal(f"{value:.15g}")
    return value if isinstance(value, date) else str(value).replace("\xa0", " ").strip()
