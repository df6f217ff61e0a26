"""Leases the deliveries that are due, posts them and records the results. Several copies can run at once."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

import prometheus_client
from psycopg.rows import DictRow

from payonce.runtime.database import Database, execute, fetch_all, json_array
from payonce.runtime.process import Process, wait_for
from payonce.runtime.telemetry import log
from payonce.schemas.base import Model
from payonce.webhooks.outcomes import SQL
from payonce.webhooks.poster import DeliveryAttempt, Poster
from payonce.webhooks.settings import WebhookSettings

# How many requests one copy may have open to one endpoint. The limit is lower for an endpoint that does not
# answer, because each of its requests stays open until the timeout.
_MOST_AT_ONCE = 16
_MOST_WHILE_SILENT = 2
_LOOK_EVERY_SECONDS = 0.2
_FORGET_AT_ONCE = 5000

_ATTEMPTS = prometheus_client.Counter(
    "payonce_webhook_attempts_total", "Webhook attempts, by the status that each left", ["status"]
)


class DeliveryStatus(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    ABANDONED = "abandoned"


class _Result(Model):
    delivery_id: str
    status: DeliveryStatus
    retry_seconds: float | None
    attempt: DeliveryAttempt


def next_step(
    attempt: DeliveryAttempt, earlier_failures: int, schedule: Sequence[float]
) -> tuple[DeliveryStatus, float | None]:
    """Returns the delivery's new status, and the seconds until its next attempt if it gets one."""
    if attempt.succeeded:
        return DeliveryStatus.DELIVERED, None
    if earlier_failures >= len(schedule):
        return DeliveryStatus.ABANDONED, None
    return DeliveryStatus.PENDING, schedule[earlier_failures]


class Sender:
    def __init__(
        self, process: Process, database: Database, poster: Poster, settings: WebhookSettings
    ) -> None:
        self._stopping = process.stopping
        self._database = database
        self._poster = poster
        self._settings = settings
        self._in_flight: dict[asyncio.Task[_Result], str] = {}  # each unrecorded attempt's endpoint
        self._silent: set[str] = set()
        self._wake = asyncio.Event()

    async def run(self) -> None:
        """Returns once the process is stopping and every attempt in flight is recorded."""
        while self._in_flight or not self._stopping.is_set():
            self._wake.clear()
            await self._record_finished()
            if not self._stopping.is_set():
                await self._start_due()
            await asyncio.sleep(0.01)  # attempts that end close together are then recorded in one query
            await wait_for(self._wake, _LOOK_EVERY_SECONDS)

    async def _record_finished(self) -> None:
        if finished := [task for task in self._in_flight if task.done()]:
            async with self._database.connection() as connection:
                await execute(
                    connection, SQL["record"], results=json_array(task.result() for task in finished)
                )
            for task in finished:
                del self._in_flight[task]

    async def _start_due(self) -> None:
        busy = Counter(self._in_flight.values())
        room = {
            endpoint: max(
                0, (_MOST_WHILE_SILENT if endpoint in self._silent else _MOST_AT_ONCE) - busy[endpoint]
            )
            for endpoint in busy.keys() | self._silent
        }
        # If this copy dies, another sends the delivery again when the lease is over.
        lease_seconds = 2 * self._settings.timeout_seconds
        async with self._database.connection() as connection:
            claimed = await fetch_all(
                connection,
                SQL["claim"],
                room=json.dumps(room),
                most=_MOST_AT_ONCE,
                lease_seconds=lease_seconds,
            )
        for delivery in claimed:
            task = asyncio.create_task(self._deliver(delivery))
            task.add_done_callback(lambda _: self._wake.set())
            self._in_flight[task] = delivery["endpoint_id"]

    async def _deliver(self, delivery: DictRow) -> _Result:
        delivery_id, endpoint_id = delivery["delivery_id"], delivery["endpoint_id"]
        attempt = await self._poster.post(delivery["url"], delivery["secret"], delivery_id, delivery["body"])
        if attempt.error:
            self._silent.add(endpoint_id)
        else:
            self._silent.discard(endpoint_id)
        status, wait = next_step(attempt, delivery["failures"], self._settings.retry_schedule_seconds)
        _ATTEMPTS.labels(status).inc()
        if status is DeliveryStatus.ABANDONED:
            log.warning("abandoned a webhook", endpointId=endpoint_id, paymentId=delivery["payment_id"])
        retry_seconds = wait and wait * random.uniform(1, 1.1)
        return _Result(delivery_id=delivery_id, status=status, retry_seconds=retry_seconds, attempt=attempt)

    async def forget_old(self) -> None:
        forgotten = _FORGET_AT_ONCE
        while forgotten == _FORGET_AT_ONCE:
            async with self._database.connection() as connection:
                forgotten = await execute(
                    connection, SQL["forget"], days=self._settings.keep_days, limit=_FORGET_AT_ONCE
                )
