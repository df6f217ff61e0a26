"""Parses JSON from outside Payonce. Numbers are never converted to floats, so amounts stay exact."""

import json
from decimal import Decimal
from typing import Any, NoReturn


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same field twice")
    return members


# `json.loads` would build this again for every document.
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse_constant, object_pairs_hook=_object)


def parse_exactly(document: bytes) -> Any:
    """A number with a fraction becomes a Decimal. Raises ValueError, which says what is wrong."""
    try:
        return _DECODER.decode(document.decode(json.detect_encoding(document), "surrogatepass"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ArithmeticError:
        raise ValueError("it has a number that is out of range") from None
