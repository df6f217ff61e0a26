"""Claims ready payments and submits them. This is the only place where money leaves."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from prometheus_client import Counter, Histogram

from payonce.processor.claims import MOST_AT_ONCE, Claimer
from payonce.processor.restart_check import RestartCheck
from payonce.processor.rules.steps import Policy
from payonce.processor.store import LockedPayments
from payonce.providers.findings import Reason
from payonce.providers.interface import Session
from payonce.providers.submit import submitter_of
from payonce.runtime.database import Database
from payonce.runtime.outbox import Change, changing
from payonce.runtime.process import Process, let_work_gather, wait_for
from payonce.runtime.producer import Outgoing, Producer
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Finding, Outcome, Source
from payonce.schemas.payments import Payment
from payonce.schemas.topics import Topic

_SUBMITS = Counter("payonce_submits_total", "Attempts, by what came of them", ["provider", "outcome"])
_LATENCY = Histogram("payonce_submit_seconds", "How long attempts took", ["provider"])
_IDLE_SECONDS = 0.25
_GAVE_UP = Finding(outcome=Outcome.NOT_SENT, reason=Reason.LEASE_OVER)
_PLUG_IN_FAILED = Finding(outcome=Outcome.UNKNOWN, reason="adapter_error")

# Takes the holder's name and how many more payments may be in flight. Returns the submissions to make.
Claim = Callable[[str, int], Awaitable[list[list[Payment]]]]


class Dispatcher:
    """Makes one connector's calls, in one copy of the processor."""

    def __init__(
        self, process: Process, database: Database, policy: Policy, session: Session, producer: Producer
    ) -> None:
        connector = session.connector
        self._process = process
        self._database = database
        self._policy = policy
        self._submitter = submitter_of(session)
        self._producer = producer
        self._name = connector.name
        self._rate = connector.settings.requests_per_second
        self._latency = _LATENCY.labels(self._name)
        self._submits = {outcome: _SUBMITS.labels(self._name, outcome) for outcome in Outcome}
        self._calls: set[asyncio.Task[None]] = set()
        self._unanswered = 0  # the payments in those calls
        self._replies: list[Outgoing] = []  # not yet acknowledged by Kafka
        self._replied = asyncio.Event()
        self._woken = asyncio.Event()
        self._claiming = False
        # An idempotent provider does not pay twice even if a restore has lost an attempt.
        idempotent = connector.idempotency_window is not None
        self._restart_check = None if idempotent else RestartCheck(database, policy, session)
        most = process.settings.calls_in_flight
        self._claimer = Claimer(policy, session, self._submitter, self._restart_check, most)

    def start(self) -> None:
        if self._restart_check:
            self._process.keep_running(f"{self._name} restart check", self._restart_check.run)
        self._process.keep_running(f"{self._name} claims", self._dispatch, finish=True)
        self._process.keep_running(f"{self._name} replies", self._publish_replies)
        self._process.keep_running(f"{self._name} stop", self._finish_calls, finish=True)

    def wake(self) -> None:
        """Says that there may be something to claim. Other copies find it when they next poll."""
        self._woken.set()

    async def send_funded(self, change: Change, payments: LockedPayments, funded: Sequence[Payment]) -> None:
        """Sends these payments without queueing them, if all can go now. The caller must save `payments`."""
        await self._claim_and_send(change, partial(self._claimer.claim_funded, change, payments, funded))

    async def _dispatch(self) -> None:
        self._woken.clear()
        wait = _IDLE_SECONDS
        if await self._anything_to_claim():
            async with changing(self._database) as change:
                claimed = await self._claim_and_send(change, partial(self._claimer.claim_queued, change))
            if claimed:
                await let_work_gather(claimed, full=claimed >= MOST_AT_ONCE)
                return
            # The gate allows no call yet, too many calls are in flight, or funding is making a claim.
            wait = min(_IDLE_SECONDS, max(0.02, 1 / self._rate))
        await wait_for(self._woken, wait)

    async def _anything_to_claim(self) -> bool:
        async with self._database.connection() as connection:
            return await self._claimer.anything_ready(connection)

    async def _claim_and_send(self, change: Change, claim: Claim) -> int:
        """Returns how many payments it claimed. Their calls start only after Kafka has the change."""
        # Two claims at once would both count on the same room.
        if self._claiming or self._process.stopping.is_set():
            return 0
        # We start the clock before the claim, so our lease ends no later than the stored one.
        lease_ends = time.monotonic() + self._policy.lease.total_seconds()
        holder = f"{socket.gethostname()[:64]}/{os.getpid()}/{secrets.token_hex(4)}"
        room = self._process.settings.calls_in_flight - self._unanswered - len(self._replies)
        submissions: list[list[Payment]] = []
        self._claiming = True
        try:
            submissions = await claim(holder, room)
        finally:
            self._claiming = bool(submissions)
        if submissions:
            change.when_published.append(partial(self._start_calls, submissions, lease_ends))
        return sum(map(len, submissions))

    def _start_calls(self, submissions: list[list[Payment]], lease_ends: float, published: bool) -> None:
        self._claiming = False
        if not published:
            # The claims may have been stored. If we report that nothing was sent, none of them needs a case.
            for payment in chain.from_iterable(submissions):
                self._reply(payment, _GAVE_UP, unconfirmed_claim=payment.claimed_by)
            return
        for payments in submissions:
            call = asyncio.create_task(self._send(payments, lease_ends))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
            self._unanswered += len(payments)

    async def _send(self, payments: list[Payment], lease_ends: float) -> None:
        started = time.monotonic()
        try:
            findings = await self._submitter.submit_many(payments, lambda: time.monotonic() < lease_ends)
            replies = list(zip(payments, findings, strict=True))
        except Exception:
            # A bug in a plug-in does not show whether the call was made, and must not stop the other calls.
            log.exception("the adapter raised", paymentId=payments[0].payment_id)
            replies = [(payment, _PLUG_IN_FAILED) for payment in payments]
        seconds = time.monotonic() - started
        self._latency.observe(seconds)
        self._unanswered -= len(payments)
        for payment, finding in replies:
            self._submits[finding.outcome].inc()
            self._reply(payment, finding, latency_ms=round(seconds * 1000))

    def _reply(self, payment: Payment, finding: Finding, **more: Any) -> None:
        evidence = Evidence(
            **vars(finding),
            evidence_id=f"reply/{payment.claimed_by}",
            payment_id=payment.payment_id,
            connector=self._name,
            source=Source.REPLY,
            attempt=payment.attempt,
            at=utc_now(),
            **more,
        )
        self._replies.append(Outgoing.of(Topic.PROVIDER_RESULT, evidence))
        self._replied.set()

    async def _publish_replies(self) -> None:
        """A reply counts as a call in flight until Kafka has it, so a slow Kafka slows new claims."""
        await self._producer.connect()
        if not self._replies:
            self._replied.clear()
            await self._replied.wait()
        taken = self._replies.copy()
        await self._producer.write(taken)
        del self._replies[: len(taken)]
        await let_work_gather(len(taken))

    async def _finish_calls(self) -> None:
        await self._process.stopping.wait()
        while self._claiming or self._calls or self._replies:
            await asyncio.sleep(0.02)
