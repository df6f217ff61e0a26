"""Reads request bodies. Their size is limited, and their numbers are never converted to floats."""

from collections.abc import Callable, Coroutine
from decimal import Decimal
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, PlainValidator, WithJsonSchema
from starlette.requests import ClientDisconnect

from payonce.runtime.exact_json import parse_exactly
from payonce.runtime.http.problems import MEDIA_TYPE, Problem, ProblemBody, invalid_fields
from payonce.runtime.http.queries import KnownParameters
from payonce.schemas.base import Model

MAX_BODY_BYTES = 512 * 1024


class Body(Model):
    """What a client sends. A misspelt field is refused, since ignoring it could change a payment."""

    model_config = ConfigDict(extra="forbid")


def _check_amount_type(value: object) -> Decimal | int | str:
    if isinstance(value, bool) or not isinstance(value, Decimal | int | str):
        raise ValueError("the amount must be a number or a string")
    return value


# An amount in major units. Convert it with `money.to_minor` once the currency is known.
Amount = Annotated[
    Decimal | int | str,
    PlainValidator(_check_amount_type),
    WithJsonSchema({"type": ["number", "string"], "examples": ["125.50"]}),
]


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise Problem(413, "body_too_large", f"The body must be at most {limit:,} bytes.")
    except ClientDisconnect:
        raise Problem(400, "incomplete_body", "The connection closed before the body ended.") from None
    return bytes(body)


def reply(content: BaseModel, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Sends a model as JSON, without FastAPI validating it again. Name its type in `response_model`."""
    return Response(content.model_dump_json(), status, headers, "application/json")


class _ExactRequest(Request):
    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            self._body = await read_body(self)
        return self._body

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            body = await self.body()
            try:
                self._json = parse_exactly(body)
            except ValueError as error:
                raise Problem(400, "invalid_json", f"The body is not valid JSON: {error}") from None
        return self._json


async def _refuse_fields(request: _ExactRequest) -> None:
    """Refuses a body on a route that takes none. It allows `{}` and `null`, which many clients send."""
    given = await request.json() if await request.body() else None
    if given not in (None, {}):
        names = given if isinstance(given, dict) else ["body"]
        raise invalid_fields(dict.fromkeys(names, "This route takes no fields in its body."))


class _ExactRoute(APIRoute):
    """A route that refuses any query parameter or body that it would ignore. All /api routes use it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, parameters = super().get_route_handler(), KnownParameters(self)

        async def handle_exactly(request: Request) -> Response:
            request = _ExactRequest(request.scope, request.receive)
            parameters.check(request.query_params)
            if not self.body_field:
                await _refuse_fields(request)
            elif "json" not in request.headers.get("content-type", "json"):
                raise Problem(
                    415, "unsupported_media_type", "Send JSON, with Content-Type: application/json."
                )
            return await handle(request)

        return handle_exactly


def api_router(tag: str, prefix: str = "/api") -> APIRouter:
    problem = {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": ProblemBody.model_json_schema()}},
    }
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=_ExactRoute, responses={"4XX": problem, "503": problem}
    )
