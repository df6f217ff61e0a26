"""Reads phone numbers as people write them."""

import re

import phonenumbers

# Contact apps put invisible direction marks around a number, and word processors change its dashes.
_PUNCTUATION = re.compile(r"[\s().\-\u2010-\u2015\u200e\u200f\u202a-\u202e]")


def national_number(text: str, region: str) -> str | None:
    """Returns the digits after the country code, or None if the text is not a number in that region.

    `region` is a two-letter country code. The provider should then check that the prefix is one of its own.
    """
    written = _PUNCTUATION.sub("", text)
    try:
        # People write 00 before a country code even where the official prefix is another one.
        number = phonenumbers.parse(re.sub("^00", "+", written), region)
    except phonenumbers.NumberParseException:
        return None
    country_code = phonenumbers.country_code_for_region(region)
    if number.country_code != country_code or not phonenumbers.is_possible_number(number):
        return None
    # The library is forgiving: it turns letters into keypad digits, and drops extensions and stray zeros.
    # Any such guess could pay a stranger, so we check that it removed nothing but the usual prefixes.
    national = phonenumbers.national_significant_number(number)
    trunk_prefix = phonenumbers.ndd_prefix_for_region(region, True) or ""
    exact = re.fullmatch(rf"((\+|00)?{country_code})?({trunk_prefix})?{national}", written)
    return national if exact else None
