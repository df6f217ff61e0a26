"""What commands print: tables for people, or JSON for programs.

Results go to standard output, and everything else goes to standard error. Text is never read as markup.
"""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

Row = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Row], object]]  # for each heading, a key or a function of the row


def console(*, stderr: bool = False) -> "Console":
    """Returns a Rich console, for output that this module does not cover, such as a progress bar."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(value: object) -> str:
    """Escapes control characters. Otherwise a payee's name could move the terminal's cursor."""
    text = "" if value is None else str(value)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def to_the_second(moment: str) -> str:
    """Shortens a time from the API, which is in UTC, to the form `2026-08-31 18:00:00`."""
    return moment[:19].replace("T", " ")


def say(line: str = "") -> None:
    print(plain(line), flush=True)


def note(line: str) -> None:
    print(plain(line), file=sys.stderr, flush=True)


def answered(question: str, *answers: str) -> bool:
    """Asks once, and returns True only if the reply is one of `answers`."""
    print(question, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().casefold() in answers


def print_json(content: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(content, by_alias=True), indent=2))


def print_table(
    rows: Iterable[Row],
    columns: Columns,
    *,
    as_json: bool = False,
    right: Iterable[str] = (),
    empty: str = "None.",
) -> None:
    """`right` names the columns to align right. With `as_json`, it prints the whole rows under `items`."""
    rows = list(rows)
    if as_json:
        print_json({"items": rows})
    elif rows:
        _print_grid(
            [[_cell(row, column) for column in columns.values()] for row in rows], columns, set(right)
        )
    else:
        say(empty)


def print_record(record: Row, fields: Columns, *, as_json: bool = False) -> None:
    """Prints one line for each field that has a value."""
    if as_json:
        print_json(record)
        return
    width = max(map(len, fields))
    for label, field in fields.items():
        if text := _cell(record, field):
            say(f"{label:<{width}}  {text}")


def _cell(row: Row, column: str | Callable[[Row], object]) -> str:
    return plain(column(row) if callable(column) else row.get(column))


def _print_grid(cells: list[list[str]], headings: Iterable[str], right: set[str]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", no_wrap=True)
    for row in cells:
        table.add_row(*row)
    screen = console()
    screen.width = 10_000  # so that an id or an amount is never cut short to fit the window
    screen.print(table)
