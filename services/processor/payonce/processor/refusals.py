"""Keeps a refused record refused, even if the settings or the release have changed since.

After the refusal, the sender may have requested the payment again under a new id. Accepting the first record
later would then pay twice.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from payonce.runtime.database import Connection, execute, fetch_all, load_queries, to_json, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.records import Record, refuse
from payonce.schemas.dead_letters import RESENT, DeadLetter, excerpt_of
from payonce.schemas.requests import PaymentRequested

SQL = load_queries("payonce.processor", "refusals")

_SEE_RESEND = " (The same record was refused before. Only `payonce dead-letters --resend` judges it again.)"


@dataclass(frozen=True)
class InvalidRecord:
    """A record that must be refused, with the fields that could be read from it."""

    cause: str
    payment_id: str | None = None
    merchant_id: str | None = None
    # Set if the record's terms can be read. The record may then be a repeat of a payment that an earlier
    # release accepted.
    request: PaymentRequested | None = None


@dataclass(frozen=True)
class StoredRefusal:
    letter: DeadLetter
    record_digest: str | None  # None if the topic no longer has the record

    def is_about(self, record: Record[Any]) -> bool:
        """Whether `record` has the same content as the refused record.

        Excerpts mask long numbers, so different records can have the same one. We compare excerpts only if
        the refused record was deleted before we could take its digest.
        """
        if self.record_digest:
            return self.record_digest == digest(record.value)
        return self.letter.excerpt == excerpt_of(record.value)


class Refusals:
    """The earlier refusals that are relevant to one batch of records, and the batch's new refusals."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._by_origin: dict[str, list[StoredRefusal]] = defaultdict(list)
        self._by_payment: dict[str | None, list[StoredRefusal]] = defaultdict(list)
        self._to_store: list[StoredRefusal] = []

    @classmethod
    async def load(
        cls, change: Change, records: Sequence[Record[Any]], payment_ids: Iterable[str] = ()
    ) -> Self:
        offsets = defaultdict(list)
        for record in records:
            offsets[record.message.partition()].append(record.message.offset() or 0)
        ranges = [{"number": number, "first": one[0], "last": one[-1]} for number, one in offsets.items()]
        found = {"topic": records[0].topic, "ranges": json.dumps(ranges), "ids": uuid_array(payment_ids)}
        refusals = cls(change)
        for row in await fetch_all(change.connection, SQL["find"], **found):
            refusals._remember(StoredRefusal(DeadLetter.model_validate_json(row["letter"]), row["record"]))
        return refusals

    def already_refused(self, record: Record[Any]) -> DeadLetter | None:
        """Returns the dead letter about this same record, which is read a second time after a restore."""
        if not self._by_origin:  # the usual case, in which we save the cost of computing the origin
            return None
        at_origin = self._by_origin.get(str(record.origin), ())
        return next((refusal.letter for refusal in at_origin if refusal.is_about(record)), None)

    def refuse_a_repeat(self, record: Record[Any], payment_id: str) -> bool:
        """Refuses a record that has the same bytes as a refused one, unless an operator has resent it."""
        earlier = (one.letter for one in self._by_payment.get(payment_id, ()) if one.is_about(record))
        if (first := next(earlier, None)) is None or record.has_header(RESENT):
            return False
        cause = first.cause.partition(_SEE_RESEND)[0]
        self.refuse(record, first.code, cause[:800] + _SEE_RESEND)
        return True

    def refuse(self, record: Record[Any], code: str, cause: str) -> DeadLetter:
        refusal = StoredRefusal(refuse(self._change, record, code, cause), digest(record.value))
        self._to_store.append(refusal)
        self._remember(refusal)
        return refusal.letter

    async def save(self) -> None:
        await store_refusals(self._change.connection, self._to_store)

    def _remember(self, refusal: StoredRefusal) -> None:
        self._by_origin[str(refusal.letter.origin)].append(refusal)
        self._by_payment[refusal.letter.payment_id].append(refusal)


async def store_refusals(connection: Connection, refusals: Sequence[StoredRefusal]) -> None:
    rows = [
        {
            "topic": letter.origin.topic,
            "partition": letter.origin.partition,
            "record_offset": letter.origin.offset,
            "excerpt": digest(letter.excerpt.encode()),
            "record": refusal.record_digest,
            "payment_id": letter.payment_id,
            "merchant_id": letter.merchant_id,
            "at": letter.at.isoformat(),
            "letter": to_json(letter),
        }
        for refusal in refusals
        for letter in [refusal.letter]
    ]
    if rows:
        await execute(connection, SQL["store"], rows=json.dumps(rows))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
