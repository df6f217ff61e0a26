"""What every page shares: the sign-in check, the CSRF check, security headers and error pages."""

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
from payonce.console.kafka_figures import KafkaFigures
from payonce.console.readiness import is_running
from payonce.console.sessions import SQL, Banner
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
    kafka: KafkaFigures
    templates: Environment


@dataclass
class PageContext:
    """One request for a page. `operator` is empty until the sign-in has been checked."""

    request: Request
    console: Console
    token: str
    operator: str = ""
    notice: Banner | None = None
    away: list[str] = field(default_factory=list)  # the services that could not be read

    @property
    def case_service(self) -> CaseService:
        return self.console.case_service

    def query(self, shape: type[M]) -> M:
        """Validates the query string. It drops blank fields, which a browser sends for unused filters."""
        given = {name: value.strip() for name, value in self.request.query_params.items()}
        return shape.model_validate({name: value for name, value in given.items() if value})

    async def form(self, limit: int = MAX_BODY_BYTES) -> FormData:
        """Checks the CSRF token and returns the fields. Read every form here, so none skips the check."""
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
            # Not prepared, because a query plan that suits one account can be far too slow for another.
            return await (await connection.execute(SQL[query], parameters, prepare=False)).fetchall()

    async def operators(self) -> list[str]:
        async with self.case_service.database.connection() as connection:
            return [row["holder"] for row in await fetch_all(connection, SQL["operators"])]

    async def unless_away(self, service: str, read: Awaitable[T]) -> T | None:
        """Awaits `read`. If the service is away, returns None and adds a banner to the page."""
        try:
            return await read
        except Outage:
            if service not in self.away:
                self.away.append(service)
            return None

    async def require_running(self, *services: str) -> None:
        """Raises Problem, naming the service. Call it before changing anything."""
        for service in services:
            if not await is_running(self.case_service.database, service):
                detail = f"The {service} service is not running, or is catching up."
                if self.request.method == "POST":
                    detail += " Nothing was changed."
                raise Problem(503, "unavailable", f"{detail} Try again when it is back.")

    def link(self, path: str | None = None, /, **changes: object) -> str:
        """A link to `path`, or to this page. It keeps the current query, with `changes` applied."""
        merged = {**self.request.query_params, "cursor": None, **changes}
        query = urlencode({name: value for name, value in merged.items() if value})
        return (path or self.request.url.path) + (f"?{query}" if query else "")

    def page(self, template: str, status: int = 200, /, **shown: Any) -> Response:
        csrf = sessions.csrf_token(self.token)
        html = self.console.templates.get_template(f"{template}.html").render(visit=self, csrf=csrf, **shown)
        return HTMLResponse(html, status)

    async def done(self, address: str, notice: Banner) -> Response:
        """Ends an action with a redirect, so that a reload does not repeat it."""
        await sessions.set_notice(self.case_service.database, self.token, notice)
        return RedirectResponse(address, HTTPStatus.SEE_OTHER)


class _NotSignedIn(Exception):
    pass


async def _anyone(request: Request) -> PageContext:
    visit: PageContext = request.state.visit
    return visit


async def _signed_in(request: Request) -> PageContext:
    visit = await _anyone(request)
    session = await sessions.find_session(visit.case_service.database, visit.token)
    if session is None:
        raise _NotSignedIn
    visit.operator, notice = session
    # The message is shown once, so a background refresh in another tab must not use it up.
    if notice and request.method == "GET" and "x-refresh" not in request.headers:
        visit.notice = notice
        await sessions.set_notice(visit.case_service.database, visit.token, None)
    return visit


Anyone = Annotated[PageContext, Depends(_anyone)]
SignedIn = Annotated[PageContext, Depends(_signed_in)]


def filled(form: FormData) -> dict[str, str]:
    return {name: value.strip() for name, value in form.items() if isinstance(value, str) and value.strip()}


def local_address(given: object, otherwise: str = "/") -> str:
    """Returns `given` if it is a path on this site, so that a link cannot redirect to another site."""
    return given if isinstance(given, str) and _LOCAL_ADDRESS.fullmatch(given) else otherwise


async def _with_error_pages(visit: PageContext, handling: Awaitable[Response]) -> Response:
    try:
        return await handling
    except _NotSignedIn:
        back = urlencode({"next": visit.link() if visit.request.method == "GET" else "/"})
        return RedirectResponse(f"/sign-in?{back}", HTTPStatus.SEE_OTHER)
    except (ValidationError, RequestValidationError) as error:
        problem = error.errors()[0]
        name = next((part for part in reversed(problem["loc"]) if isinstance(part, str)), "form")
        why = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "string_pattern_mismatch":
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
            visit = request.state.visit = PageContext(request, request.app.state.console, token)
            response = await _with_error_pages(visit, handle(request))
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle_as_page


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)
