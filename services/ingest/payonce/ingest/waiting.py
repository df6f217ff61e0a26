"""Implements `?wait=`, which keeps a request open until its payment has an outcome.

One loop polls the database for all waiting requests, so none of them holds a database connection.
"""

import asyncio
import time

from payonce.ingest.reads import SQL, read_payment
from payonce.runtime.database import Database, fetch_all, uuid_array
from payonce.runtime.errors import Outage
from payonce.runtime.http.problems import Problem
from payonce.runtime.process import Process, wait_for
from payonce.schemas.views import REPORTED_STATUSES, PaymentDetail

LONGEST_WAIT_SECONDS = 60
MOST_WAITERS = 10_000  # when this many are waiting, a new request is answered at once
_LOOK_EVERY_SECONDS = 0.05


class Waiters:
    def __init__(self, process: Process, database: Database) -> None:
        self._stopping = process.stopping
        self._database = database
        self._waiting: dict[asyncio.Event, tuple[str, str]] = {}  # the merchant and the payment
        process.keep_running("waiters", self._wake_finished, pause=_LOOK_EVERY_SECONDS)
        process.keep_running("last call", self._wake_all_on_stop, pause=1)

    async def payment(self, merchant_id: str, payment_id: str, seconds: float) -> PaymentDetail:
        """Returns the payment as soon as it has an outcome, or in its current state after `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            found: PaymentDetail | Problem | Outage
            try:
                found = await read_payment(self._database, merchant_id, payment_id)
            except Outage as outage:
                found = outage
            left = deadline - time.monotonic()
            over = left <= 0 or self._stopping.is_set() or len(self._waiting) >= MOST_WAITERS
            if isinstance(found, Exception):
                if over:
                    raise found
            elif over or found.status in REPORTED_STATUSES:
                return found
            woken = asyncio.Event()
            self._waiting[woken] = (merchant_id, payment_id)
            try:
                await wait_for(woken, left)
            finally:
                del self._waiting[woken]

    async def _wake_finished(self) -> None:
        if not self._waiting:
            return
        ids = uuid_array({payment_id for _, payment_id in self._waiting.values()})
        async with self._database.connection() as connection:
            rows = await fetch_all(connection, SQL["with_status"], ids=ids, statuses=list(REPORTED_STATUSES))
        finished = {(row["merchant_id"], row["payment_id"]) for row in rows}
        for woken, awaited in self._waiting.items():
            if awaited in finished:
                woken.set()

    async def _wake_all_on_stop(self) -> None:
        await self._stopping.wait()
        for woken in self._waiting:
            woken.set()
