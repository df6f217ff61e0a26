"""Asks one provider about its quiet payments. Any number of copies share the work."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic_core import to_json

from payonce.providers.connector_store import UNRECORDED_ACCOUNT, register, without_source
from payonce.providers.gate_store import observe_queries, read_gate
from payonce.providers.interface import Session
from payonce.providers.queries import UNANSWERED, ask_about
from payonce.providers.turns import begin_turn, end_turn, note_password
from payonce.recovery.rules.checks import Check, Plan, give_up, longest_wait, plan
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
from payonce.schemas.payments import NOTICE, Payment, RecoveryNeeded
from payonce.schemas.requests import Kind
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.recovery", "checks")

MOST_IN_FLIGHT = 200  # for each provider, in each copy
_GATHER_SECONDS = 0.02  # lets answers that trickle in share a transaction
_IDLE_SECONDS = 0.25


async def take_needs(change: Change, records: Sequence[Record[RecoveryNeeded]]) -> None:
    needs = [record.event for record in records]
    scheduled = json_array(need for need in needs if need.reason != NOTICE)
    await execute(change.connection, SQL["schedule"], needed=scheduled)
    await prompt(change.connection, [need.payment_id for need in needs if need.reason == NOTICE])


async def prompt(connection: Connection, payment_ids: Sequence[str]) -> None:
    """Has each payment asked about once more, as soon as the gate allows."""
    if payment_ids:
        await execute(connection, SQL["prompt"], ids=uuid_array(payment_ids))


@dataclass(frozen=True)
class _Job:
    payment_id: str
    version: int
    check: Check
    payment: Payment | None
    plan: Plan

    def carried_out(self) -> dict[str, Any]:
        return self._move(done=self.plan.done, due_at=self.plan.due_at, served=self.check.prompted_at)

    def postponed(self, until: datetime) -> dict[str, Any]:
        """A question that got no answer costs no check."""
        return self._move(done=self.check.done, due_at=self.check.due_at, not_before=until)

    def _move(self, **columns: Any) -> dict[str, Any]:
        return {"payment_id": self.payment_id, "version": self.version, **columns}


class Checker:
    """One loop starts queries and another records their answers, so a slow query holds up no other."""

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
        # A stop or a crash costs nothing: the leases run out, and the questions are asked again.
        for query in self._queries:
            query.cancel()
        await asyncio.gather(*self._queries, return_exceptions=True)

    def start(self, process: Process) -> None:
        process.keep_running(f"{self._name} checks", self._start_queries)
        process.keep_running(f"{self._name} answers", self._record_answers)
        process.keep_running(f"{self._name} rechecks", self._recheck_after_outage, pause=2)
        process.keep_running(f"{self._name} password", self._note_password, pause=3)
        process.keep_running(f"{self._name} check times", self._heal_times, pause=5)

    async def _start_queries(self) -> None:
        room = MOST_IN_FLIGHT - len(self._queries)
        if not room:
            self._recorded.clear()
            await self._recorded.wait()
            return
        async with self._database.connection() as connection:
            if not self._accounts:
                self._accounts = set(map(without_source, await register(connection, self._session.connector)))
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
                await self._record([(self._queries[query], query.result()) for query in done])
        finally:
            # Answers that could not be recorded are dropped, and asked for again when their leases end.
            for query in done:
                del self._queries[query]
            self._recorded.set()
        await asyncio.sleep(_GATHER_SECONDS)

    async def _recheck_after_outage(self) -> None:
        """When a breaker closes, the provider may know about the cases that its outage left."""
        async with self._database.connection() as connection:
            recovered_at = (await read_gate(connection, self._name)).recovered_at
            # An outage may have ended while this copy was down, so it looks back an hour.
            if recovered_at == self._rechecked_for or recovered_at < utc_now() - timedelta(hours=1):
                return
            rows = await fetch_all(connection, SQL["escalated_payments"], connector=self._name)
            await prompt(connection, [row["payment_id"] for row in rows])
        self._rechecked_for = recovered_at
        # Those queries may meet a throttle, whose end would start them all again.
        await asyncio.sleep(min(300, max(self._schedule)))

    async def _note_password(self) -> None:
        """The console has no credentials, so only the gate can tell it that a refused one is still set."""
        async with self._database.transaction() as connection:
            if self._session.password_digest in (await read_gate(connection, self._name)).password.refused:
                await note_password(connection, self._session)

    async def _heal_times(self) -> None:
        now = utc_now()
        furthest = now + longest_wait(self._schedule, self._settings.lease_seconds)
        soon = now + timedelta(seconds=self._schedule[0])
        async with self._database.connection() as connection:
            await execute(connection, SQL["heal"], connector=self._name, furthest=furthest, soon=soon)

    async def _take_jobs(self, room: int) -> list[_Job] | None:
        """Finishes the checks that need no query, and returns the rest, leased. None: there is no work."""
        async with changing(self._database) as change:
            connection = change.connection
            turn = await begin_turn(connection, self._session, queries=True)
            now, limit = turn.now, min(room, turn.limit)
            # While the password holds payouts' queries back, look past them for the collections'.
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
            barred: list[_Job] = []
            for job in (self._job(row, now) for row in rows):
                if not (job.plan.ask and job.payment):
                    finished.append(job)
                elif len(asking) == limit:
                    break
                else:
                    own = without_source(job.payment.provider_account or UNRECORDED_ACCOUNT) in self._accounts
                    (asking if own and turn.take(job.payment.kind) else barred).append(job)
            until = now + timedelta(seconds=self._settings.lease_seconds)
            await execute(
                connection, SQL["lease"], ids=uuid_array(job.payment_id for job in asking), until=until
            )
            await self._finish(change, finished, barred, now, retry_seconds=self._schedule[0])
            await end_turn(connection, self._session, turn)
        return asking

    def _job(self, row: dict[str, Any], now: datetime) -> _Job:
        check = Check(row["attempt"], row["done"], row["due_at"], row["prompted_at"])
        payment = Payment.model_validate_json(row["snapshot"]) if row["snapshot"] else None
        planned = (
            plan(check, payment, self._session.can_ask(payment), self._schedule, now) if payment else Plan()
        )
        return _Job(row["payment_id"], row["version"], check, payment, planned)

    async def _record(self, results: Sequence[tuple[_Job, Evidence]]) -> None:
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
        """Each unanswered job is tried again later, unless it has waited so long that a person must look."""
        finished, postponed = done.copy(), []
        for job in unanswered:
            if job.payment and (last := give_up(job.check, job.payment, self._schedule, now)):
                finished.append(replace(job, plan=last))
            else:
                postponed.append(job.postponed(now + timedelta(seconds=retry_seconds)))
        await _move(change, finished, postponed)


async def _move(change: Change, jobs: Sequence[_Job], postponed: Iterable[dict[str, Any]]) -> None:
    """A schedule ends in the transaction that escalates, so the payment always has an owner."""
    moves = [*(job.carried_out() for job in jobs), *postponed]
    if not moves:
        return
    await execute(change.connection, SQL["move"], moves=to_json(moves).decode())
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
