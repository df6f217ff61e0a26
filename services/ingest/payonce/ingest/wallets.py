"""A merchant's own wallets, read from the views that the ledger publishes."""

from fastapi import APIRouter, Response

from payonce.ledger.queries import wallets as wallet_reads
from payonce.ledger.queries.statements import CSV_TOO, Line, StatementRequest, answer_statement
from payonce.ledger.queries.wallets import Wallet
from payonce.runtime.database import Database
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import api_router
from payonce.runtime.http.paging import Moment, Page, Paging
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import WalletKey
from payonce.schemas.money import Currency


def router(database: Database) -> APIRouter:
    routes = api_router("Wallets")

    @routes.get("/Wallets")
    async def list_wallets(merchant: Merchant, paging: Paging) -> Page[Wallet]:
        return await wallet_reads.list_wallets(database, paging, merchant)

    @routes.get("/Wallets/{id}")
    async def read_wallet(
        merchant: Merchant, id: Slug, currency: Currency, at: Moment | None = None
    ) -> Wallet:
        """A wallet's balances, now or at a past moment."""
        return await wallet_reads.read_wallet(database, WalletKey(merchant, id, currency), at)

    @routes.get("/Wallets/{id}/entries", response_model=Page[Line], responses=CSV_TOO)
    async def read_statement(
        merchant: Merchant, id: Slug, currency: Currency, asked: StatementRequest
    ) -> Response:
        """A wallet's journals with running balances: a page of JSON, or all of them as CSV."""
        return await answer_statement(database, WalletKey(merchant, id, currency), asked, actors=False)

    return routes
