"""Does the processor's timed work.

It handles settlement dates, expired prompts, expired leases and callbacks that did not come. It also works
through batch cancels and restore holds.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from payonce.processor.backlog import Backlog
from payonce.processor.requests import sweep_cancelled_batch
from payonce.processor.rules.lifecycle import wake
from payonce.processor.rules.steps import Policy
from payonce.processor.store import SQL, LockedPayments
from payonce.processor.unsent_holds import RestoreHolds
from payonce.runtime.admin import Admin
from payonce.runtime.database import Database, fetch_one
from payonce.runtime.outbox import changing
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.payments import StepEvent
from payonce.schemas.topics import Topic

_PAGE = 1000
_TICK_SECONDS = 0.25


class Timers:
    def __init__(
        self, database: Database, admin: Admin, policy: Policy, after_commit: Callable[[], None]
    ) -> None:
        self._database = database
        self._replies = Backlog(database, admin, [Topic.PROVIDER_RESULT])
        self._holds = RestoreHolds(database, admin, policy)
        self._policy = policy
        self._after_commit = after_commit
        # Every reply that Kafka had at this moment has been judged.
        self._replies_read_to = datetime.fromtimestamp(0, UTC)

    async def tick(self) -> None:
        now = utc_now()
        async with self._database.connection() as connection:
            overdue = await fetch_one(connection, SQL["overdue"], now=now) or {}
        # Restore holds come first. A prompt that may have been paid must become a case before it can expire.
        if overdue["holds"] and await self._holds.sweep(now):
            return
        if overdue["leases"]:
            # Do not treat a lease as expired while its reply may still be waiting, unread, on the topic.
            self._replies_read_to = await self._replies.read_to(now) or self._replies_read_to
        fired = await self._fire(now) if overdue["timers"] else 0
        if overdue["cancels"]:
            async with changing(self._database, published=True) as change:
                await sweep_cancelled_batch(change, self._policy, now)
        elif fired < _PAGE:
            await asyncio.sleep(_TICK_SECONDS)

    async def _fire(self, now: datetime) -> int:
        async with changing(self._database, published=True) as change:
            payments = LockedPayments(change, self._policy)
            due = await payments.lock_rows(
                SQL["lock_to_wake"], now=now, replies_read_to=self._replies_read_to, limit=_PAGE
            )
            for payment, _ in due:
                woken = wake(payment, now, self._policy)
                payments.record(payment.payment_id, woken)
                if woken and woken.step.event == StepEvent.LEASE_EXPIRED:
                    log.warning("a lease expired", paymentId=payment.payment_id, holder=payment.claimed_by)
            await payments.save()
        self._after_commit()
        return len(due)
