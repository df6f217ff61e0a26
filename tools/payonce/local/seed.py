"""What a new local stack starts with: a merchant, two operators and a funded wallet."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg

from payonce.client.http import Client
from payonce.directory import holders
from payonce.local.folder import Folder
from payonce.runtime.database import Database
from payonce.runtime.directory_store import wait_for_kafka
from payonce.runtime.keys import SERVICE_OF

MERCHANT = "demo"
OPERATORS = ("operator-1", "operator-2")
WALLET = "treasury-001"
FUNDS = {"USD": 1_000_000, "KES": 100_000_000}


def issue_key(database_url: str, service: str, holder: str) -> str:
    """A merchant's key from `ingest`, or an operator's from `recovery`. It adds a holder that is new."""
    [role] = [role for role in SERVICE_OF if SERVICE_OF[role] == service]

    async def issue() -> str:
        async with Database(database_url, service, size=1) as database, database.connection() as connection:
            key = await holders.issue_key(connection, role, holder)
            await wait_for_kafka(connection)
            return key

    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop already
        return thread.submit(asyncio.run, issue()).result()


def fund_wallet(
    ledger: Client,
    merchant_id: str,
    wallet_id: str,
    currency: str,
    amount: Decimal | int | str,
    pool: str | None = None,
) -> None:
    """Opens a wallet with its first deposit. Doing so again changes nothing."""
    wallet = {"merchantId": merchant_id, "walletId": wallet_id, "currency": currency}
    name = f"{merchant_id}-{wallet_id}-{currency}"
    ledger.post("/api/Wallets", wallet | ({"pool": pool} if pool else {}), idempotency_key=f"open-{name}")
    if Decimal(amount):
        deposit = wallet | {"amount": str(amount), "description": "Opening balance"}
        ledger.post("/api/Deposits", deposit, idempotency_key=f"fund-{name}")


class Seed:
    """Each step is done once for a database, so that a key revoked since then stays revoked."""

    def __init__(self, folder: Folder, database_url: str) -> None:
        self._folder = folder
        self._database_url = database_url
        # This id stays the same after a failover, and changes if the database is recreated.
        with psycopg.connect(database_url) as connection:
            [(self._database,)] = connection.execute(
                "select system_identifier || '-' || oid from pg_control_system(), pg_database"
                " where datname = current_database()"
            )
        self.merchant_key = self._key("ingest", MERCHANT)
        self.operator_keys = [self._key("recovery", operator) for operator in OPERATORS]

    def open_wallets(self, ledger_url: str) -> None:
        step = f"{self._database}/{WALLET}"
        if not self._folder.recall("seed", step):
            with Client(ledger_url, self.operator_keys[0], patience_seconds=60) as ledger:
                for currency, amount in FUNDS.items():
                    fund_wallet(ledger, MERCHANT, WALLET, currency, amount)
            self._folder.remember("seed", step, True)

    def _key(self, service: str, holder: str) -> str:
        step = f"{self._database}/{holder}"
        if not (key := self._folder.recall("seed", step)):
            self._folder.remember("seed", step, key := issue_key(self._database_url, service, holder))
        return str(key)
