"""Each process's HTTP server. It serves health checks and metrics, and the process's API if it has one."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import uvicorn
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from payonce.runtime.database import Database
from payonce.runtime.errors import Fatal
from payonce.runtime.http.auth import Authenticator
from payonce.runtime.http.problems import answer_with_problems
from payonce.runtime.http.protocol import LimitedProtocol
from payonce.runtime.keys import KeyRing
from payonce.runtime.process import Process
from payonce.schemas.directory import Role


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Process handles the signals, so uvicorn must not


def serve_http(
    process: Process, database: Database, routers: Sequence[APIRouter] = (), roles: Sequence[Role] = ()
) -> FastAPI:
    """Serves `routers` to callers with these roles' keys. You can add routes until your next `await`."""
    settings = process.settings
    # FastAPI's documentation pages are off, because they load scripts from other sites.
    app = FastAPI(title=f"Payonce {process.name}", version=version("payonce"), docs_url=None, redoc_url=None)
    app.state.database = database
    app.state.authenticators = {
        role: Authenticator(role, KeyRing(process, database, role), settings.requests_per_key_per_second)
        for role in roles
    }
    answer_with_problems(app)
    for router in (_health(process, database), *routers):
        app.include_router(router)

    async def serve() -> None:
        config = uvicorn.Config(
            app,
            host=settings.host,
            port=settings.port,
            http=LimitedProtocol,
            ws="none",  # LimitedProtocol's limits would not apply to a WebSocket
            log_config=None,
            access_log=False,  # a callback's path is a secret
            lifespan="off",
            server_header=False,
            timeout_keep_alive=75,  # longer than a load balancer's timeout, so the balancer closes first
            timeout_graceful_shutdown=15,
        )
        server = _Server(config)
        stop = asyncio.create_task(process.stopping.wait())
        stop.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve()
        except SystemExit:
            raise Fatal(f"Cannot listen on {settings.host}:{settings.port}. Set PAYONCE_PORT.") from None

    process.keep_running("http", serve, finish=True)
    return app


def _health(process: Process, database: Database) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/healthz")
    async def alive() -> Response:
        return JSONResponse({"status": "ok"})

    @router.get("/readyz")
    async def ready() -> Response:
        checks = process.readiness | {"running": not process.stopping.is_set()}
        warnings = {"warnings": list(process.warnings.values())} if process.warnings else {}
        return JSONResponse(checks | warnings, 200 if all(checks.values()) else 503)

    @router.get("/readyz/traffic")
    async def takes_traffic() -> Response:
        """For ingest's load balancer. Without Kafka, ingest must still receive and store callbacks."""
        useful = (database.reachable or all(process.readiness.values())) and not process.stopping.is_set()
        return JSONResponse({"traffic": useful}, 200 if useful else 503)

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router
