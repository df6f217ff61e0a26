"""The operator API's routes that change wallets."""

from collections.abc import Mapping
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import AfterValidator, Field

from payonce.ledger import operations
from payonce.ledger.operations import FeeOutcome, JournalRequest, fee_journal_id
from payonce.ledger.queries.wallets import Wallet, read_wallet
from payonce.providers.connector_store import receipt_scopes
from payonce.runtime.database import Database
from payonce.runtime.http.bodies import Amount, Body, api_router
from payonce.runtime.http.idempotency import OperatorWrite, Write
from payonce.runtime.http.problems import invalid
from payonce.schemas.base import Description, Label, Model
from payonce.schemas.ids import ChosenPool, Slug, Uuid
from payonce.schemas.ledger import Journal, JournalKind, WalletKey
from payonce.schemas.money import Currency, decimals, to_minor

MOST_FEES = 1000


def _known_currency(currency: str) -> str:
    decimals(currency)
    return currency


class WalletName(Body):
    merchant_id: Slug
    wallet_id: Slug
    currency: Annotated[Currency, AfterValidator(_known_currency)]

    @property
    def wallet(self) -> WalletKey:
        return WalletKey(self.merchant_id, self.wallet_id, self.currency)


class NewWallet(WalletName):
    pool: ChosenPool | None = Field(
        default=None, description="It never changes. A new wallet's default is `main`."
    )


class WalletToClose(Body):
    merchant_id: Slug
    currency: Currency


class Movement(WalletName):
    amount: Amount
    description: Description = Field(default="", description="Shown on the merchant's statement")

    def amount_minor(self, field: str = "amount") -> int:
        try:
            return to_minor(self.amount, self.currency)
        except ValueError as error:
            raise invalid([{"code": "invalid_amount", "field": field, "detail": str(error)}]) from None


class Adjustment(Movement):
    direction: Literal["credit", "debit"]
    description: Label = Field(description="Why. Shown on the merchant's statement")


class Fee(Movement):
    provider: Label = Field(description="The scope within which the provider's receipts are unique")
    receipt: Label
    payment_id: Uuid | None = None


class Fees(Body):
    fees: Annotated[list[Fee], Field(min_length=1, max_length=MOST_FEES)]


class FeeResult(Model):
    receipt: str
    outcome: FeeOutcome


class FeeResults(Model):
    items: list[FeeResult]


def _fee_request(fee: Fee, index: int, actor: str, scopes: Mapping[str, str]) -> JournalRequest:
    return JournalRequest(
        fee_journal_id(scopes.get(fee.provider.lower(), fee.provider), fee.receipt),
        fee.wallet,
        JournalKind.FEE,
        -fee.amount_minor(f"fees[{index}].amount"),
        fee.description,
        actor,
        payment_id=fee.payment_id,
        receipt=fee.receipt,
    )


def router(database: Database) -> APIRouter:
    routes = api_router("Books")

    async def book(write: Write, body: Movement, kind: JournalKind, *, credit: bool) -> Response:
        amount = body.amount_minor() if credit else -body.amount_minor()
        request = JournalRequest(
            write.new_id("journal"), body.wallet, kind, amount, body.description, write.caller
        )
        return await write.once(lambda: operations.carry_out(database, request), 201)

    @routes.post("/Wallets", status_code=201, response_model=Wallet)
    async def open_wallet(body: NewWallet, write: OperatorWrite) -> Response:
        """Opens an empty wallet, or reopens a closed one. One that is open already is left as it is."""

        async def action() -> Wallet:
            await operations.open_wallet(database, body.wallet, pool=body.pool, actor=write.caller)
            return await read_wallet(database, body.wallet)

        return await write.once(action, 201)

    @routes.post("/Wallets/{id}/close", response_model=Wallet)
    async def close_wallet(id: Slug, body: WalletToClose, write: OperatorWrite) -> Response:
        """Closes a wallet that is empty and has no unresolved payment. Its statement is kept."""
        wallet = WalletKey(body.merchant_id, id, body.currency)

        async def action() -> Wallet:
            await operations.close_wallet(database, wallet, write.caller)
            return await read_wallet(database, wallet)

        return await write.once(action)

    @routes.post("/Deposits", status_code=201, response_model=Journal)
    async def deposit(body: Movement, write: OperatorWrite) -> Response:
        """Books money that the merchant has paid in. It first repays anything owed."""
        return await book(write, body, JournalKind.DEPOSIT, credit=True)

    @routes.post("/Adjustments", status_code=201, response_model=Journal)
    async def adjust(body: Adjustment, write: OperatorWrite) -> Response:
        """Corrects a wallet with a new journal."""
        return await book(write, body, JournalKind.ADJUSTMENT, credit=body.direction == "credit")

    @routes.post("/Holds", status_code=201, response_model=Journal)
    async def hold(body: Movement, write: OperatorWrite) -> Response:
        """Freezes funds. The answer's `journalId` is the hold's id."""
        return await book(write, body, JournalKind.HOLD, credit=False)

    @routes.post("/Reserves", status_code=201, response_model=Journal)
    async def reserve(body: Movement, write: OperatorWrite) -> Response:
        """Keeps a minimum balance in the wallet. The answer's `journalId` is the reserve's id."""
        return await book(write, body, JournalKind.RESERVE, credit=False)

    @routes.post("/Holds/{id}/release", response_model=Journal)
    async def release_hold(id: Uuid, write: OperatorWrite) -> Response:
        return await write.once(lambda: operations.release(database, JournalKind.HOLD, id, write.caller))

    @routes.post("/Reserves/{id}/release", response_model=Journal)
    async def release_reserve(id: Uuid, write: OperatorWrite) -> Response:
        return await write.once(lambda: operations.release(database, JournalKind.RESERVE, id, write.caller))

    @routes.post("/Fees", response_model=FeeResults)
    async def book_fees(body: Fees, write: OperatorWrite) -> Response:
        """Books each fee once for its provider and receipt, whoever sends it and however often."""
        # A person names the connector, and reconciliation names its scope. Both must give the same journal.
        async with database.connection() as connection:
            scopes = await receipt_scopes(connection)
        requests = [_fee_request(fee, index, write.caller, scopes) for index, fee in enumerate(body.fees)]

        async def action() -> FeeResults:
            outcomes = zip(body.fees, await operations.book_fees(database, requests), strict=True)
            return FeeResults(items=[FeeResult(receipt=fee.receipt, outcome=one) for fee, one in outcomes])

        return await write.once(action)

    return routes
