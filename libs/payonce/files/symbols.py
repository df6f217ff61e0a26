"""The ways in which people write a currency beside a figure."""

import re
from functools import cache

from babel import Locale
from babel.languages import get_official_languages
from babel.localedata import exists
from babel.numbers import get_currency_symbol, get_territory_currencies

_RIGHT_TO_LEFT_MARK = "\u200f"


@cache
def currency_pattern(currency: str) -> re.Pattern[str]:
    """Matches the currency's code, or one of its symbols, at the start or at the end of a cell."""
    before, after = [], []
    # The longest comes first, because one symbol can be the start of another.
    for symbol in sorted({currency, *_symbols(currency)}, key=lambda symbol: (-len(symbol), symbol)):
        pattern = r"\s*".join(map(re.escape, symbol.split()))
        is_letters = symbol.isalpha() and symbol != currency
        if is_letters and len(symbol) > 1:
            pattern += r"s?\.?"  # people give an abbreviation a plural, or a full stop
        before.append(pattern)
        # A single letter after a figure can be a multiplier: 500K is not 500.
        if not (is_letters and len(symbol) == 1):
            after.append(pattern)
    return re.compile(rf"^(?:{'|'.join(before)})\s*|\s*(?:{'|'.join(after)})$", re.IGNORECASE)


def _symbols(currency: str) -> set[str]:
    """Its symbols in international English, and in the languages of the countries that use it."""
    territories = map(str, Locale("en").territories)
    countries = [code for code in territories if currency in get_territory_currencies(code)]
    locales = [
        f"{language}_{country}"
        for country in countries
        for language in ("en", *get_official_languages(country, de_facto=True))
    ]
    return {
        get_currency_symbol(currency, locale).strip(_RIGHT_TO_LEFT_MARK)
        for locale in ("en", "en_001", *filter(exists, locales))
    }
