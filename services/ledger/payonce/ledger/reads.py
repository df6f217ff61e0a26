"""The operator API's routes that read the books."""

from typing import Annotated

from fastapi import APIRouter, Query

from payonce.ledger.queries import wallets as wallet_reads
from payonce.ledger.queries.routes import add_wallet_routes
from payonce.ledger.queries.wallets import Hold, TrialBalance
from payonce.runtime.database import Database
from payonce.runtime.http.auth import Operator
from payonce.runtime.http.bodies import api_router
from payonce.runtime.http.paging import Moment, Page, Paging
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import JournalKind

MerchantId = Annotated[Slug, Query(alias="merchantId")]
AnyMerchant = Annotated[Slug | None, Query(alias="merchantId")]


async def _named_merchant(_: Operator, merchant_id: MerchantId) -> str:
    return merchant_id


async def _any_merchant(_: Operator, merchant_id: AnyMerchant = None) -> str | None:
    return merchant_id


def router(database: Database) -> APIRouter:
    routes = api_router("Books")
    add_wallet_routes(routes, database, owner=_named_merchant, listed_owner=_any_merchant, show_actors=True)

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
