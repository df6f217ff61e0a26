"""Reads a provider's JSON without trusting its shape."""

import json
from decimal import Decimal

Document = dict[str, object]


def parse(body: bytes) -> Document:
    """Returns the JSON object in `body`, with exact decimals. Any other body gives an empty object."""
    try:
        return section(json.loads(body, parse_float=Decimal))
    except (ValueError, ArithmeticError, RecursionError):
        return {}


def section(value: object, *path: str) -> Document:
    """Returns the nested object at `path`, or an empty object if there is none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
