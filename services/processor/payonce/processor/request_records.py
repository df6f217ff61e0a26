"""Parses the records on the request topics, which may come from producers in any language. No I/O."""

import json
from decimal import Decimal
from typing import Any

from confluent_kafka import Message
from pydantic import TypeAdapter, ValidationError

from payonce.processor.refusals import InvalidRecord
from payonce.runtime.exact_json import parse_exactly
from payonce.runtime.records import describe
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.requests import PaymentRequested, Request

_REQUESTS: TypeAdapter[Request] = TypeAdapter(Request)
_UUID: TypeAdapter[str] = TypeAdapter(Uuid)
_SLUG: TypeAdapter[str] = TypeAdapter(Slug)
_WHOLE_NUMBERS = ("schemaVersion", "amountMinor")
_NULL_MEANS_DEFAULT = ("schemaVersion", "description")  # the other optional fields may be None
_NOT_COMPARED = {"metadata", "description", "reference", "settlementDate", "settlement_date"}


def read_request(message: Message) -> Request | InvalidRecord:
    return parse_request(message.value() or b"")


def parse_request(record: bytes) -> Request | InvalidRecord:
    try:
        return _REQUESTS.validate_python(_normalise(parse_exactly(record)), extra="forbid")
    except ValidationError as error:
        cause = describe(error)
        if any(item["type"] == "extra_forbidden" for item in error.errors()):
            cause += ". Check the spelling, or put your own fields in `metadata`."
    except ValueError as error:
        cause = f"The record is not valid JSON: {error}"
    return _parse_partly(record, cause)


def _parse_partly(record: bytes, cause: str) -> Request | InvalidRecord:
    """Reads what it can from an invalid record: which payment it is about, and that payment's terms."""
    try:
        fields = _normalise(json.loads(record, parse_float=Decimal))
    except (ValueError, ArithmeticError, RecursionError):
        return InvalidRecord(cause)
    try:
        request = _REQUESTS.validate_python({name: fields[name] for name in fields.keys() - _NOT_COMPARED})
    except ValidationError:
        return InvalidRecord(
            cause,
            _valid_or_none(_UUID, fields.get("paymentId")),
            _valid_or_none(_SLUG, fields.get("merchantId")),
        )
    if not isinstance(request, PaymentRequested):
        return request  # accept the cancel, because refusing it would let its payment be sent
    return InvalidRecord(cause, request.payment_id, request.merchant_id, request)


def _normalise(fields: object) -> dict[str, Any]:
    """Accepts two habits of other languages' JSON writers.

    Java and .NET write a null for each empty field, and some languages write 150000 as 150000.0.
    """
    if not isinstance(fields, dict):
        raise ValueError("it is not an object")
    for name in _NULL_MEANS_DEFAULT:
        if fields.get(name, "") is None:
            del fields[name]
    for name in _WHOLE_NUMBERS:
        number = fields.get(name)
        # The size is checked first, since 1e999999999 is a valid JSON number.
        if isinstance(number, Decimal) and 0 <= number.adjusted() < 20 and number == int(number):
            fields[name] = int(number)
    return fields


def _valid_or_none(kind: TypeAdapter[str], value: object) -> str | None:
    try:
        return kind.validate_python(value)
    except ValidationError:
        return None
