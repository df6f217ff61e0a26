"""Writes records to Kafka, and returns only after Kafka has acknowledged them."""

import asyncio
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from payonce.runtime.database import to_json
from payonce.runtime.errors import Outage
from payonce.runtime.kafka import TIMEOUT_SECONDS, ClientThread, Positions, client_config, kafka_time
from payonce.runtime.process import let_work_gather
from payonce.runtime.settings import KafkaSettings
from payonce.schemas.base import Event, utc_now


class Outgoing(NamedTuple):
    topic: str  # without the prefix
    key: str | bytes
    value: str | bytes
    header: str | None = None  # the name of a header that has no value
    at: datetime | None = None  # the record's timestamp; the default is now

    @classmethod
    def of(cls, topic: str, event: Event) -> Self:
        return cls(topic, event.key, to_json(event))


class Producer:
    """An idempotent producer. If it has a transactional id, each `write` is one Kafka transaction.

    After an Outage, Kafka may or may not have the records. Send them again: every reader tolerates
    duplicates.
    """

    def __init__(self, kafka: KafkaSettings, transactional_id: str | None = None) -> None:
        self._prefix = kafka.prefix
        self._transactional = transactional_id is not None
        required: dict[str, object] = {
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # chooses the same partition as Java's and Faust's producers
            "message.timeout.ms": TIMEOUT_SECONDS * 1000,
        }
        if transactional_id:
            required["transactional.id"] = kafka.prefix + transactional_id
            # If a copy freezes during a transaction, every reader is blocked for this long.
            required["transaction.timeout.ms"] = TIMEOUT_SECONDS * 1000
        # Each write ends with a flush, so `linger_ms` adds no delay. It only keeps the records of one write
        # in one request. The client's size limit is raised because it applies before compression, while the
        # broker's limit applies after it.
        self._config = client_config(
            kafka, required, linger_ms=100, compression_type="lz4", message_max_bytes=10_000_000
        )
        self._thread = ClientThread()
        self._client: confluent_kafka.Producer | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._thread.close(self._discard)

    async def connect(self) -> None:
        """Fences any earlier producer that has this transactional id, and ends its open transaction."""
        await self._thread.call(self._connected_client)

    async def write(
        self, records: Sequence[Outgoing], *, track: Collection[str] = ()
    ) -> dict[str, Positions]:
        """Returns the positions reached on the topics in `track`."""
        return await self._thread.call(self._write, records, track)

    def _connected_client(self) -> confluent_kafka.Producer:
        if self._client is None:
            client = confluent_kafka.Producer(self._config)
            # Fetch the topics' metadata now. Otherwise the first write to a topic would wait up to a second
            # for the client to look it up.
            client.list_topics(timeout=TIMEOUT_SECONDS / 2)
            if self._transactional:
                client.init_transactions(TIMEOUT_SECONDS / 2)
            self._client = client
        return self._client

    def _write(self, records: Sequence[Outgoing], track: Collection[str]) -> dict[str, Positions]:
        reached: dict[str, Positions] = {self._prefix + topic: {} for topic in track}
        failures: list[KafkaError] = []

        def delivered(error: KafkaError | None, message: confluent_kafka.Message) -> None:
            if error:
                failures.append(error)
            elif (positions := reached.get(message.topic() or "")) is not None:
                positions[message.partition() or 0] = (message.offset() or 0) + 1

        client = self._connected_client()
        try:
            if self._transactional:
                client.begin_transaction()
            now = kafka_time(utc_now())
            for topic, key, value, header, at in records:
                options: dict[str, Any] = {"timestamp": kafka_time(at) if at else now}
                if header:
                    options["headers"] = {header: b""}
                # A transaction cannot commit if any of its records failed. So in a transaction, we need
                # delivery reports only to track positions.
                if topic in track or not self._transactional:
                    options["on_delivery"] = delivered
                client.produce(self._prefix + topic, value, key, **options)
            if _flush(client):
                failures.append(KafkaError(KafkaError._MSG_TIMED_OUT))
            if failures:
                raise KafkaException(failures[0])
            if self._transactional:
                client.commit_transaction()
        except KafkaException as error:
            try:
                if error.args[0].code() == KafkaError._FATAL:
                    _flush(client)  # raises the real cause, which `produce` does not report
            finally:
                # We handle every error by discarding the client. The next client's init_transactions ends any
                # transaction that this one left open.
                self._discard()
            raise
        return {topic: reached[self._prefix + topic] for topic in track}

    def _discard(self) -> None:
        if self._client is not None:
            self._client.purge(blocking=False)
            self._client = None


def _flush(client: confluent_kafka.Producer) -> int:
    """Returns how many records are still undelivered."""
    try:
        return client.flush(TIMEOUT_SECONDS)
    except SystemError as error:
        # After a fatal error, the client keeps calling delivery callbacks. Each call wraps the real error in
        # another SystemError, so we unwrap it.
        cause = error.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KafkaException):
            raise cause from None
        raise


class SharedWriter:
    """Combines the records of many callers into one write to Kafka. Run `write_waiting` in a loop."""

    MOST_WAITING = 20_000  # records; this limits memory use while Kafka is unavailable

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._waiting: dict[asyncio.Future[None], Sequence[Outgoing]] = {}
        self._count = 0
        self._wake = asyncio.Event()

    async def write(self, records: Sequence[Outgoing], seconds: float = TIMEOUT_SECONDS) -> None:
        """Returns once Kafka has all of `records`, which are never split between two writes."""
        if self._count + len(records) > self.MOST_WAITING:
            raise Outage("Too many records are waiting for Kafka")
        written: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[written] = records
        self._count += len(records)
        self._wake.set()
        try:
            async with asyncio.timeout(seconds):
                await written
        except TimeoutError:
            raise Outage("Kafka did not acknowledge in time") from None
        finally:
            self._waiting.pop(written, None)
            self._count -= len(records)

    async def write_waiting(self) -> None:
        await self._wake.wait()
        self._wake.clear()
        taken, self._waiting = self._waiting, {}
        cause = None
        try:
            await self._producer.write([record for records in taken.values() for record in records])
        except Outage as outage:
            # Keep only the text. The exception would keep the discarded client and its threads alive.
            cause = str(outage)
        for written in taken:
            if written.done():
                continue
            if cause is not None:
                written.set_exception(Outage(cause))
            else:
                written.set_result(None)
        await let_work_gather(len(taken))
