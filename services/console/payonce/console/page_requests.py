"""What every page shares: who is asking, the check of a form's origin, safe headers, and errors as pages."""

import hmac
import re
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from payonce.console import sessions
from payonce.console.kafka_watch import Watch
from payonce.console.sessions import SQL, Notice
from payonce.recovery.case_service import CaseService
from payonce.recovery.connector_service import ConnectorService
from payonce.runtime.database import fetch_all
from payonce.runtime.errors import Outage
from payonce.runtime.http.bodies import MAX_BODY_BYTES, read_body
from payonce.runtime.http.problems import Problem
from payonce.runtime.outbox import reading
from payonce.runtime.settings import Settings
from payonce.runtime.telemetry import log

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

COOKIE = "payonce_session"
PAGE_SIZE = 50

_LOCAL_ADDRESS = re.compile(r"/(?!/)[\w./?&=%+~-]*", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Console:
    settings: Settings
    case_service: CaseService
    connectors: ConnectorService
    watch: Watch
    templates: Environment


@dataclass
class Visit:
    """One request. Until `signed_in` has passed it, it has no operator."""

    request: Request
    console: Console
    token: str
    operator: str = ""
    notice: Notice | None = None
    away: list[str] = field(default_factory=list)  # the services that could not be read

    @property
    def case_service(self) -> CaseService:
        return self.console.case_service

    def query(self, shape: type[M]) -> M:
        """A browser sends every field of a filter, so a blank one means "any"."""
        given = {name: value.strip() for name, value in self.request.query_params.items()}
        return shape.model_validate({name: value for name, value in given.items() if value})

    async def form(self, limit: int = MAX_BODY_BYTES) -> FormData:
        """The only way to a form's fields, so that no action can skip the check of where it came from."""
        body = await read_body(self.request, limit)

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        form = await Request(self.request.scope, receive).form(max_files=1)
        if not hmac.compare_digest(str(form.get("csrf")).encode(), sessions.csrf_token(self.token).encode()):
            detail = "This form is from another site or an earlier sign-in. Reload the page and try again."
            raise Problem(403, "bad_csrf_token", detail)
        return form

    async def rows(self, owner: str, query: str, /, **parameters: Any) -> list[dict[str, Any]]:
        async with reading(self.case_service.database, owner) as connection:
            # A plan made for one account or batch can be a thousand times too slow for the next.
            return await (await connection.execute(SQL[query], parameters, prepare=False)).fetchall()

    async def operators(self) -> list[str]:
        async with self.case_service.database.connection() as connection:
            return [row["holder"] for row in await fetch_all(connection, SQL["operators"])]

    async def unless_away(self, service: str, read: Awaitable[T]) -> T | None:
        """None, and a banner on the page, if the service cannot be read now."""
        try:
            return await read
        except Outage:
            if service not in self.away:
                self.away.append(service)
            return None

    def link(self, path: str | None = None, /, **changes: object) -> str:
        """This page's address, or another with the same query, with some of the query changed."""
        merged = {**self.request.query_params, "cursor": None, **changes}
        query = urlencode({name: value for name, value in merged.items() if value})
        return (path or self.request.url.path) + (f"?{query}" if query else "")

    def page(self, template: str, status: int = 200, /, **shown: Any) -> Response:
        csrf = sessions.csrf_token(self.token)
        html = self.console.templates.get_template(f"{template}.html").render(visit=self, csrf=csrf, **shown)
        return HTMLResponse(html, status)

    async def done(self, address: str, notice: Notice) -> Response:
        """Ends an action with a redirect, so that a reload does not repeat it."""
        await sessions.set_notice(self.case_service.database, self.token, notice)
        return RedirectResponse(address, HTTPStatus.SEE_OTHER)


class _SignInFirst(Exception):
    pass


async def _anyone(request: Request) -> Visit:
    visit: Visit = request.state.visit
    return visit


async def _signed_in(request: Request) -> Visit:
    visit = await _anyone(request)
    session = await sessions.find_session(visit.case_service.database, visit.token)
    if session is None:
        raise _SignInFirst
    visit.operator, notice = session
    # A refresh from another tab must not swallow it.
    if notice and request.method == "GET" and "x-refresh" not in request.headers:
        visit.notice = notice
        await sessions.set_notice(visit.case_service.database, visit.token, None)
    return visit


Anyone = Annotated[Visit, Depends(_anyone)]
SignedIn = Annotated[Visit, Depends(_signed_in)]


def filled(form: FormData) -> dict[str, str]:
    return {name: value.strip() for name, value in form.items() if isinstance(value, str) and value.strip()}


def local_address(given: object, otherwise: str = "/") -> str:
    """Where to go next, unless a browser could take it for another site."""
    return given if isinstance(given, str) and _LOCAL_ADDRESS.fullmatch(given) else otherwise


async def _answer(visit: Visit, answering: Awaitable[Response]) -> Response:
    try:
        return await answering
    except _SignInFirst:
        back = urlencode({"next": visit.link() if visit.request.method == "GET" else "/"})
        return RedirectResponse(f"/sign-in?{back}", HTTPStatus.SEE_OTHER)
    except (ValidationError, RequestValidationError) as error:
        fault = error.errors()[0]
        name = next((part for part in reversed(fault["loc"]) if isinstance(part, str)), "form")
        why = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "string_pattern_mismatch":
            why = "it is incomplete, or has a character that does not belong"
        status, detail = 422, f"Check the {name.replace('_', ' ')}: {why}."
    except HTTPException as error:
        status, detail = error.status_code, error.detail
    except Outage as outage:
        log.warning("answered 503", cause=str(outage))
        status, detail = 503, "A store or service is away. Try again in a moment."
        if visit.request.method == "POST":
            detail += " What you asked for may have been done, so look before you repeat it."
    return visit.page("error", status, status=status, detail=detail)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            token = request.cookies.get(COOKIE) or sessions.new_token()
            visit = request.state.visit = Visit(request, request.app.state.console, token)
            response = await _answer(visit, handle(request))
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle_as_page


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)
