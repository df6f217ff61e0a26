"""The operator API's reads."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from payonce.ledger.queries import wallets as wallet_reads
from payonce.ledger.queries.statements import CSV_TOO, Line, StatementRequest, answer_statement
from payonce.ledger.queries.wallets import Hold, TrialBalance, Wallet
from payonce.runtime.database import Database
from payonce.runtime.http.auth import Operator
from payonce.runtime.http.bodies import api_router
from payonce.runtime.http.paging import Moment, Page, Paging
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import JournalKind, WalletKey
from payonce.schemas.money import Currency

MerchantId = Annotated[Slug, Query(alias="merchantId")]
AnyMerchant = Annotated[Slug | None, Query(alias="merchantId")]


def router(database: Database) -> APIRouter:
    routes = api_router("Books")

    @routes.get("/Wallets")
    async def list_wallets(_: Operator, paging: Paging, merchant_id: AnyMerchant = None) -> Page[Wallet]:
        return await wallet_reads.list_wallets(database, paging, merchant_id)

    @routes.get("/Wallets/{id}")
    async def read_wallet(
        _: Operator, id: Slug, merchant_id: MerchantId, currency: Currency, at: Moment | None = None
    ) -> Wallet:
        """A wallet's balances, now or at a past moment."""
        return await wallet_reads.read_wallet(database, WalletKey(merchant_id, id, currency), at)

    @routes.get("/Wallets/{id}/entries", response_model=Page[Line], responses=CSV_TOO)
    async def read_statement(
        _: Operator, id: Slug, merchant_id: MerchantId, currency: Currency, asked: StatementRequest
    ) -> Response:
        """A wallet's journals with running balances: a page of JSON, or all of them as CSV."""
        return await answer_statement(database, WalletKey(merchant_id, id, currency), asked, actors=True)

    @routes.get("/Holds")
    async def list_holds(
        _: Operator, paging: Paging, merchant_id: AnyMerchant = None, released: bool = False
    ) -> Page[Hold]:
        return await wallet_reads.list_holds(database, JournalKind.HOLD, paging, merchant_id, released)

    @routes.get("/Reserves")
    async def list_reserves(
        _: Operator, paging: Paging, merchant_id: AnyMerchant = None, released: bool = False
    ) -> Page[Hold]:
        return await wallet_reads.list_holds(database, JournalKind.RESERVE, paging, merchant_id, released)

    @routes.get("/TrialBalance")
    async def trial_balance(_: Operator, at: Moment | None = None) -> TrialBalance:
        """Every account's total over all wallets, by currency, now or at a past moment."""
        return await wallet_reads.trial_balance(database, at)

    return routes
