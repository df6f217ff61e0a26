"""Reads wallets, holds and the trial balance from the ledger's views, for both APIs and the console."""

from datetime import datetime
from typing import Any

from pydantic import Field, TypeAdapter

from payonce.runtime.database import Connection, Database, fetch_all, fetch_one, fetch_value, load_queries
from payonce.runtime.http.paging import BY_AGE, Page, PageRequest
from payonce.runtime.http.problems import Problem
from payonce.runtime.outbox import reading
from payonce.schemas.base import Model
from payonce.schemas.ids import Slug
from payonce.schemas.ledger import Accounts, JournalKind, WalletKey, WalletStatus
from payonce.schemas.money import Currency

SQL = load_queries("payonce.ledger.queries", "wallets")

_WALLET_CURSOR = TypeAdapter(tuple[Slug, Slug, Currency])


class Balances(Model):
    """available = posted - pending - held - reserved. While anything is owed, nothing is available."""

    posted_minor: int
    pending_minor: int
    held_minor: int
    reserved_minor: int
    available_minor: int
    owed_minor: int


class Wallet(Balances):
    merchant_id: str
    wallet_id: str
    currency: str
    opened_at: datetime
    pool: str
    status: WalletStatus = Field(description="The present status, even in a read of a past moment")


class Hold(Model):
    """A hold or a reserve."""

    id: str
    merchant_id: str
    wallet_id: str
    currency: str
    amount_minor: int
    description: str
    placed_at: datetime
    placed_by: str
    released_at: datetime | None
    released_by: str | None


class AccountTotal(Model):
    account: str
    debit_minor: int
    credit_minor: int


class CurrencyTotal(Model):
    currency: str
    accounts: list[AccountTotal]
    debit_minor: int
    credit_minor: int


class TrialBalance(Model):
    at: datetime | None
    balanced: bool
    currencies: list[CurrencyTotal]


def balance_fields(balances: Accounts) -> dict[str, int]:
    """The fields of `Balances`."""
    return {
        "posted_minor": balances.posted,
        "pending_minor": balances.pending,
        "held_minor": balances.held,
        "reserved_minor": balances.reserved,
        "available_minor": balances.available,
        "owed_minor": -balances.owed,
    }


def no_such_wallet(wallet: WalletKey) -> Problem:
    detail = f"Merchant {wallet.merchant_id} has no {wallet.currency} wallet called {wallet.wallet_id}."
    return Problem(404, "wallet_not_found", detail)


async def find_wallet(connection: Connection, wallet: WalletKey) -> dict[str, Any]:
    row = await fetch_one(connection, SQL["wallet"], **wallet._asdict())
    if row is None:
        raise no_such_wallet(wallet)
    return row


def _wallet(row: dict[str, Any]) -> Wallet:
    status = WalletStatus.CLOSED if row["closed"] else WalletStatus.OPEN
    return Wallet.model_validate(row | balance_fields(Accounts(**row["balances"])) | {"status": status})


async def read_wallet(database: Database, wallet: WalletKey, at: datetime | None = None) -> Wallet:
    """With `at`, the balances are those after the last journal that was booked at or before that moment."""
    async with reading(database, "ledger") as connection:
        row = await find_wallet(connection, wallet)
        if at:
            row["balances"] = (
                await fetch_value(connection, SQL["balances_at"], **wallet._asdict(), at=at) or {}
            )
    return _wallet(row)


async def list_wallets(
    database: Database, paging: PageRequest, merchant_id: str | None = None
) -> Page[Wallet]:
    after = WalletKey(*paging.after(_WALLET_CURSOR) or (merchant_id or "", "", ""))
    async with reading(database, "ledger") as connection:
        rows = await fetch_all(
            connection, SQL["wallets"], **after._asdict(), only=merchant_id, limit=paging.limit + 1
        )
    return paging.page(
        [_wallet(row) for row in rows], lambda one: (one.merchant_id, one.wallet_id, one.currency)
    )


async def list_holds(
    database: Database,
    kind: JournalKind,
    paging: PageRequest,
    merchant_id: str | None = None,
    released: bool = False,
) -> Page[Hold]:
    """The holds or the reserves, oldest first."""
    placed_at, last_id = paging.after(BY_AGE) or (None, None)
    async with reading(database, "ledger") as connection:
        rows = await fetch_all(
            connection,
            SQL["holds"],
            kind=kind.value,
            released=released,
            only=merchant_id,
            placed_at=placed_at,
            id=last_id,
            limit=paging.limit + 1,
        )
    return paging.page([Hold(**row) for row in rows], lambda hold: (hold.placed_at, hold.id))


async def trial_balance(database: Database, at: datetime | None = None) -> TrialBalance:
    async with reading(database, "ledger") as connection:
        rows = await fetch_all(connection, SQL["trial_balance"], at=at)
    totals = [_currency_total(row) for row in rows]
    balanced = all(total.debit_minor == total.credit_minor for total in totals)
    return TrialBalance(at=at, balanced=balanced, currencies=totals)


def _currency_total(row: dict[str, Any]) -> CurrencyTotal:
    sums = {account: int(row[account] or 0) for account in Accounts.model_fields}
    accounts = [
        AccountTotal(account=account, debit_minor=max(-total, 0), credit_minor=max(total, 0))
        for account, total in sums.items()
    ]
    return CurrencyTotal(
        currency=row["currency"],
        accounts=accounts,
        debit_minor=sum(account.debit_minor for account in accounts),
        credit_minor=sum(account.credit_minor for account in accounts),
    )
