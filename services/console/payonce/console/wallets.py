"""The pages that show wallets and their statements."""

from fastapi import Response
from pydantic import BaseModel

from payonce.console.page_requests import PAGE_SIZE, SignedIn, page_router
from payonce.ledger.queries.statements import StatementQuery, statement_csv, statement_page
from payonce.ledger.queries.wallets import list_wallets, read_wallet, trial_balance
from payonce.runtime.http.paging import PageRequest
from payonce.runtime.http.problems import Problem
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import WalletKey
from payonce.schemas.money import Currency

router = page_router()


class _Listing(BaseModel):
    merchant: Slug | None = None
    cursor: str | None = None


@router.get("/wallets")
async def wallets(visit: SignedIn) -> Response:
    asked, database = visit.query(_Listing), visit.case_service.database
    listing = list_wallets(database, PageRequest(PAGE_SIZE, asked.cursor), asked.merchant)
    return visit.page(
        "wallets",
        asked=asked,
        page=await visit.unless_away("ledger", listing),
        books=await visit.unless_away("ledger", trial_balance(database)),
    )


@router.get("/wallets/{merchant_id}/{wallet_id}/{currency}")
async def wallet(visit: SignedIn, merchant_id: Slug, wallet_id: Slug, currency: Currency) -> Response:
    key, database = WalletKey(merchant_id, wallet_id, currency), visit.case_service.database
    balances = await visit.unless_away("ledger", read_wallet(database, key))
    if balances is None:
        raise Problem(503, "unavailable", "The ledger is not running, so this wallet cannot be shown.")
    asked = StatementQuery(PageRequest(PAGE_SIZE, visit.query(_Listing).cursor), newest_first=True)
    return visit.page("wallet", wallet=balances, page=await statement_page(database, key, asked))


@router.get("/wallets/{merchant_id}/{wallet_id}/{currency}/statement.csv")
async def statement(visit: SignedIn, merchant_id: Slug, wallet_id: Slug, currency: Currency) -> Response:
    key = WalletKey(merchant_id, wallet_id, currency)
    return await statement_csv(visit.case_service.database, key, StatementQuery(PageRequest()))
