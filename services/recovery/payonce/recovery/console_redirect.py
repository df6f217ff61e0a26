"""Tells a browser that opens recovery's address where the console is. Recovery used to serve it."""

from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from payonce.providers.settings import BaseUrl
from payonce.runtime.settings import EnvironmentSettings, load

# The first segment of each address that an operator may have bookmarked.
_PAGES = ("sign-in", "cases", "cases.csv", "payments", "search", "batches", "wallets", "reconcile", "audit")
_ADDRESS_UNKNOWN = (
    "The Payonce console has moved. It is now a process of its own, `payonce run console`.\n"
    "Ask your administrator for its address. If PAYONCE_CONSOLE_URL is set for recovery, this page "
    "sends you there.\n"
)


class ConsoleAddress(EnvironmentSettings):
    console_url: BaseUrl | None = None


def console_redirect_router() -> APIRouter:
    console_url = load(ConsoleAddress).console_url

    async def moved(request: Request) -> Response:
        if console_url is None:
            return PlainTextResponse(_ADDRESS_UNKNOWN, HTTPStatus.GONE)
        path, query = request.scope["raw_path"].decode("latin-1"), request.url.query
        address = console_url.rstrip("/") + path + (f"?{query}" if query else "")
        text = f"The Payonce console has moved to {console_url}\n"
        return PlainTextResponse(text, HTTPStatus.TEMPORARY_REDIRECT, {"Location": address})

    router = APIRouter(include_in_schema=False)
    router.add_api_route("/", moved)
    for page in _PAGES:
        router.add_api_route(f"/{page}", moved)
        router.add_api_route(f"/{page}/{{rest:path}}", moved)
    return router
