"""Loads a connector's list of transfers, for a provider that can list what it did."""

import asyncio
import time
from datetime import UTC, datetime

from payonce.providers.gate_store import lock_gate, save_gate
from payonce.providers.interface import RecordKeeper, Session
from payonce.reconciliation.report import Coverage, Difference
from payonce.reconciliation.workspace import CLOCK_SKEW, Movement, Workspace
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Outcome

_PATIENCE_SECONDS = 30
_ROWS_AT_ONCE = 1000
_BEGINNING = datetime(2000, 1, 1, tzinfo=UTC)


async def load_list(database: Database, work: Workspace, session: Session, keeper: RecordKeeper) -> Coverage:
    """If the list cannot be read to its end, that is a difference, so that the run does not look clean."""
    name = session.connector.name
    [earliest] = await work.fetch("earliest_sendable", connector=name)
    since = min(work.since, earliest["min"] or work.since) - CLOCK_SKEW if work.since else _BEGINNING
    rate_limit = _RateLimit(database, session)
    rows: list[Movement] = []
    lines = 0
    try:
        async for line in keeper.recorded_payments(since, utc_now() + CLOCK_SKEW, rate_limit.wait):
            lines += 1
            if (found := line.finding).outcome is Outcome.SUCCEEDED:
                rows.append(
                    Movement(
                        connector=name,
                        listed=True,
                        payment_id=line.payment_id,
                        reference=found.provider_reference,
                        paid_in=None,
                        amount_minor=found.amount_minor,
                        currency=line.currency,
                        at=line.created_at,
                    )
                )
            if lines % _ROWS_AT_ONCE == 0:
                await work.copy("movements", rows)
                rows.clear()
                work.progress(f"Listing {name}'s transfers", lines, 0)
    except Outage as outage:
        await work.add([Difference(kind="provider_not_compared", detail=f"{outage}.")])
        return Coverage(provider=name, compared=False, lines=lines, note=f"{outage}.")
    finally:
        await work.copy("movements", rows)
    return Coverage(provider=name, compared=True, lines=lines, note="Its own list of transfers.")


class _RateLimit:
    """Takes each page of the list through the connector's gate, like any other query."""

    def __init__(self, database: Database, session: Session) -> None:
        self._database = database
        self._name = session.connector.name
        self._rate = session.connector.settings.requests_per_second
        self._page_arrived = False

    async def wait(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await self._try_to_pass():
            if time.monotonic() > deadline:
                raise Outage(f"Calls to {self._name} are paused, or its rate limit is used up")
            await asyncio.sleep(min(1 / self._rate, 1) + 0.005)
        self._page_arrived = True

    async def _try_to_pass(self) -> bool:
        async with self._database.transaction() as connection:
            gate, now = await lock_gate(connection, self._name), utc_now()
            # We ask for a page only after the one before has arrived. If that one was the breaker's probe,
            # the breaker must be told that it succeeded.
            if self._page_arrived and gate.queries.tripped:
                gate = gate.after_calls([True], now, queries=True)
            self._page_arrived = False
            allowed = gate.allowance(now, self._rate, queries=True) > 0
            await save_gate(
                connection, self._name, gate.spend(1, now, self._rate, queries=True) if allowed else gate
            )
        return allowed
