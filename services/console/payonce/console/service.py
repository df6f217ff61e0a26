"""`payonce run console`: the operators' web pages. This process needs no provider credentials."""

from functools import partial
from pathlib import Path

from fastapi.staticfiles import StaticFiles
from prometheus_client import Gauge

from payonce.console import access, batches, cases, overview, payments, uploads, wallets
from payonce.console.kafka_figures import KafkaFigures
from payonce.console.page_requests import Console
from payonce.console.readiness import report_readiness
from payonce.console.templating import templates
from payonce.providers.registry import configured_connectors
from payonce.reconciliation import last_run
from payonce.recovery.case_service import CaseService
from payonce.recovery.connector_service import ConnectorService
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process

PAGES = (access, overview, cases, payments, batches, wallets, uploads)

_DIFFERENCES = Gauge("payonce_reconciliation_differences", "Differences that the last reconciliation found")
_RECONCILED = Gauge("payonce_reconciliation_timestamp_seconds", "When the last one finished, or 0")


async def serve(process: Process) -> None:
    settings = process.settings
    database = await process.enter(
        Database(settings.database_url.get_secret_value(), "recovery", role="console")
    )
    report_readiness(process, database)
    process.keep_running("gauges", partial(_measure_reconciliation, database), pause=15)
    app = serve_http(process, database)
    app.state.console = Console(
        settings,
        CaseService(database, settings.require_second_operator),
        ConnectorService(database, configured_connectors()),
        KafkaFigures(process, database),
        templates(settings.time_zone),
    )
    for pages in PAGES:
        app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))


async def _measure_reconciliation(database: Database) -> None:
    async with database.connection() as connection:
        if run := await last_run(connection):
            _DIFFERENCES.set(run.differences)
            _RECONCILED.set(run.finished_at.timestamp())
