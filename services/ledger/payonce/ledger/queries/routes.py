"""The routes that read wallets. The merchant API and the ledger's operator API both serve them."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from payonce.ledger.queries import wallets
from payonce.ledger.queries.statements import CSV_RESPONSE, Line, StatementRequest, answer_statement
from payonce.ledger.queries.wallets import Wallet
from payonce.runtime.database import Database
from payonce.runtime.http.paging import Moment, Page, Paging
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import WalletKey
from payonce.schemas.money import Currency


def add_wallet_routes(
    routes: APIRouter,
    database: Database,
    *,
    owner: Callable[..., Awaitable[str]],
    listed_owner: Callable[..., Awaitable[str | None]],
    show_actors: bool,
) -> None:
    """`owner` and `listed_owner` are FastAPI dependencies that check the caller's key and return a merchant.

    `owner` says whose wallet is read. `listed_owner` says whose wallets are listed, or None for everyone's.
    """

    @routes.get("/Wallets")
    async def list_wallets(
        merchant_id: Annotated[str | None, Depends(listed_owner)], paging: Paging
    ) -> Page[Wallet]:
        return await wallets.list_wallets(database, paging, merchant_id)

    @routes.get("/Wallets/{id}")
    async def read_wallet(
        merchant_id: Annotated[str, Depends(owner)], id: Slug, currency: Currency, at: Moment | None = None
    ) -> Wallet:
        """A wallet's balances, now or at a past moment."""
        return await wallets.read_wallet(database, WalletKey(merchant_id, id, currency), at)

    @routes.get("/Wallets/{id}/entries", response_model=Page[Line], responses=CSV_RESPONSE)
    async def read_statement(
        merchant_id: Annotated[str, Depends(owner)], id: Slug, currency: Currency, query: StatementRequest
    ) -> Response:
        """A wallet's journals with running balances: a page of JSON, or all of them as CSV."""
        wallet = WalletKey(merchant_id, id, currency)
        return await answer_statement(database, wallet, query, show_actors=show_actors)
