"""Queries one connector about payments whose outcome has not arrived. Copies share the work."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from psycopg.rows import DictRow
from pydantic_core import to_json

from payonce.providers.connector_store import UNRECORDED_ACCOUNT, askable_accounts, without_source
from payonce.providers.gate_store import observe_queries, read_gate
from payonce.providers.interface import Session
from payonce.providers.queries import UNANSWERED, ask_about
from payonce.providers.turns import begin_turn, end_turn, note_password
from payonce.recovery.rules.checks import Check, CheckPlan, longest_wait, plan, plan_if_overdue
from payonce.runtime.database import (
    Connection,
    Database,
    execute,
    fetch_all,
    fetch_value,
    json_array,
    load_queries,
    uuid_array,
)
from payonce.runtime.outbox import Change, changing
from payonce.runtime.process import Process
from payonce.runtime.records import Record
from payonce.runtime.settings import Settings
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Escalation, Evidence
from payonce.schemas.payments import EXTRA_QUERY_REASON, Payment, RecoveryNeeded
from payonce.schemas.requests import Kind
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.recovery", "checks")

MOST_IN_FLIGHT = 200  # for each connector, in each copy
_GATHER_SECONDS = 0.02  # lets answers that arrive close together share a transaction
_IDLE_SECONDS = 0.25


async def schedule_checks(change: Change, records: Sequence[Record[RecoveryNeeded]]) -> None:
    needs = [record.event for record in records]
    scheduled = json_array(need for need in needs if need.reason != EXTRA_QUERY_REASON)
    await execute(change.connection, SQL["schedule"], needed=scheduled)
    await request_extra_queries(
        change.connection, [need.payment_id for need in needs if need.reason == EXTRA_QUERY_REASON]
    )


async def request_extra_queries(connection: Connection, payment_ids: Sequence[str]) -> None:
    """Asks for one extra query about each payment, as soon as the gate allows it."""
    if payment_ids:
        await execute(connection, SQL["request_extra_query"], ids=uuid_array(payment_ids))


@dataclass(frozen=True)
class _CheckUpdate:
    """The new state of one row of `checks`. The query `update_checks` reads these fields by name."""

    payment_id: str
    version: int  # the payment's version when the schedule began
    done: int
    due_at: datetime | None
    served: datetime | None = None  # the `prompted_at` of the extra query that is no longer needed
    not_before: datetime | None = None


@dataclass(frozen=True)
class _Job:
    """A check that is due, with its payment and the plan for it."""

    payment_id: str
    version: int
    check: Check
    payment: Payment | None
    plan: CheckPlan

    def carried_out(self) -> _CheckUpdate:
        return _CheckUpdate(
            self.payment_id, self.version, self.plan.done, self.plan.due_at, served=self.check.prompted_at
        )

    def postponed(self, until: datetime) -> _CheckUpdate:
        """Leaves the schedule as it is, because a query that got no answer does not use up a check."""
        return _CheckUpdate(
            self.payment_id, self.version, self.check.done, self.check.due_at, not_before=until
        )


class Checker:
    """One loop starts queries and another records their answers, so a slow query delays no other."""

    def __init__(self, settings: Settings, database: Database, session: Session) -> None:
        self._settings = settings
        self._schedule = settings.recovery_schedule_seconds
        self._database = database
        self._session = session
        self._name = session.connector.name
        self._accounts: set[str] = set()
        self._queries: dict[asyncio.Task[Evidence], _Job] = {}  # in flight, or not yet recorded
        self._answered = asyncio.Event()
        self._recorded = asyncio.Event()
        self._rechecked_for: datetime | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # It is safe to drop these queries. Their leases expire, and then they are made again.
        for query in self._queries:
            query.cancel()
        await asyncio.gather(*self._queries, return_exceptions=True)

    def start(self, process: Process) -> None:
        process.keep_running(f"{self._name} checks", self._start_queries)
        process.keep_running(f"{self._name} answers", self._record_answers)
        process.keep_running(f"{self._name} rechecks", self._recheck_after_outage, pause=2)
        process.keep_running(f"{self._name} password", self._note_password, pause=3)
        process.keep_running(f"{self._name} check times", self._reset_impossible_times, pause=5)

    async def _start_queries(self) -> None:
        room = MOST_IN_FLIGHT - len(self._queries)
        if not room:
            self._recorded.clear()
            await self._recorded.wait()
            return
        async with self._database.connection() as connection:
            if not self._accounts:
                self._accounts = set(
                    await askable_accounts(connection, self._session.connector, remember=True)
                )
            due = await fetch_value(connection, SQL["anything_due"], connector=self._name, now=utc_now())
        jobs = await self._take_jobs(room) if due else None
        if jobs is None:
            await asyncio.sleep(_IDLE_SECONDS)
        for job in jobs or ():
            if job.payment:
                query = asyncio.create_task(ask_about(self._session, job.payment))
                query.add_done_callback(lambda _: self._answered.set())
                self._queries[query] = job

    async def _record_answers(self) -> None:
        """Records all the answers that have come, in one transaction."""
        await self._answered.wait()
        self._answered.clear()
        done = [query for query in self._queries if query.done()]
        try:
            if done:
                await self._save_answers([(self._queries[query], query.result()) for query in done])
        finally:
            # If the answers could not be recorded, drop them. The queries are made again when their leases
            # expire.
            for query in done:
                del self._queries[query]
            self._recorded.set()
        await asyncio.sleep(_GATHER_SECONDS)

    async def _recheck_after_outage(self) -> None:
        """When a breaker closes, queries the escalated payments again.

        The outage may be the reason why they became cases, and the provider may be able to answer now.
        """
        async with self._database.connection() as connection:
            recovered_at = (await read_gate(connection, self._name)).recovered_at
            # Look back an hour, because an outage may have ended while this copy was down.
            if recovered_at == self._rechecked_for or recovered_at < utc_now() - timedelta(hours=1):
                return
            rows = await fetch_all(connection, SQL["escalated_payments"], connector=self._name)
            await request_extra_queries(connection, [row["payment_id"] for row in rows])
        self._rechecked_for = recovered_at
        # These queries may be throttled. The end of the throttle would close a breaker and start them all
        # again, so wait before the next round.
        await asyncio.sleep(min(300, max(self._schedule)))

    async def _note_password(self) -> None:
        """Tells the gate if this copy still has a refused password.

        The console has no credentials, so it can learn this only from the gate.
        """
        async with self._database.transaction() as connection:
            if self._session.password_digest in (await read_gate(connection, self._name)).password.refused:
                await note_password(connection, self._session)

    async def _reset_impossible_times(self) -> None:
        now = utc_now()
        furthest = now + longest_wait(self._schedule, self._settings.lease_seconds)
        soon = now + timedelta(seconds=self._schedule[0])
        async with self._database.connection() as connection:
            await execute(
                connection, SQL["reset_impossible_times"], connector=self._name, furthest=furthest, soon=soon
            )

    async def _take_jobs(self, room: int) -> list[_Job] | None:
        """Finishes the due checks that need no query. Leases and returns those that may be queried now.

        Returns None if no check is due, or if the gate allows no query.
        """
        async with changing(self._database) as change:
            connection = change.connection
            turn = await begin_turn(connection, self._session, queries=True)
            now, limit = turn.now, min(room, turn.limit)
            # The password guard may be blocking queries about payouts. Then fetch more rows, so that we reach
            # the collections behind them.
            held_back = turn.share(Kind.PAYOUT) < limit
            rows = await fetch_all(
                connection,
                SQL["lock_due"],
                connector=self._name,
                now=now,
                limit=MOST_IN_FLIGHT if held_back else limit,
                probing=turn.gate.queries.tripped,
            )
            if not rows:
                return None
            asking: list[_Job] = []
            finished: list[_Job] = []
            blocked: list[_Job] = []
            for job in (self._plan_job(row, now) for row in rows):
                if not (job.plan.ask and job.payment):
                    finished.append(job)
                elif len(asking) == limit:
                    break
                else:
                    own = without_source(job.payment.provider_account or UNRECORDED_ACCOUNT) in self._accounts
                    (asking if own and turn.take(job.payment.kind) else blocked).append(job)
            until = now + timedelta(seconds=self._settings.lease_seconds)
            await execute(
                connection, SQL["lease"], ids=uuid_array(job.payment_id for job in asking), until=until
            )
            await self._finish(change, finished, blocked, now, retry_seconds=self._schedule[0])
            await end_turn(connection, self._session, turn)
        return asking

    def _plan_job(self, row: DictRow, now: datetime) -> _Job:
        check = Check(row["attempt"], row["done"], row["due_at"], row["prompted_at"])
        payment = Payment.model_validate_json(row["snapshot"]) if row["snapshot"] else None
        planned = (
            plan(check, payment, self._session.can_ask(payment), self._schedule, now)
            if payment
            else CheckPlan()
        )
        return _Job(row["payment_id"], row["version"], check, payment, planned)

    async def _save_answers(self, results: Sequence[tuple[_Job, Evidence]]) -> None:
        now = utc_now()
        answered = [(job, answer) for job, answer in results if answer.outcome not in UNANSWERED]
        unanswered = [job for job, answer in results if answer.outcome in UNANSWERED]
        async with changing(self._database) as change:
            await observe_queries(change.connection, self._name, [answer for _, answer in results], now)
            change.emit(Topic.PROVIDER_RESULT, [answer for _, answer in answered])
            finished = [job for job, _ in answered]
            await self._finish(change, finished, unanswered, now, retry_seconds=min(5, self._schedule[0]))

    async def _finish(
        self, change: Change, done: list[_Job], unanswered: list[_Job], now: datetime, *, retry_seconds: float
    ) -> None:
        """Stores the new state of these checks.

        Each unanswered job is tried again later. If it has already waited too long, it is escalated instead.
        """
        finished, postponed = done.copy(), []
        for job in unanswered:
            if job.payment and (last := plan_if_overdue(job.check, job.payment, self._schedule, now)):
                finished.append(replace(job, plan=last))
            else:
                postponed.append(job.postponed(now + timedelta(seconds=retry_seconds)))
        await _update_checks(change, finished, postponed)


async def _update_checks(change: Change, jobs: Sequence[_Job], postponed: Iterable[_CheckUpdate]) -> None:
    """Updates the checks, and publishes their escalations.

    One transaction both ends a schedule and escalates its payment, so a crash cannot leave the payment with
    neither a check nor a case.
    """
    updates = [*(job.carried_out() for job in jobs), *postponed]
    if not updates:
        return
    await execute(change.connection, SQL["update_checks"], updates=to_json(updates).decode())
    await execute(change.connection, SQL["forget_finished"], ids=uuid_array(job.payment_id for job in jobs))
    escalations = [
        Escalation(
            evidence_id=f"escalation/{job.version}",
            payment_id=job.payment_id,
            at=utc_now(),
            attempt=job.check.attempt,
            reason=job.plan.escalate,
        )
        for job in jobs
        if job.plan.escalate
    ]
    change.emit(Topic.PROVIDER_RESULT, escalations)
