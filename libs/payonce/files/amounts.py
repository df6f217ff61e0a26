"""Amounts as people write them in a table, read exactly or refused."""

import re
from collections.abc import Iterable
from decimal import Decimal

from payonce.files.tables import Cell, TableError

_SYMBOLS = {"USD": r"|US\$|\$", "KES": r"|KShs?\.?"}
_SPELLINGS = {  # by decimal mark
    mark: re.compile(
        rf"(?P<whole>[0-9]{{0,20}}|[1-9][0-9]{{0,2}}(?P<gap>[{gap}'\u2019\s])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}}){{0,5}})"
        rf"(?:[{mark}](?P<fraction>[0-9]{{1,20}}))?"
    )
    for mark, gap in (".,", ",.")
}


class Amounts:
    """Reads one column's amounts. `1,234` is over a thousand if other cells have a decimal point.

    `currencies` are those whose code or symbol may stand beside a figure.
    """

    def __init__(self, column: Iterable[Cell], currencies: Iterable[str] = ()) -> None:
        self._units = {
            code: re.compile(rf"^(?:{unit})\s*|\s*(?:{unit})$", re.IGNORECASE)
            for code in currencies
            for unit in [re.escape(code) + _SYMBOLS.get(code, "")]
        }
        marks = set()
        for cell in column:
            for currency in (None, *self._units) if isinstance(cell, str) else ():
                if readings := self._readings(str(cell), currency):
                    marks |= set(readings) if len(readings) == 1 else set()
                    break
        self._mark = marks.pop() if len(marks) == 1 else None

    def read(self, cell: Cell, currency: str | None = None) -> Decimal:
        """Signed, in major units. Raises TableError, which names the value but not its row."""
        if isinstance(cell, Decimal):
            return cell
        if cell == "":
            raise TableError("the amount is empty.")
        readings = self._readings(str(cell), currency)
        if not readings and re.fullmatch(r"[0-9.,]+E[-+][0-9]+", str(cell)):
            raise TableError(f"{cell!r} may have been rounded by a spreadsheet. Write the amount in full.")
        if not readings:
            kind = f"an amount in {currency}" if currency else "an amount"
            raise TableError(f"{str(cell)[:40]!r} is not {kind}. Write it like 1250.50.")
        if len(values := set(readings.values())) == 1:
            return values.pop()
        small, large = sorted(values, key=abs)
        # One mistyped 18,00 must not turn 15,000 into fifteen. A true third decimal is refused later.
        if self._mark and (readings[self._mark] == large or large % 10):
            return readings[self._mark]
        raise TableError(
            f"{cell!r} is ambiguous: it could be {large} or {small}. Write it with two decimals, "
            f"such as {large}.00."
        )

    def _readings(self, text: str, currency: str | None) -> dict[str, Decimal]:
        if currency in self._units:
            text = self._units[currency].sub("", text[:100], count=1) + text[100:]
        sign = ""
        if text.startswith("(") and text.endswith(")"):
            sign, text = "-", text[1:-1]
        elif text.startswith(("-", "\u2212", "+")):
            sign, text = "" if text[0] == "+" else "-", text[1:]
        return {
            mark: Decimal(f"{sign}{re.sub('[^0-9]', '', match['whole'])}.{match['fraction'] or ''}")
            for mark, spelling in _SPELLINGS.items()
            if text and (match := spelling.fullmatch(text))
        }
