"""`payonce run recovery`: queries providers, keeps the cases, and serves the operators' API."""

from functools import partial

from prometheus_client import Gauge
from pydantic import TypeAdapter

from payonce.directory.catch_up import start_directory_publisher
from payonce.providers.registry import open_sessions
from payonce.recovery.api import case_router, connector_router
from payonce.recovery.case_service import CaseFilter, CaseService
from payonce.recovery.case_store import apply, case_snapshot_reader, follow_payments
from payonce.recovery.checker import Checker, schedule_checks
from payonce.recovery.connector_service import ConnectorService
from payonce.recovery.console_redirect import console_redirect_router
from payonce.runtime.consumer import start_consumer
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.process import Process
from payonce.runtime.publisher import Changelog, start_publisher
from payonce.runtime.records import changelog_reader
from payonce.schemas.base import utc_now
from payonce.schemas.cases import Case
from payonce.schemas.payments import RecoveryNeeded
from payonce.schemas.topics import Topic

_OPEN = Gauge("payonce_open_cases", "Cases that wait for a person")
_OLDEST = Gauge("payonce_oldest_case_seconds", "The age of the oldest open case")
_STOPPED = Gauge(
    "payonce_provider_stopped",
    "1 while a pause, the breaker or a refused password holds calls back. `payonce providers list` says why.",
    ["provider"],
)
_QUERIES_FAILING = Gauge(
    "payonce_provider_queries_failing", "1 while status queries only probe", ["provider"]
)


async def serve(process: Process) -> None:
    settings = process.settings
    database = await process.enter(Database(settings.database_url.get_secret_value(), "recovery", size=12))
    sessions = await process.enter(open_sessions(settings, database))
    cases = CaseService(database, settings.require_second_operator)
    connectors = ConnectorService(database, {name: session.connector for name, session in sessions.items()})

    start_directory_publisher(process)
    changelog = Changelog(Topic.ESCALATED, TypeAdapter(Case), apply)
    start_publisher(process, database, changelog, needs_directory=True)
    read_need = changelog_reader(settings.kafka, Topic.NEEDS_RECOVERY, TypeAdapter(RecoveryNeeded))
    start_consumer(process, database, Topic.NEEDS_RECOVERY, read_need, schedule_checks)
    read_payment = case_snapshot_reader(settings.kafka)
    start_consumer(process, database, Topic.PAYMENT_STATUS, read_payment, follow_payments)
    for session in sessions.values():
        (await process.enter(Checker(settings, database, session))).start(process)
    process.keep_running("gauges", partial(_measure, cases, connectors), pause=15)
    routers = [case_router(cases), connector_router(connectors), console_redirect_router()]
    serve_http(process, database, routers, ["operator"])


async def _measure(case_service: CaseService, connectors: ConnectorService) -> None:
    for state in await connectors.states():
        _STOPPED.labels(state.provider).set(state.condition != "ok")
        _QUERIES_FAILING.labels(state.provider).set(state.queries_failing)
    tallies, now = await case_service.tally(CaseFilter(status="open")), utc_now()
    _OPEN.set(sum(tally.count for tally in tallies))
    _OLDEST.set(max(((now - tally.oldest_opened_at).total_seconds() for tally in tallies), default=0))
