"""A reconciliation from start to finish."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta

from payonce.mpesa.constants import NAIROBI
from payonce.providers.interface import RecordKeeper, Session
from payonce.providers.registry import open_sessions
from payonce.reconciliation.applying import Applying, apply_findings
from payonce.reconciliation.chain import check_chain
from payonce.reconciliation.listing import load_list
from payonce.reconciliation.report import (
    MOST_DIFFERENCES,
    MOST_OWN_MOVES,
    Coverage,
    Difference,
    LastRun,
    Report,
)
from payonce.reconciliation.shortcodes import StatementSettings, kinds_of
from payonce.reconciliation.stated import compare_statements
from payonce.reconciliation.statement import Statement
from payonce.reconciliation.topics import Replay
from payonce.reconciliation.workspace import SQL, Progress, Workspace, open_workspace
from payonce.runtime.admin import Admin
from payonce.runtime.database import Connection, Database, fetch_one
from payonce.runtime.errors import Fatal
from payonce.runtime.settings import Settings
from payonce.runtime.topic_checks import check_cluster
from payonce.schemas.base import utc_now

_ALMOST_A_DAY = timedelta(days=1, microseconds=-1)
_CHECKS = (
    "check_requests",
    "check_every_payment_was_requested",
    "check_payments",
    "check_statuses",
    "check_bookings",
    "check_journals",
    "check_balances",
)


async def reconcile(
    settings: Settings,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    statements: Sequence[Statement] = (),
    apply: Applying | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Report:
    """Safe beside live traffic. It reads the providers' settings from the environment.

    Without `apply`, it changes nothing but the record of the last run. With it, the differences are
    those found before anything was applied. Raises Outage unless the processor and the ledger are running.
    """
    if since and until and since >= until:
        raise Fatal("The range must start before it ends.")
    if apply and not statements:
        raise Fatal("There is nothing to apply without a statement.")
    if statements:
        # A statement's days are Nairobi's. A range cut at another midnight would miss some hours of each.
        since, until = since and _start_of_day(since), until and _start_of_day(until + _ALMOST_A_DAY)
    started_at, mpesa = utc_now(), StatementSettings.of("mpesa")
    stated = [(statement, kinds_of(statement, mpesa)) for statement in statements]
    async with (
        Database(settings.database_url.get_secret_value(), "recovery", size=2) as database,
        database.session() as connection,
        open_sessions(settings, database) as providers,
    ):
        await check_cluster(connection, "recovery", Admin(settings.kafka))
        work = await open_workspace(connection, since, until, progress)
        [sizes] = await work.fetch("sizes")
        replay = Replay(settings.kafka, work)
        await _check_ourselves(database, work, replay, sizes["journals"])

        coverage = await _load_lists(database, work, providers)
        listed = list(coverage)
        findings = None
        if listed or stated:
            await _find_moving(settings, work, replay)
            if stated:
                findings = await compare_statements(work, stated)
                coverage[findings.coverage.provider] = findings.coverage
            await work.run("check_movements", listed=listed)
        for name in {*providers, *sizes["providers"]} - set(coverage):
            why = "No statement was given." if name in providers else "It is not configured here."
            coverage[name] = Coverage(provider=name, compared=False, note=why)
        applied = await apply_findings(database, work, findings, apply) if findings and apply else None

        counts = {row["kind"]: row["count"] for row in await work.fetch("counts")}
        own_moves = findings.own_moves if findings else []
        report = Report(
            started_at=started_at,
            since=since,
            until=until,
            payments=sizes["payments"],
            journals=sizes["journals"],
            records=replay.records,
            in_flight=(await work.fetch("in_flight"))[0]["count"],
            difference_count=sum(counts.values()),
            counts=counts,
            differences=[
                Difference(**row) for row in await work.fetch("differences", limit=MOST_DIFFERENCES)
            ],
            providers=[coverage[name] for name in sorted(coverage)],
            own_move_count=len(own_moves),
            own_moves=own_moves[:MOST_OWN_MOVES],
            applied=applied,
            finished_at=utc_now(),
        )
        await work.run("remember_run", finished_at=report.finished_at, differences=report.difference_count)
    return report


async def last_run(connection: Connection) -> LastRun | None:
    row = await fetch_one(connection, SQL["last_run"])
    return LastRun(**row) if row else None


def _start_of_day(moment: datetime) -> datetime:
    return datetime.combine(moment.astimezone(NAIROBI), time.min, NAIROBI)


async def _check_ourselves(database: Database, work: Workspace, replay: Replay, journals: int) -> None:
    await replay.load_history()
    # Hashing is this process's work and comparing is Postgres's, so they go side by side.
    chain = asyncio.create_task(check_chain(database, work, journals))
    try:
        for done, check in enumerate(_CHECKS, start=1):
            await work.run(check)
            work.progress("Comparing topics, payments and books", done, len(_CHECKS))
        await chain
    finally:
        chain.cancel()


async def _load_lists(
    database: Database, work: Workspace, providers: Mapping[str, Session]
) -> dict[str, Coverage]:
    coverage = {}
    for name, provider in providers.items():
        if isinstance(provider, RecordKeeper):
            coverage[name] = await load_list(database, work, provider, provider)
            await work.analyze("movements")
            if coverage[name].compared:
                await work.run("check_listed", provider=name)
    return coverage


async def _find_moving(settings: Settings, work: Workspace, replay: Replay) -> None:
    """Runs after the providers' records are read, so that it knows of every payment that they can name."""
    await replay.load_unjudged()
    # No offset says how far a provider's callback has come. Two status queries would have fetched the answer.
    patience = max(60, settings.lease_seconds + sum(settings.recovery_schedule_seconds[:2]))
    await work.run("find_moving", answers_due=utc_now() - timedelta(seconds=patience))
    await work.analyze("unjudged_successes", "moving")
