"""Replays the topics into a run's tables, parsing only the fields that are compared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

from confluent_kafka import Message
from pydantic import ValidationError

from payonce.reconciliation.workspace import CLOCK_SKEW, Workspace
from payonce.runtime.admin import Admin, ask
from payonce.runtime.errors import Fatal
from payonce.runtime.kafka import Positions, kafka_time
from payonce.runtime.reader import replay_all
from payonce.runtime.settings import KafkaSettings
from payonce.schemas.base import Label, Model, Version
from payonce.schemas.dead_letters import DeadLetter
from payonce.schemas.evidence import Evidence, Outcome
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.money import AmountMinor, Currency
from payonce.schemas.payments import FINAL, Status
from payonce.schemas.topics import Topic

M = TypeVar("M", bound=Model)
Rows = Iterator[tuple[object, ...]]

_BOOKED = FINAL | {Status.FUNDING}


class _Money(Model):
    merchant_id: Slug
    wallet_id: Slug
    currency: Currency
    amount_minor: AmountMinor


class _Request(_Money):
    type: Literal["payment.requested"]
    payment_id: Uuid
    kind: Label


class _Party(Model):
    account: Label


class _Status(_Money):
    payment_id: Uuid
    version: Version
    kind: Label
    status: Label
    counterparty: _Party
    provider_reference: Label | None = None
    receipt: Label | None = None


class _Journal(_Money):
    sequence: AmountMinor
    payment_id: Uuid | None = None
    hash: Label


def _parsed(kind: type[M], messages: list[Message]) -> Iterator[tuple[M, Message]]:
    """Skips other types of record and unreadable ones, because they say nothing about any payment."""
    validate = kind.__pydantic_validator__.validate_json
    for message in messages:
        try:
            yield validate(message.value() or b""), message
        except ValidationError:
            continue


def _was_read(message: Message, positions: Positions) -> bool:
    return (message.offset() or 0) < positions.get(message.partition() or 0, 0)


@dataclass
class Replay:
    kafka: KafkaSettings
    work: Workspace
    records: int = 0

    def __post_init__(self) -> None:
        self._admin = Admin(self.kafka)
        since, until = self.work.since, self.work.until
        self._from_ms = kafka_time(since) if since else -float("inf")
        self._to_ms = kafka_time(until) if until else float("inf")

    async def load_history(self) -> None:
        """Reads to each topic's present end, since a payment in the range may have changed after it."""
        endings = {row["ending"] for row in await self.work.fetch("unresolved_endings")}
        await self._load(Topic.PAYMENT_REQUESTED, "requests", self._requests)
        await self._load(Topic.PROMPT_REQUESTED, "requests", self._requests)
        await self._load(Topic.PAYMENT_STATUS, "statuses", lambda _, batch: self._statuses(batch, endings))
        await self._load(Topic.LEDGER_RESULT, "published_journals", self._journals)
        await self._load(Topic.DEAD_LETTER, "refused", self._refusals)
        await self.work.analyze("requests", "statuses", "published_journals", "refused")

    async def load_unjudged(self) -> None:
        """Loads the successes that the processor had not read when the payments were copied."""
        start = self.work.positions["processor", Topic.PROVIDER_RESULT]
        await self._load(Topic.PROVIDER_RESULT, "unjudged_successes", self._successes, start)

    async def _load(
        self,
        topic: Topic,
        table: str,
        rows: Callable[[Topic, list[Message]], Rows],
        start: Positions | None = None,
    ) -> None:
        reached = dict(await self._start(topic) if start is None else start)
        end = await ask(lambda: self._admin.ends(topic))
        first = sum(reached.values())
        async for batch in replay_all(self.kafka, topic, dict(reached), end):
            await self.work.copy(table, rows(topic, batch.messages))
            self.records += len(batch.messages)
            reached |= batch.reached
            self.work.progress(f"Replaying {topic}", sum(reached.values()) - first, sum(end.values()) - first)

    async def _start(self, topic: Topic) -> Positions:
        if since := self.work.since:
            return await ask(lambda: self._admin.positions_at(topic, since - CLOCK_SKEW))
        if any((await ask(lambda: self._admin.starts(topic))).values()):
            raise Fatal(f"Retention has dropped the start of {topic}. Give a later start.")
        return {}

    def _in_range(self, message: Message) -> bool:
        return self._from_ms <= message.timestamp()[1] < self._to_ms

    def _requests(self, topic: Topic, messages: list[Message]) -> Rows:
        stored = self.work.positions["processor", topic]
        for one, message in _parsed(_Request, messages):
            yield (
                f"{topic}:{message.partition()}:{message.offset()}",
                *(one.payment_id, one.amount_minor, _was_read(message, stored), self._in_range(message)),
                *(one.merchant_id, one.wallet_id, one.kind, one.currency),
            )

    def _statuses(self, messages: list[Message], unresolved_endings: set[str]) -> Rows:
        """Keeps the snapshots that the ledger books, and all snapshots of payments that are still unresolved.

        We recognise an unresolved payment by the last four characters of its id. That keeps the set small
        however many payments there are, and an extra snapshot does no harm.
        """
        stored = self.work.positions["processor", Topic.PAYMENT_STATUS]
        booked = self.work.positions["ledger", Topic.PAYMENT_STATUS]
        for one, message in _parsed(_Status, messages):
            if one.status not in _BOOKED and one.payment_id[-4:] not in unresolved_endings:
                continue
            yield (
                *(one.payment_id, one.amount_minor, one.version),
                *(_was_read(message, stored), _was_read(message, booked), self._in_range(message)),
                *(one.merchant_id, one.wallet_id, one.kind, one.currency, one.counterparty.account),
                *(one.status, one.provider_reference, one.receipt),
            )

    def _journals(self, topic: Topic, messages: list[Message]) -> Rows:
        booked = self.work.positions["ledger", topic]
        for one, message in _parsed(_Journal, messages):
            yield (
                *(one.payment_id, one.sequence, one.amount_minor),
                *(_was_read(message, booked), self._in_range(message)),
                *(one.merchant_id, one.wallet_id, one.currency, one.hash),
            )

    def _refusals(self, _: Topic, messages: list[Message]) -> Rows:
        return ((str(letter.origin),) for letter, _ in _parsed(DeadLetter, messages))

    def _successes(self, _: Topic, messages: list[Message]) -> Rows:
        for evidence, _message in _parsed(Evidence, messages):
            if evidence.outcome is Outcome.SUCCEEDED:
                yield evidence.payment_id, evidence.receipt
