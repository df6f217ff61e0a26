"""Asks a connector's gate which calls may start now, and records the calls that do start."""

from collections import Counter
from datetime import datetime

from payonce.providers.gate import DIRECTIONS, Direction, Gate, direction_of
from payonce.providers.gate_store import lock_gate, save_gate
from payonce.providers.interface import Session
from payonce.runtime.database import Connection
from payonce.schemas.base import utc_now
from payonce.schemas.requests import Kind


class Turn:
    """The submits, or the queries, that one copy may start while it has the gate locked. Does no I/O."""

    def __init__(
        self, gate: Gate, now: datetime, rate: float, password_digest: str | None, *, queries: bool = False
    ) -> None:
        self.gate, self.now = gate, now
        self._rate, self._queries = rate, queries
        self._last_merchant = gate.last_merchant
        self._taken: Counter[Direction] = Counter()
        self.limit = gate.allowance(now, rate, queries=queries)
        self._shares = {
            direction: gate.share(direction, self.limit, now, password_digest, queries=queries)
            for direction in DIRECTIONS
        }

    def share(self, kind: Kind) -> int:
        """How many of the `limit` calls may be for payments of this kind."""
        return self._shares[direction_of(kind)]

    def take(self, kind: Kind) -> bool:
        """Counts one call for a payment of this kind, if it may start."""
        if not self.allows(kind):
            return False
        self._taken[direction_of(kind)] += 1
        return True

    def allows(self, kind: Kind) -> bool:
        """Whether one more call may start for a payment of this kind."""
        return self._taken.total() < self.limit and self._taken[direction_of(kind)] < self.share(kind)

    def served(self, merchant_id: str) -> None:
        """The next turn starts after this merchant."""
        self._last_merchant = merchant_id

    def spent(self) -> Gate:
        """Returns the gate with the calls of this turn counted against it."""
        moved_on = self._last_merchant != self.gate.last_merchant
        gate = self.gate.served(self._last_merchant) if moved_on else self.gate
        if not self._taken:
            return gate
        gate = gate.spend(self._taken.total(), self.now, self._rate, queries=self._queries)
        for direction in self._taken:
            gate = gate.spend_share(direction, self.now, queries=self._queries)
        return gate


async def begin_turn(connection: Connection, session: Session, *, queries: bool = False) -> Turn:
    """Locks the gate until the transaction ends. Call `end_turn` before then, if any call was taken."""
    gate, rate = await note_password(connection, session), session.connector.settings.requests_per_second
    return Turn(gate, utc_now(), rate, session.password_digest, queries=queries)


async def note_password(connection: Connection, session: Session) -> Gate:
    """Locks the gate, and tells it which password this copy has."""
    locked = await lock_gate(connection, session.connector.name)
    gate = locked.note_password_in_use(session.password_digest, utc_now())
    if gate is not locked:
        await save_gate(connection, session.connector.name, gate)
    return gate


async def end_turn(connection: Connection, session: Session, turn: Turn) -> None:
    if (gate := turn.spent()) is not turn.gate:
        await save_gate(connection, session.connector.name, gate)


async def may_query(connection: Connection, session: Session, kind: Kind) -> bool:
    """Whether one query about a payment of this kind may start now. If so, the gate counts the call.

    Make the query after any surrounding transaction has ended, and give its answer to `observe_queries`.
    """
    async with connection.transaction():
        turn = await begin_turn(connection, session, queries=True)
        allowed = turn.take(kind)
        await end_turn(connection, session, turn)
    return allowed
