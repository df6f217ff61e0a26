"""Reads phone numbers as people write them."""

import re

import phonenumbers

# Contact apps put invisible direction marks around a number, and word processors change its dashes.
_PUNCTUATION = re.compile(r"[\s().\-\u2010-\u2015\u200e\u200f\u202a-\u202e]")
# The library would also turn letters into keypad digits, and drop an extension. Either could pay a stranger.
_DIGITS = re.compile(r"\+?[0-9]{5,20}")


def national_number(text: str, region: str) -> str | None:
    """Returns the digits after the country code, or None if the text is not a number in that region.

    `region` is a two-letter country code. The provider should then check that the prefix is one of its own.
    """
    digits = _PUNCTUATION.sub("", text)
    if not _DIGITS.fullmatch(digits):
        return None
    try:
        # People write 00 before a country code even where the official prefix is another one.
        number = phonenumbers.parse(re.sub("^00(?!0)", "+", digits), region)
    except phonenumbers.NumberParseException:
        return None
    in_region = number.country_code == phonenumbers.country_code_for_region(region)
    if not in_region or not phonenumbers.is_possible_number(number):
        return None
    return phonenumbers.national_significant_number(number)
