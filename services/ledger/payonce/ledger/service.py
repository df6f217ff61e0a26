"""The ledger process: books each payment's snapshots, and serves the operator API."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from payonce.ledger import payments, reads, store, writes
from payonce.ledger.payments import PaymentSnapshot
from payonce.runtime.consumer import start_consumer
from payonce.runtime.database import Database
from payonce.runtime.http.server import serve_http
from payonce.runtime.outbox import Change
from payonce.runtime.process import Process
from payonce.runtime.publisher import Changelog, start_publisher
from payonce.runtime.records import Record, changelog_reader
from payonce.schemas.ledger import LedgerEvent, LedgerResult
from payonce.schemas.payments import headers_except
from payonce.schemas.topics import Topic

CHANGELOG = Changelog[LedgerEvent](
    Topic.LEDGER_RESULT, TypeAdapter(LedgerResult), store.catch_up, store.finish_catch_up
)


async def book_payments(change: Change, records: Sequence[Record[PaymentSnapshot]]) -> None:
    snapshots = [record.event for record in records]
    async with store.booking(change, (payment.wallet for payment in snapshots)) as books:
        # We read this while we hold the wallets' locks, so no other copy can be booking these payments.
        known = await store.judged(change.connection, {payment.payment_id for payment in snapshots})
        payments.decide(books, known, snapshots)


async def serve(process: Process) -> None:
    database = await process.enter(Database(process.settings.database_url.get_secret_value(), "ledger"))
    start_publisher(process, database, CHANGELOG)
    read = changelog_reader(
        process.settings.kafka,
        Topic.PAYMENT_STATUS,
        TypeAdapter(PaymentSnapshot),
        wanted=payments.matters,
        skip_headers=headers_except(payments.BOOKED_AT),
    )
    start_consumer(process, database, Topic.PAYMENT_STATUS, read, book_payments)
    serve_http(process, database, [reads.router(database), writes.router(database)], roles=["operator"])
