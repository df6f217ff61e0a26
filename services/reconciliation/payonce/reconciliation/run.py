"""Runs a reconciliation from start to finish."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import datetime, timedelta

from payonce.providers.interface import AnyConnector, RecordKeeper, Session
from payonce.providers.registry import configured_connectors, open_sessions
from payonce.reconciliation.applying import Applying, apply_statements
from payonce.reconciliation.changed_accounts import find_changed_accounts
from payonce.reconciliation.hash_chain import check_chain
from payonce.reconciliation.provider_lists import load_list
from payonce.reconciliation.report import (
    MOST_DIFFERENCES,
    MOST_OWN_MOVES,
    Coverage,
    Difference,
    LastRun,
    Report,
)
from payonce.reconciliation.statement_comparison import StatementResult, compare_statements
from payonce.reconciliation.statement_files import ConnectorStatement
from payonce.reconciliation.statement_periods import widen_to_whole_days
from payonce.reconciliation.topic_replay import Replay
from payonce.reconciliation.workspace import SQL, Progress, Workspace, open_workspace
from payonce.runtime.admin import Admin
from payonce.runtime.database import Connection, Database, fetch_one
from payonce.runtime.errors import Fatal
from payonce.runtime.settings import Settings
from payonce.runtime.topic_checks import check_cluster
from payonce.schemas.base import utc_now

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
    statements: Sequence[ConnectorStatement] = (),
    ask_providers: bool = True,
    database_role: str = "recovery",
    apply: Applying | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> Report:
    """It is safe beside live traffic. It reads the connectors' settings from the environment.

    Without `ask_providers`, it needs no credentials and reads no provider's list.
    Without `apply`, it changes nothing but the record of the last run. With it, the differences are
    those found before anything was applied. Raises Outage unless the processor and the ledger are running.
    """
    if since and until and since >= until:
        raise Fatal("The range must start before it ends.")
    if apply and not statements:
        raise Fatal("There is nothing to apply without a statement.")
    if statements:
        since, until = widen_to_whole_days(since, until, {one.reader.time_zone for one in statements})
    started_at, connectors = utc_now(), configured_connectors()
    async with (
        Database(
            settings.database_url.get_secret_value(), "recovery", role=database_role, size=2
        ) as database,
        database.session() as connection,
        AsyncExitStack() as opened,
    ):
        sessions = (
            await opened.enter_async_context(open_sessions(settings, database)) if ask_providers else {}
        )
        await check_cluster(connection, "recovery", Admin(settings.kafka))
        work = await open_workspace(connection, since, until, progress)
        [sizes] = await work.fetch("sizes")
        replay = Replay(settings.kafka, work)
        await _check_our_own_records(database, work, replay, sizes["journals"])

        coverage: list[Coverage] = []
        results: list[StatementResult] = []
        changed_accounts: Mapping[str, int] = {}
        if statements or any(isinstance(session, RecordKeeper) for session in sessions.values()):
            changed_accounts = await find_changed_accounts(work, connectors)
            coverage += await _load_lists(database, work, sessions)
            await _find_in_flight(settings, work, replay)
            if statements:
                results = await compare_statements(work, statements)
                coverage += [one for result in results for one in result.coverage]
            await work.run("check_movements")
        applied = await apply_statements(database, work, results, apply) if apply else None

        left_out = {*connectors, *sizes["connectors"]} - {one.provider for one in coverage}
        for name in left_out:
            why = _why_left_out(connectors.get(name), ask_providers)
            coverage.append(Coverage(provider=name, compared=False, note=why))
        counts = {row["kind"]: row["count"] for row in await work.fetch("counts")}
        own_moves = [move for result in results for move in result.own_moves]
        report = Report(
            started_at=started_at,
            since=since,
            until=until,
            payments=sizes["payments"],
            journals=sizes["journals"],
            records=replay.records,
            in_flight=(await work.fetch("count_in_flight"))[0]["count"],
            difference_count=sum(counts.values()),
            counts=counts,
            differences=[
                Difference(**row) for row in await work.fetch("differences", limit=MOST_DIFFERENCES)
            ],
            providers=_merge_by_connector(coverage, changed_accounts),
            own_move_count=len(own_moves),
            own_moves=own_moves[:MOST_OWN_MOVES],
            applied=applied,
            finished_at=utc_now(),
        )
        # A run that could not ask for a connector's list must not clear the alerts of a run that did.
        with_statements = {name for name, one in connectors.items() if one.statement_reader_class}
        if ask_providers or left_out <= with_statements:
            await work.run(
                "remember_run", finished_at=report.finished_at, differences=report.difference_count
            )
    return report


async def last_run(connection: Connection) -> LastRun | None:
    row = await fetch_one(connection, SQL["last_run"])
    return LastRun(**row) if row else None


def _why_left_out(connector: AnyConnector | None, ask_providers: bool) -> str:
    if connector is None:
        return "It is not configured here."
    if connector.statement_reader_class:
        return "No statement was given."
    if ask_providers:
        return "Its provider has neither a list nor statements that Payonce can read."
    return (
        "It has no statements, and this run had no credentials to ask for its list. Run `payonce reconcile`."
    )


def _merge_by_connector(coverage: Sequence[Coverage], changed_accounts: Mapping[str, int]) -> list[Coverage]:
    """A connector may have a list and several groups of statements. The report has one entry for them all."""
    merged = []
    for name in sorted({one.provider for one in coverage}):
        parts = [one for one in coverage if one.provider == name]
        notes, compared = [one.note for one in parts], all(one.compared for one in parts)
        if compared and (count := changed_accounts.get(name)):
            notes.append(f"Payments made with an earlier URL or account, which need not be there: {count:,}.")
        lines = sum(one.lines for one in parts)
        merged.append(Coverage(provider=name, compared=compared, lines=lines, note=" ".join(notes)))
    return merged


async def _check_our_own_records(database: Database, work: Workspace, replay: Replay, journals: int) -> None:
    await replay.load_history()
    # This process works out the hashes while Postgres runs the comparisons.
    chain = asyncio.create_task(check_chain(database, work, journals))
    try:
        for done, check in enumerate(_CHECKS, start=1):
            await work.run(check)
            work.progress("Comparing topics, payments and books", done, len(_CHECKS))
        await chain
    finally:
        chain.cancel()


async def _load_lists(database: Database, work: Workspace, sessions: Mapping[str, Session]) -> list[Coverage]:
    coverage = []
    for name, session in sessions.items():
        if isinstance(session, RecordKeeper):
            coverage.append(await load_list(database, work, session, session))
            await work.analyze("movements")
            if coverage[-1].compared:
                await work.run("check_list_has_payments", connector=name)
    return coverage


async def _find_in_flight(settings: Settings, work: Workspace, replay: Replay) -> None:
    """This must run after the lists are read, so that it knows of every payment that they can name."""
    await replay.load_unjudged()
    # No offset shows a callback that is still at the provider. So we allow the time of two status queries.
    patience = max(60, settings.lease_seconds + sum(settings.recovery_schedule_seconds[:2]))
    await work.run("find_in_flight", answers_due=utc_now() - timedelta(seconds=patience))
    await work.analyze("unjudged_successes", "in_flight")
