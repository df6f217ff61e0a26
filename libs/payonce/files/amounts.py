"""Reads amounts as people write them in a table. An amount is read exactly, or it is refused."""

import re
from collections.abc import Iterable
from decimal import Decimal

from payonce.files.symbols import currency_pattern
from payonce.files.tables import Cell, TableError
from payonce.schemas.money import decimals

# The pattern of a number, for each of the two decimal marks. The other mark may separate thousands.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]{{0,20}}|[1-9][0-9]{{0,2}}(?P<gap>[{gap}'\u2019\s])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}}){{0,5}})"
        rf"(?:[{mark}](?P<fraction>[0-9]{{1,20}}))?"
    )
    for mark, gap in (".,", ",.")
}


class Amounts:
    """Reads the amounts of one column.

    `1,234` alone could be over a thousand, or a little over one. So we look at the whole column first. If
    another cell is `9.50`, the point is the decimal mark, and `1,234` is over a thousand.

    `currencies` are the ISO 4217 currencies whose code or symbol may be written beside a figure.
    """

    def __init__(self, column: Iterable[Cell], currencies: Iterable[str] = ()) -> None:
        self._currency_patterns = {code: currency_pattern(code) for code in currencies}
        self._without_decimals = {code for code in self._currency_patterns if decimals(code) == 0}
        self._decimal_marks: set[str] = set()  # the marks that some cell can only be read with
        for cell in column:
            for currency in (None, *self._currency_patterns) if isinstance(cell, str) else ():
                if readings := self._readings(str(cell), currency):
                    self._decimal_marks |= set(readings) if len(readings) == 1 else set()
                    break

    def read(self, cell: Cell, currency: str | None = None) -> Decimal:
        """Returns signed major units. Raises TableError, which names the value but not its row."""
        if isinstance(cell, Decimal):
            return cell
        if cell == "":
            raise TableError("the amount is empty.")
        has_decimals = currency not in self._without_decimals
        readings = self._readings(str(cell), currency)
        if not readings and re.fullmatch(r"[0-9.,]+E[-+][0-9]+", str(cell)):
            raise TableError(f"{cell!r} may have been rounded by a spreadsheet. Write the amount in full.")
        if not readings:
            kind = f"an amount in {currency}" if currency else "an amount"
            example = "1250.50" if has_decimals else "1250"
            raise TableError(f"{str(cell)[:40]!r} is not {kind}. Write it like {example}.")
        if len(values := set(readings.values())) == 1:
            return values.pop()
        small, large = sorted(values, key=abs)
        # Amounts in a currency with no decimals never show a decimal mark, so 15,000 is fifteen thousand.
        if not has_decimals and not self._decimal_marks:
            return large
        if len(self._decimal_marks) == 1:
            [mark] = self._decimal_marks
            # One mistyped 18,00 must not turn 15,000 into fifteen. So we take the small reading only if its
            # third decimal is not zero. The caller then refuses it, if the currency has fewer decimals.
            if readings[mark] == large or large % 10:
                return readings[mark]
        advice = f"two decimals, such as {large}.00" if has_decimals else f"digits only, such as {large}"
        raise TableError(f"{cell!r} is ambiguous: it could be {large} or {small}. Write it with {advice}.")

    def _readings(self, text: str, currency: str | None) -> dict[str, Decimal]:
        """The value of the text for each decimal mark with which it can be read."""
        if currency in self._currency_patterns:
            # Only the start of a very long cell is searched, because the search is slow on many spaces.
            text = self._currency_patterns[currency].sub("", text[:100], count=1) + text[100:]
        sign = ""
        if text.startswith("(") and text.endswith(")"):
            sign, text = "-", text[1:-1]
        elif text.startswith(("-", "\u2212", "+")):
            sign, text = "" if text[0] == "+" else "-", text[1:]
        return {
            mark: Decimal(f"{sign}{re.sub('[^0-9]', '', match['whole'])}.{match['fraction'] or ''}")
            for mark, pattern in _NUMBER_PATTERNS.items()
            if text and (match := pattern.fullmatch(text))
        }
