"""After a restore, stops the processor from judging evidence that it already ignored in format 1.

In format 1, the processor wrote no note when evidence changed nothing. So only the order of the records shows
that such evidence was judged. A payment's evidence is always judged in order. If a snapshot names the
evidence that caused it, then all the payment's earlier evidence was judged too.

For each payment, the catch-up stores the last evidence that a snapshot names. When the processor reads the
payment's earlier evidence again, it only adds that evidence to the history.
"""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Self

from payonce.processor.rules.judge import ignore_at
from payonce.processor.store import HISTORY, add_to_histories
from payonce.runtime.database import Connection, execute, fetch_all, load_queries, uuid_array
from payonce.runtime.outbox import Change
from payonce.schemas.evidence import ProviderResult
from payonce.schemas.notes import PaymentNoted
from payonce.schemas.payments import Step
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "format_one")


async def remember_judged(connection: Connection, steps: Sequence[tuple[str, Step]]) -> None:
    """Stores each payment's last judged evidence, from the (payment id, step) pairs of a catch-up."""
    rows = [
        {
            "payment_id": id_,
            "version": step.version,
            "evidence_id": step.evidence_id,
            "at": step.at.isoformat(),
        }
        for id_, step in steps
        if step.evidence_id
    ]
    if rows:
        await execute(connection, SQL["remember"], steps=json.dumps(rows))


class JudgedEarlier:
    """Finds the records in one batch of provider results that were already judged in format 1."""

    def __init__(self, change: Change, last_judged: dict[str, tuple[str, datetime]]) -> None:
        self._change = change
        self._last_judged = last_judged
        self._reached: list[str] = []
        self._steps: list[tuple[str, Step]] = []

    @classmethod
    async def load(cls, change: Change, payment_ids: Iterable[str]) -> Self:
        rows = await fetch_all(change.connection, SQL["find"], ids=uuid_array(payment_ids))
        return cls(change, {row["payment_id"]: (row["evidence_id"], row["until"]) for row in rows})

    def covers(self, result: ProviderResult) -> bool:
        """Whether this record was already judged. Call it for every record, in order."""
        if (last := self._last_judged.get(result.payment_id)) is None:
            return False
        evidence_id, until = last
        if result.evidence_id == evidence_id:
            del self._last_judged[result.payment_id]
            self._reached.append(result.payment_id)
        # Also compare the times. If the last judged record never arrives, new evidence must still be judged.
        return result.at <= until

    def note(self, result: ProviderResult, history: str) -> None:
        self._steps.append((result.payment_id, ignore_at(HISTORY.validate_json(history), result)))

    async def save(self) -> None:
        await add_to_histories(self._change.connection, self._steps)
        notes = (PaymentNoted(payment_id=payment_id, steps=(step,)) for payment_id, step in self._steps)
        self._change.emit(Topic.PAYMENT_NOTES, notes)
        if self._reached:
            await execute(self._change.connection, SQL["forget"], ids=uuid_array(self._reached))
