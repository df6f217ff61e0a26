"""Hands requests and callbacks to Kafka. A callback that Kafka cannot take waits in Postgres."""

import asyncio
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from prometheus_client import Counter

from payonce.ingest.kafka_check import KafkaCheck
from payonce.runtime.database import Database, execute, fetch_all, load_queries
from payonce.runtime.errors import Outage
from payonce.runtime.process import Process
from payonce.runtime.producer import Outgoing, Producer, SharedWriter
from payonce.runtime.settings import Settings
from payonce.schemas.evidence import Evidence, Notice
from payonce.schemas.requests import CancelRequested, Kind, PaymentCancelRequested, PaymentRequested
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.ingest", "callbacks")

_ACCEPTED = Counter("payonce_requests_accepted_total", "Payment requests and cancels that Kafka acknowledged")
_CHECK_EVERY_SECONDS = 3
_REPORTED_AT_ONCE = 1000
_MOST_UNSTORED = 20_000
_CALLBACK_PATIENCE_SECONDS = 2  # a provider does not wait long for its answer


@dataclass(frozen=True)
class Intake:
    _database: Database
    _kafka: KafkaCheck
    _transactional: SharedWriter
    _single: SharedWriter
    _results: SharedWriter  # separate, so that trouble on a request topic cannot lose a callback
    _unstored: list[Outgoing] = field(default_factory=list)  # callbacks that neither store could take

    async def request(self, requests: Sequence[PaymentRequested | CancelRequested]) -> None:
        """Publishes all of the requests or none. After an Outage, we do not know which happened."""
        self._require_topics()
        records = []
        for request in requests:
            record = Outgoing.of(Topic.PAYMENT_REQUESTED, request)
            records.append(record)
            if _is_urgent(request):
                records.append(record._replace(topic=Topic.PROMPT_REQUESTED))
        # A single record needs no transaction, which would cost five more requests to Kafka.
        await (self._transactional if len(records) > 1 else self._single).write(records)
        _ACCEPTED.inc(len(requests))

    async def report(self, results: Sequence[Evidence | Notice]) -> None:
        """Keeps a callback even if both stores are away, because a provider may never send it again."""
        records = [Outgoing.of(Topic.PROVIDER_RESULT, result) for result in results]
        try:
            await self._store(records)
        except Outage:
            if len(self._unstored) < _MOST_UNSTORED:
                self._unstored.extend(records)
            raise

    async def store_again(self) -> None:
        while taken := self._unstored[:_REPORTED_AT_ONCE]:
            await self._store(taken)
            del self._unstored[: len(taken)]

    async def _store(self, callbacks: Sequence[Outgoing]) -> None:
        try:
            self._require_topics()
            await self._results.write(callbacks, _CALLBACK_PATIENCE_SECONDS)
        except Outage:
            keys, records = [one.key for one in callbacks], [one.value for one in callbacks]
            async with self._database.connection() as connection:
                await execute(connection, SQL["keep"], keys=keys, records=records)

    async def report_kept(self) -> None:
        """Two copies may publish the same callback. That is safe, because the processor ignores a repeat."""
        await self._kafka.passed_once.wait()
        while True:
            self._require_topics()
            async with self._database.connection() as connection:
                rows = await fetch_all(connection, SQL["oldest"], limit=_REPORTED_AT_ONCE)
            if not rows:
                return
            await self._results.write(
                [Outgoing(Topic.PROVIDER_RESULT, row["key"], row["record"]) for row in rows]
            )
            async with self._database.connection() as connection:
                await execute(connection, SQL["forget"], ids=[row["id"] for row in rows])

    def _require_topics(self) -> None:
        if self._kafka.fault:
            raise Outage(self._kafka.fault)


def _is_urgent(request: PaymentRequested | CancelRequested) -> bool:
    if isinstance(request, PaymentRequested):
        return request.kind is Kind.COLLECTION
    return isinstance(request, PaymentCancelRequested)


def _transactional_id(settings: Settings) -> str:
    """Names this copy by its host and port, which no other running copy has, and which a restart keeps.

    Kafka then aborts the old process's open transaction at once, so readers need not wait for its timeout.
    """
    return f"payonce-ingest-{socket.gethostname()}-{settings.host}-{settings.port or f'pid{os.getpid()}'}"


async def start_intake(process: Process, database: Database) -> Intake:
    kafka = process.settings.kafka
    together = await process.enter(Producer(kafka, _transactional_id(process.settings)))
    singly = await process.enter(Producer(kafka))
    results = await process.enter(Producer(kafka))
    check = KafkaCheck(process, database)

    async def check_kafka() -> None:
        try:
            await check.run()
            await asyncio.gather(together.connect(), singly.connect(), results.connect())
        except Outage:
            process.readiness["kafka"] = False
            raise
        process.readiness["kafka"] = True

    def start_writer(name: str, producer: Producer, *, after_check: bool = True) -> SharedWriter:
        writer = SharedWriter(producer)

        async def write() -> None:
            if after_check:
                await check.passed_once.wait()
            await writer.write_waiting()

        process.keep_running(name, write)
        return writer

    process.readiness["kafka"] = False
    process.keep_running("kafka", check_kafka, pause=_CHECK_EVERY_SECONDS)
    intake = Intake(
        database,
        check,
        start_writer("batches", together),
        start_writer("requests", singly),
        # The check needs Postgres. If that is away at the start, a callback has nowhere else to go.
        start_writer("callbacks", results, after_check=False),
    )
    process.keep_running("unstored callbacks", intake.store_again, pause=1)
    process.keep_running("kept callbacks", intake.report_kept, pause=1)
    return intake
