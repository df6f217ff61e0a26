"""Reads a provider's JSON without trusting its shape."""

import json
from decimal import Decimal

Document = dict[str, object]


def parse(body: bytes) -> Document:
    """The object in `body`, with exact decimals. Anything else reads as an empty one."""
    try:
        return section(json.loads(body, parse_float=Decimal))
    except (ValueError, ArithmeticError, RecursionError):
        return {}


def section(value: object, *path: str) -> Document:
    """The object at `path`, or an empty one."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
