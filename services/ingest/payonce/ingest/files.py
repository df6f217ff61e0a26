"""Routes for a client that pays whole files. They let it check a file, and warn before it pays one twice."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from payonce.ingest.merchant_view import MerchantView, merchant_view
from payonce.ledger.queries.pools import pools_of_merchant
from payonce.providers.registry import Connectors
from payonce.runtime.database import Database, execute, fetch_all, load_queries
from payonce.runtime.errors import Outage
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import Body, api_router
from payonce.runtime.http.idempotency import MerchantWrite
from payonce.runtime.outbox import reading
from payonce.schemas.base import Label, Model
from payonce.schemas.ids import Uuid
from payonce.schemas.money import AmountMinor, Currency

SQL = load_queries("payonce.ingest", "files")

RECENT = timedelta(days=6)  # under a week, so that a weekly payroll is not taken for last week's
ADMISSION_WINDOW = timedelta(hours=1)  # far longer than a running processor takes to admit a request


class Announcement(Body):
    batch_id: Uuid
    fingerprint: Uuid
    name: Label
    expected: Annotated[int, Field(strict=True, ge=1, lt=2**31)]


class UnfinishedFile(Announcement):
    started_at: datetime


class UnfinishedFiles(Model):
    items: list[UnfinishedFile]


class Payout(Body):
    account: Label
    currency: Currency
    amount_minor: AmountMinor


class Payouts(Body):
    payouts: Annotated[list[Payout], Field(max_length=2000)]


class Lookalike(Model):
    batch_id: str
    name: str | None
    matches: int
    size: int
    sent_at: datetime


class Lookalikes(Model):
    items: list[Lookalike]


def router(database: Database, connectors: Connectors) -> APIRouter:
    routes = api_router("Files")

    @routes.get("/Merchant")
    async def read_merchant(merchant: Merchant) -> MerchantView:
        """Whose key this is, and which connectors can pay from its wallets, with their limits."""
        pools = None
        if database.reachable:
            with suppress(Outage):
                async with database.connection() as connection:
                    pools = await pools_of_merchant(connection, merchant)
        return merchant_view(merchant, connectors.values(), pools)

    @routes.post("/PaymentFiles", response_model=Announcement)
    async def announce_file(file: Announcement, write: MerchantWrite) -> Response:
        """Records that a file is about to be sent, so that another run can see it before its payments."""

        async def announce() -> Announcement:
            async with database.connection() as connection:
                await execute(connection, SQL["announce"], merchant_id=write.caller, **dict(file))
            return file

        return await write.once(announce, 200)

    @routes.get("/PaymentFiles/unfinished")
    async def list_unfinished_files(merchant: Merchant) -> UnfinishedFiles:
        """The files announced in the last hour whose payments have not all arrived."""
        async with reading(database, "processor") as connection:
            rows = await fetch_all(
                connection, SQL["unfinished"], merchant_id=merchant, within=ADMISSION_WINDOW
            )
        return UnfinishedFiles(items=[UnfinishedFile(**row) for row in rows])

    @routes.post("/PaymentFiles/lookalikes")
    async def find_lookalikes(body: Payouts, merchant: Merchant) -> Lookalikes:
        """The recent batches that pay these amounts to these accounts.

        This read is a POST, so that no account appears in a URL or an access log.
        """
        parameters = {
            "merchant_id": merchant,
            "within": RECENT,
            "accounts": [payout.account for payout in body.payouts],
            "currencies": [payout.currency for payout in body.payouts],
            "amounts": [payout.amount_minor for payout in body.payouts],
        }
        async with reading(database, "processor") as connection:
            rows = await (await connection.execute(SQL["lookalikes"], parameters, prepare=False)).fetchall()
        return Lookalikes(items=[Lookalike(**row) for row in rows])

    return routes
