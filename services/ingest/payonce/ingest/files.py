"""What a client that pays whole files needs to know, so that it can warn before it pays one twice."""

from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import Field

from payonce.providers.registry import Connectors
from payonce.runtime.database import Database, execute, fetch_all, load_queries
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import Body, api_router
from payonce.runtime.http.idempotency import MerchantWrite
from payonce.runtime.outbox import reading
from payonce.schemas.base import Label, Model
from payonce.schemas.ids import Uuid
from payonce.schemas.money import AmountMinor, Currency
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.ingest", "files")

RECENT = timedelta(days=6)  # under a week, so that a weekly payroll is not taken for last week's
ON_ITS_WAY = timedelta(hours=1)  # far longer than a running processor takes to admit a request


class MerchantView(Model):
    merchant_id: str
    payout_limits_minor: dict[str, Annotated[list[int], Field(min_length=2, max_length=2)]]  # least, most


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
    limits = {
        currency: [by_kind[Kind.PAYOUT].least, by_kind[Kind.PAYOUT].most]
        for connector in connectors.values()
        for currency, by_kind in connector.limits.items()
        if Kind.PAYOUT in by_kind
    }

    @routes.get("/Merchant")
    async def read_merchant(merchant: Merchant) -> MerchantView:
        """Whose key this is, and the least and the most that one payout may be in each currency."""
        return MerchantView(merchant_id=merchant, payout_limits_minor=limits)

    @routes.post("/PaymentFiles", response_model=Announcement)
    async def announce_file(file: Announcement, write: MerchantWrite) -> Response:
        """Notes that a file is about to be sent, before any of its payments can be seen."""

        async def note() -> Announcement:
            async with database.connection() as connection:
                await execute(connection, SQL["announce"], merchant_id=write.caller, **dict(file))
            return file

        return await write.once(note, 200)

    @routes.get("/PaymentFiles/unfinished")
    async def list_unfinished_files(merchant: Merchant) -> UnfinishedFiles:
        """The files announced in the last hour whose payments have not all arrived."""
        async with reading(database, "processor") as connection:
            rows = await fetch_all(connection, SQL["unfinished"], merchant_id=merchant, within=ON_ITS_WAY)
        return UnfinishedFiles(items=[UnfinishedFile(**row) for row in rows])

    @routes.post("/PaymentFiles/lookalikes")
    async def find_lookalikes(asked: Payouts, merchant: Merchant) -> Lookalikes:
        """The recent batches that pay these amounts to these accounts. A POST keeps accounts out of URLs."""
        parameters = {
            "merchant_id": merchant,
            "within": RECENT,
            "accounts": [payout.account for payout in asked.payouts],
            "currencies": [payout.currency for payout in asked.payouts],
            "amounts": [payout.amount_minor for payout in asked.payouts],
        }
        async with reading(database, "processor") as connection:
            rows = await (await connection.execute(SQL["lookalikes"], parameters, prepare=False)).fetchall()
        return Lookalikes(items=[Lookalike(**row) for row in rows])

    return routes
