"""/callbacks: what providers tell us unasked. A path holds a credential, so none is ever logged."""

from collections.abc import Mapping

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import Counter

from payonce.ingest.intake import Intake
from payonce.providers.interface import CallbackReader, ForgedCallback
from payonce.runtime.http.bodies import read_body
from payonce.runtime.http.problems import Problem

_CALLBACKS = Counter("payonce_callbacks_total", "Providers' callbacks", ["name", "result"])
# Daraja's words for "received". Increase reads only the status.
_RECEIVED = {"ResultCode": 0, "ResultDesc": "Accepted"}


def router(intake: Intake, readers: Mapping[str, CallbackReader]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.post("/callbacks/{address:path}")
    async def receive(address: str, request: Request) -> Response:
        name, _, path = address.partition("/")
        if name not in readers:
            raise Problem(404, "not_found", "No provider's callbacks are set up under this name.")
        try:
            result = readers[name].read_callback(path, request.headers, await read_body(request))
        except ForgedCallback as error:
            _CALLBACKS.labels(name, "forged").inc()
            raise Problem(403, "forged_callback", str(error)) from None
        if result:
            await intake.report(result)
        _CALLBACKS.labels(name, "accepted" if result else "ignored").inc()
        return JSONResponse(_RECEIVED)

    return routes
