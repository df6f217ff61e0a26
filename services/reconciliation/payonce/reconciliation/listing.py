"""Loads the record of a provider that can list what it did."""

import asyncio
import time
from datetime import UTC, datetime

from payonce.providers.gate_store import lock_gate, save_gate
from payonce.providers.interface import RecordKeeper, Session
from payonce.reconciliation.report import Coverage, Difference
from payonce.reconciliation.workspace import CLOCK_SKEW, Workspace
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Outcome

_PATIENCE_SECONDS = 30
_ROWS_AT_ONCE = 1000
_BEGINNING = datetime(2000, 1, 1, tzinfo=UTC)


async def load_list(database: Database, work: Workspace, provider: Session, keeper: RecordKeeper) -> Coverage:
    """A list that cannot be read to its end is a difference, so that the run cannot pass for clean."""
    name, currency = provider.connector.name, next(iter(provider.connector.limits))
    [earliest] = await work.fetch("earliest_sendable", provider=name)
    since = min(work.since, earliest["min"] or work.since) - CLOCK_SKEW if work.since else _BEGINNING
    turns = _Turns(database, provider)
    rows: list[tuple[object, ...]] = []
    lines = 0
    try:
        async for line in keeper.recorded_payments(since, utc_now() + CLOCK_SKEW, turns.wait):
            lines += 1
            if (found := line.finding).outcome is Outcome.SUCCEEDED:
                reference, amount_minor = found.provider_reference, found.amount_minor
                rows.append((name, line.payment_id, reference, amount_minor, currency, line.created_at, None))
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


class _Turns:
    """Each page is a query under the rate limit that all copies share."""

    def __init__(self, database: Database, provider: Session) -> None:
        self._database = database
        self._name = provider.connector.name
        self._rate = provider.connector.settings.requests_per_second
        self._answered = False

    async def wait(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not await self._take():
            if time.monotonic() > deadline:
                raise Outage(f"Calls to {self._name} are paused, or its rate limit is used up")
            await asyncio.sleep(min(1 / self._rate, 1) + 0.005)
        self._answered = True

    async def _take(self) -> bool:
        async with self._database.transaction() as connection:
            gate, now = await lock_gate(connection, self._name), utc_now()
            # The last page may have been the breaker's probe, and this one is asked for because it came.
            if self._answered and gate.queries.tripped:
                gate = gate.after_calls([True], now, queries=True)
            self._answered = False
            allowed = gate.allowance(now, self._rate, queries=True) > 0
            await save_gate(
                connection, self._name, gate.spend(1, now, self._rate, queries=True) if allowed else gate
            )
        return allowed
