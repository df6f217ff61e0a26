"""Payments in Postgres. The live path and the catch-up end in the same write."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from psycopg.errors import UniqueViolation

from payonce.processor.rules.lifecycle import recovery_needed
from payonce.processor.rules.steps import Policy, Ruling
from payonce.runtime.database import (
    Connection,
    execute,
    fetch_all,
    fetch_one,
    json_array,
    load_queries,
    to_json,
    uuid_array,
)
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.outbox import Change
from payonce.schemas.payments import Payment, RecoveryNeeded, Step
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "payments")


class Payments:
    """The payments that one transaction has locked, and what the rules have made of them."""

    def __init__(self, change: Change, policy: Policy) -> None:
        self._change = change
        self._policy = policy
        self._latest: dict[str, Payment] = {}
        self._steps: dict[str, list[Step]] = defaultdict(list)
        self._snapshots: list[Payment] = []
        self._for_recovery: list[RecoveryNeeded] = []

    async def lock(self, ids: Iterable[str]) -> None:
        await self.lock_rows(SQL["lock"], ids=uuid_array(ids))

    async def lock_rows(self, query: str, **parameters: Any) -> list[tuple[Payment, Mapping[str, Any]]]:
        """Runs a query that locks payments and selects their `snapshot`."""
        rows = await fetch_all(self._change.connection, query, **parameters)
        found = [(Payment.model_validate_json(row["snapshot"]), row) for row in rows]
        self._latest.update((payment.payment_id, payment) for payment, _ in found)
        return list(found)

    def get(self, payment_id: str | None) -> Payment | None:
        return self._latest.get(payment_id or "")

    def record(self, payment_id: str, ruling: Ruling) -> None:
        if isinstance(ruling, Step):
            self._steps[payment_id].append(ruling)
        elif ruling is not None:
            before = self._latest.get(payment_id)
            if before and (needed := recovery_needed(before, ruling, self._policy)):
                self._for_recovery.append(needed)
            self._latest[payment_id] = ruling
            self._steps[payment_id].append(ruling.step)
            self._snapshots.append(ruling)

    async def save(self) -> None:
        changed = self._change.emit(Topic.PAYMENT_STATUS, self._snapshots)
        self._change.emit(Topic.NEEDS_RECOVERY, self._for_recovery)
        latest = {id_: changed.get(id_) or to_json(self._latest[id_]) for id_ in self._steps}
        await _write(self._change.connection, latest, self._steps)


async def apply(connection: Connection, snapshots: Sequence[Payment]) -> None:
    """Takes snapshots back from the changelog. The highest version wins."""
    rows = await fetch_all(connection, SQL["versions"], ids=uuid_array({one.payment_id for one in snapshots}))
    versions = {row["payment_id"]: row["version"] for row in rows}
    await _refuse_a_fork(
        connection, [one for one in snapshots if one.version <= versions.get(one.payment_id, 0)]
    )
    latest: dict[str, Payment] = {}
    steps: dict[str, list[Step]] = defaultdict(list)
    for snapshot in snapshots:
        if snapshot.version > versions.get(snapshot.payment_id, 0):
            versions[snapshot.payment_id] = snapshot.version
            latest[snapshot.payment_id] = snapshot
            steps[snapshot.payment_id].append(snapshot.step)
    await _write(connection, {id_: to_json(snapshot) for id_, snapshot in latest.items()}, steps)


async def _refuse_a_fork(connection: Connection, known: Sequence[Payment]) -> None:
    """Versions can be compared only within one history. A replaced primary has another."""
    if known and (row := await fetch_one(connection, SQL["first_that_differs"], snapshots=json_array(known))):
        raise Fatal(
            f"Version {row['version']} of payment {row['payment_id']} on payment-status is not this "
            "database's. Restore a copy from before the last failover or restore (docs/restores.md)."
        )


async def _write(connection: Connection, latest: Mapping[str, str], steps: Mapping[str, list[Step]]) -> None:
    if not steps:
        return
    try:
        written = await execute(
            connection,
            SQL["store"],
            snapshots="\n".join(latest[payment_id] for payment_id in steps),
            steps="\n".join("\t".join(map(to_json, added)) for added in steps.values()),
        )
    except UniqueViolation:
        raise Outage("Another copy credited one of these receipts first") from None
    if written != len(steps):
        raise Outage("Another copy admitted one of these payments first")
