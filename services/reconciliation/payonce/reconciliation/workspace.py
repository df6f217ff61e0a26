"""One run's temporary tables, which begin as a copy of the payments and the books at one instant."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from payonce.reconciliation.report import Difference
from payonce.runtime.database import Connection, execute, fetch_all, load_queries
from payonce.runtime.kafka import Positions
from payonce.runtime.outbox import await_published

_PACKAGE = "payonce.reconciliation"
SQL = {
    name: query
    for file in ("workspace", "books", "providers")
    for name, query in load_queries(_PACKAGE, file).items()
}

# How far the clocks of our machines, the brokers and a provider may differ.
CLOCK_SKEW = timedelta(minutes=5)

# It is called with a stage's name, how much of it is done, and its total. The total is 0 if it is not known.
Progress = Callable[[str, int, int], None]


class Movement(NamedTuple):
    """Money that a provider says it moved. This is a row of the table `movements`."""

    connector: str
    listed: bool  # whether it is from the provider's list, and not from a statement
    payment_id: str | None
    reference: str | None  # the provider reference in a list, or the receipt on a statement
    paid_in: bool | None  # a list does not say
    amount_minor: int | None
    currency: str
    at: datetime
    remark: str | None = None  # added to the detail of any difference


@dataclass(frozen=True)
class Workspace:
    """No transaction stays open on `connection`, so Postgres does not end it while we wait for a provider."""

    connection: Connection
    since: datetime | None
    until: datetime | None
    progress: Progress
    # By service and topic: every record before these offsets is reflected in the copy.
    positions: dict[tuple[str, str], Positions]
    # Two tasks share the connection, and no query may start in the middle of a COPY.
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def in_range(self, moment: datetime) -> bool:
        return (not self.since or self.since <= moment) and (not self.until or moment < self.until)

    async def run(self, name: str, **parameters: Any) -> int:
        async with self._lock:
            return await execute(self.connection, SQL[name], since=self.since, until=self.until, **parameters)

    async def fetch(self, name: str, **parameters: Any) -> list[dict[str, Any]]:
        async with self._lock:
            return await fetch_all(
                self.connection, SQL[name], since=self.since, until=self.until, **parameters
            )

    async def copy(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        async with self._lock, self.connection.cursor().copy(f"copy pg_temp.{table} from stdin") as copy:
            for row in rows:
                await copy.write_row(row)

    async def analyze(self, *tables: str) -> None:
        """Postgres does not gather statistics on a temporary table by itself."""
        await self.connection.execute("analyze " + ", ".join(f"pg_temp.{table}" for table in tables))

    async def add(self, differences: Iterable[Difference]) -> None:
        await self.copy("differences", [tuple(vars(one).values()) for one in differences])


async def open_workspace(
    connection: Connection, since: datetime | None, until: datetime | None, progress: Progress
) -> Workspace:
    """Makes the copy, and then waits until every change in it has been published to Kafka."""
    work = Workspace(connection, since, until, progress, defaultdict(dict))
    progress("Copying payments and books", 0, 0)
    await connection.execute(SQL["create"])
    async with connection.transaction():
        await connection.execute("set transaction isolation level repeatable read")
        for row in await work.fetch("positions"):
            work.positions[row["service"], row["topic"]][row["partition"]] = row["next_offset"]
        for step in ("copy_payments", "copy_journals", "copy_wallets", "copy_refusals"):
            await work.run(step)
    for owner in ("processor", "ledger"):
        await await_published(connection, owner)
    await work.analyze("payments", "journals", "wallets", "refusals")
    return work
