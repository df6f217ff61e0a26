"""Errors as RFC 9457 replies, each with a stable `code`."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ConfigDict
from starlette.exceptions import HTTPException

from payonce.runtime.errors import Outage
from payonce.runtime.telemetry import log
from payonce.schemas.base import Model

MEDIA_TYPE = "application/problem+json"
_MOST_ERRORS = 1000  # enough for every field of a full batch


class ProblemBody(Model):
    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str
    detail: str
    field: str | None = None


class Problem(HTTPException):
    """Raise it to send an error reply.

    `members` are added to the body unchanged, so write their names in camelCase.
    """

    def __init__(
        self, status: int, code: str, detail: str, *, headers: Mapping[str, str] | None = None, **members: Any
    ) -> None:
        super().__init__(status, detail, headers)
        self.title = HTTPStatus(status).phrase
        self.code = code
        self.members = members

    def body(self) -> str:
        fixed = {"type": "about:blank", "title": self.title, "status": self.status_code}
        return json.dumps(fixed | {"code": self.code, "detail": self.detail} | self.members)

    def response(self) -> Response:
        return Response(self.body(), self.status_code, self.headers, MEDIA_TYPE)


def invalid(errors: list[dict[str, Any]]) -> Problem:
    """Makes a 422 reply that describes the first error, and lists all of them in `errors`.

    Each error must have a `code`, a `field` and a `detail`.
    """
    first = dict(errors[0])
    code, detail = first.pop("code"), first.pop("detail")
    return Problem(422, code, f"{first['field']}: {detail}", **first, errors=errors[:_MOST_ERRORS])


def invalid_fields(details: Mapping[str, str]) -> Problem:
    """Makes a 422 reply. `details` maps each field, as the client named it, to what is wrong with it."""
    return invalid(
        [{"code": "invalid_field", "field": name[:200], "detail": detail} for name, detail in details.items()]
    )


def field_errors(
    errors: Sequence[Mapping[str, Any]], given: object, within: str = ""
) -> list[dict[str, Any]]:
    """Converts pydantic's errors for `invalid`. The client sent the value `given` in the field `within`."""
    return [_field_error(error, error["loc"], given, within) for error in errors[:_MOST_ERRORS]]


def _field_error(
    error: Mapping[str, Any], path: Sequence[str | int], given: object, field: str
) -> dict[str, Any]:
    """Describes one error, with the field's name as the client wrote it and the id of its payment."""
    described = {"code": "invalid_field", "detail": error["msg"].removeprefix("Value error, ")}
    for part in path:
        field += f"[{part}]" if isinstance(part, int) else f".{part}"
        if isinstance(given, dict):
            if isinstance(given.get("paymentId"), str):
                described["paymentId"] = given["paymentId"][:64]
            given = given.get(part)
        elif isinstance(given, list) and isinstance(part, int):
            given = given[part]
    return described | {"field": field.lstrip(".")[:200]}


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def _refused(_: Request, error: HTTPException) -> Response:
        if not isinstance(error, Problem):
            code = HTTPStatus(error.status_code).name.lower()
            error = Problem(error.status_code, code, error.detail, headers=error.headers)
        return error.response()

    @app.exception_handler(RequestValidationError)
    async def _invalid(_: Request, error: RequestValidationError) -> Response:
        # A location starts with a part such as "body" or "query". Drop that part, unless it is the only one.
        errors = [one | {"loc": one["loc"][1:] or one["loc"]} for one in error.errors()[:_MOST_ERRORS]]
        return invalid(field_errors(errors, error.body)).response()

    @app.exception_handler(Outage)
    async def _unavailable(_: Request, outage: Outage) -> Response:
        log.warning("answered 503", cause=str(outage))
        detail = (
            "A store or service is away. This request may or may not have taken effect: "
            "send it again unchanged, with the same ids and Idempotency-Key."
        )
        return Problem(503, "unavailable", detail, headers={"Retry-After": "2"}).response()

    @app.exception_handler(Exception)
    async def _bug(_: Request, __: Exception) -> Response:
        detail = "Something went wrong on our side. Send the request again unchanged, with the same ids."
        return Problem(500, "internal_error", detail).response()
