"""Stores payments in Postgres. Normal processing and the catch-up both use the same `write`."""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from psycopg.errors import UniqueViolation
from pydantic import TypeAdapter, ValidationError

from payonce.processor.rules.lifecycle import recovery_needed
from payonce.processor.rules.steps import Policy, Ruling, missing_steps
from payonce.runtime.database import (
    Connection,
    execute,
    fetch_all,
    load_queries,
    to_json,
    uuid_array,
)
from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.outbox import Change
from payonce.runtime.records import describe
from payonce.schemas.notes import PaymentNoted
from payonce.schemas.payments import Payment, RecoveryNeeded, Status, Step
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "payments")
HISTORY = TypeAdapter(list[Step])

# The payments that this copy has just claimed, by their JSON. Each is read again when its reply comes, and
# parsing is slow. The key is the whole text that Postgres returns, so a restore cannot make an entry stale.
_just_claimed: OrderedDict[str, Payment] = OrderedDict()
_MOST_REMEMBERED = 5000  # about 20 MB. Entries stay behind if another copy takes the replies.


class LockedPayments:
    """The payments that one transaction has locked, and the changes that the rules have made to them."""

    def __init__(self, change: Change, policy: Policy) -> None:
        self._change = change
        self._policy = policy
        self._latest: dict[str, Payment] = {}
        self._locked: set[str] = set()
        self._steps: dict[str, list[Step]] = defaultdict(list)
        self._snapshots: list[Payment] = []
        self._notes: list[PaymentNoted] = []
        self._for_recovery: list[RecoveryNeeded] = []

    async def lock(self, ids: Iterable[str]) -> None:
        await self.lock_rows(SQL["lock"], ids=uuid_array(set(ids)))

    async def lock_rows(self, query: str, **parameters: Any) -> list[tuple[Payment, Mapping[str, Any]]]:
        """Runs a query that locks payments and selects their `snapshot`."""
        rows = await fetch_all(self._change.connection, query, **parameters)
        found = [(read_snapshot(row["snapshot"]), row) for row in rows]
        self._latest.update((payment.payment_id, payment) for payment, _ in found)
        self._locked.update(payment.payment_id for payment, _ in found)
        return list(found)

    def get(self, payment_id: str | None) -> Payment | None:
        return self._latest.get(payment_id or "")

    def record(self, payment_id: str, ruling: Ruling) -> None:
        if isinstance(ruling, Step):
            self._steps[payment_id].append(ruling)
            self._notes.append(PaymentNoted(payment_id=payment_id, steps=(ruling,)))
        elif ruling is not None:
            before = self._latest.get(payment_id)
            if before and (needed := recovery_needed(before, ruling, self._policy)):
                self._for_recovery.append(needed)
            self._latest[payment_id] = ruling
            self._steps[payment_id].append(ruling.step)
            self._snapshots.append(ruling)

    async def save(self) -> None:
        texts = self._change.emit(Topic.PAYMENT_STATUS, self._snapshots)
        changed = {one.payment_id: text for one, text in zip(self._snapshots, texts, strict=True)}
        self._change.emit(Topic.PAYMENT_NOTES, self._notes)
        self._change.emit(Topic.NEEDS_RECOVERY, self._for_recovery)
        latest = {id_: changed.get(id_) or to_json(self._latest[id_]) for id_ in self._steps}
        changes = ((self._latest[id_], text, self._steps[id_]) for id_, text in latest.items())
        await write(self._change.connection, changes, self._locked)
        for payment_id, text in latest.items():
            if (payment := self._latest[payment_id]).status is Status.SUBMITTING:
                _just_claimed[text] = payment
        while len(_just_claimed) > _MOST_REMEMBERED:
            _just_claimed.popitem(last=False)


def read_snapshot(text: str) -> Payment:
    """Parses a stored payment.

    An unknown field raises Fatal, because we would otherwise write the next version without that field.
    """
    try:
        return _just_claimed.pop(text, None) or Payment.model_validate_json(text, extra="forbid")
    except ValidationError as error:
        raise Fatal(
            f"A stored payment cannot be read ({describe(error)}). It is probably from a newer release, "
            "so upgrade this service."
        ) from None


async def write(
    connection: Connection, changes: Iterable[tuple[Payment, str, Sequence[Step]]], stored: Container[str]
) -> None:
    """Takes each payment with its JSON and its new steps. `stored` has the ids that already have rows."""
    new: list[str] = []
    changed: list[str] = []
    for payment, text, steps in changes:
        (changed if payment.payment_id in stored else new).append(_row(payment, text, steps))
    try:
        if changed:
            await execute(connection, SQL["update"], rows="\n".join(changed))
        if new and await execute(connection, SQL["add"], rows="\n".join(new)) != len(new):
            raise Outage("Another copy admitted one of these payments first")
    except UniqueViolation:
        raise Outage("Another copy credited one of these receipts first") from None


def _row(payment: Payment, text: str, steps: Sequence[Step]) -> str:
    """No field can contain a tab or a line feed. An empty field is null."""
    ready = payment.status is Status.READY
    claim_at, wake_at = (payment.due_at, payment.expires_at) if ready else (None, payment.due_at)
    fields = (
        *(payment.payment_id, str(payment.version), payment.status, payment.reason or ""),
        *(payment.provider_reference or "", payment.receipt or "", str(payment.proven)),
        *(str(claim_at or ""), str(wake_at or ""), text, *map(to_json, steps)),
    )
    return "\t".join(fields)


async def add_to_histories(
    connection: Connection, steps: Iterable[tuple[str, Step]]
) -> list[tuple[str, Step]]:
    """Inserts earlier steps into the payments' histories, in order. Returns the steps that were missing."""
    given: dict[str, list[Step]] = defaultdict(list)
    for payment_id, step in steps:
        given[payment_id].append(step)
    if not given:
        return []
    rows = await fetch_all(connection, SQL["histories"], ids=uuid_array(given))
    if unknown := given.keys() - {row["payment_id"] for row in rows}:
        raise Fatal(
            f"payment-notes mentions payment {min(unknown)}, which this database and payment-status do not "
            "have. Restore a newer copy of the database (docs/restores.md)."
        )
    added, lines = [], []
    for row in rows:
        payment_id, history = row["payment_id"], HISTORY.validate_json(row["history"], extra="forbid")
        if missing := missing_steps(history, given[payment_id]):
            added += [(payment_id, step) for step in missing]
            in_order = sorted([*history, *missing], key=lambda step: step.version)
            lines.append("\t".join([payment_id, *map(to_json, in_order)]))
    if lines:
        await execute(connection, SQL["replace_histories"], histories="\n".join(lines))
    return added
