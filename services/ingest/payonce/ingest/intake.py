"""Hands requests and callbacks to Kafka. None of it waits for Postgres."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from prometheus_client import Counter

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.runtime.process import Process
from payonce.runtime.producer import Outgoing, Producer, SharedWriter
from payonce.runtime.publisher import check_deployment
from payonce.runtime.settings import Settings
from payonce.schemas.evidence import Evidence, Notice
from payonce.schemas.requests import CancelRequested, Kind, PaymentCancelRequested, PaymentRequested
from payonce.schemas.topics import Topic

_ACCEPTED = Counter("payonce_requests_accepted_total", "Payment requests and cancels that Kafka acknowledged")
_CHECK_EVERY_SECONDS = 5
_MOST_UNREPORTED = 20_000
_REPORTED_AT_ONCE = 1000


@dataclass(frozen=True)
class Intake:
    _together: SharedWriter
    _singly: SharedWriter
    _results: SharedWriter  # apart, so that trouble on a topic of requests loses no callback
    _unreported: list[Outgoing] = field(default_factory=list)

    async def request(self, requests: Sequence[PaymentRequested | CancelRequested]) -> None:
        """Publishes all or none. After an Outage it may have been either."""
        records = []
        for request in requests:
            record = Outgoing.of(Topic.PAYMENT_REQUESTED, request)
            records.append(record)
            if _is_urgent(request):
                records.append(record._replace(topic=Topic.PROMPT_REQUESTED))
        # One record is whole without a transaction, which would cost Kafka five more requests.
        await (self._together if len(records) > 1 else self._singly).write(records)
        _ACCEPTED.inc(len(requests))

    async def report(self, result: Evidence | Notice) -> None:
        record = Outgoing.of(Topic.PROVIDER_RESULT, result)
        try:
            await self._results.write([record])
        except Outage:
            # M-Pesa does not call twice, and no query gives a collection's receipt.
            if len(self._unreported) < _MOST_UNREPORTED:
                self._unreported.append(record)
            raise

    async def report_again(self) -> None:
        while taken := self._unreported[:_REPORTED_AT_ONCE]:
            await self._results.write(taken)
            del self._unreported[: len(taken)]


def _is_urgent(request: PaymentRequested | CancelRequested) -> bool:
    if isinstance(request, PaymentRequested):
        return request.kind is Kind.COLLECTION
    return isinstance(request, PaymentCancelRequested)


def _transactional_id(settings: Settings) -> str:
    """No two live copies share a socket, and a restart gets the same one.

    So a restart ends its predecessor's open transaction at once, and readers do not wait out its timeout.
    """
    return f"payonce-ingest-{socket.gethostname()}-{settings.host}-{settings.port or f'pid{os.getpid()}'}"


async def start_intake(process: Process, database: Database) -> Intake:
    kafka = process.settings.kafka
    together = await process.enter(Producer(kafka, _transactional_id(process.settings)))
    singly = await process.enter(Producer(kafka))
    results = await process.enter(Producer(kafka))
    admin = Admin(kafka)
    checked = asyncio.Event()

    async def check_kafka() -> None:
        try:
            cluster_id = await ask(admin.cluster_id)
            # While Postgres is away the check waits for a later round, and the requests do not.
            with contextlib.suppress(Outage):
                async with database.connection() as connection:
                    await check_deployment(connection, cluster_id, kafka.prefix)
            checked.set()
            await asyncio.gather(together.connect(), singly.connect(), results.connect())
        except Outage:
            process.readiness["kafka"] = False
            raise
        process.readiness["kafka"] = True

    def start_writer(name: str, producer: Producer) -> SharedWriter:
        writer = SharedWriter(producer)

        async def write() -> None:
            await checked.wait()
            await writer.write_waiting()

        process.keep_running(name, write)
        return writer

    process.readiness["kafka"] = False
    process.keep_running("kafka", check_kafka, pause=_CHECK_EVERY_SECONDS)
    intake = Intake(
        start_writer("batches", together),
        start_writer("requests", singly),
        start_writer("callbacks", results),
    )
    process.keep_running("late callbacks", intake.report_again, pause=1)
    return intake
