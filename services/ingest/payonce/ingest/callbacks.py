"""Receives providers' callbacks at /callbacks. A path may contain a secret, so paths are never logged."""

from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import Counter

from payonce.ingest.intake import Intake
from payonce.providers.interface import CallbackReader, ForgedCallback
from payonce.runtime.http.bodies import read_body
from payonce.runtime.http.problems import Problem

_CALLBACKS = Counter("payonce_callbacks_total", "Providers' callbacks", ["name", "result"])


def router(intake: Intake, readers: Mapping[str, CallbackReader]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.api_route("/callbacks/{address:path}", methods=["POST", "PUT"])
    async def receive(address: str, request: Request) -> Response:
        name, _, path = address.partition("/")
        if (reader := readers.get(name)) is None:
            raise Problem(404, "not_found", "No provider's callbacks are set up under this name.")
        if request.method not in reader.methods:
            allowed = ", ".join(reader.methods)
            raise Problem(405, "method_not_allowed", f"Use {allowed}.", headers={"Allow": allowed})
        try:
            results = reader.read_callback(path, request.headers, await read_body(request))
        except ForgedCallback as error:
            _CALLBACKS.labels(name, "forged").inc()
            raise Problem(403, "forged_callback", str(error)) from None
        if results:
            await intake.report(results)
        _CALLBACKS.labels(name, "accepted" if results else "ignored").inc()
        return JSONResponse(reader.reply)

    return routes
