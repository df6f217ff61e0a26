"""Reads wallets' pools, for the services that choose a payment's connector."""

import json
from collections.abc import Collection
from typing import NamedTuple

from payonce.runtime.database import Connection, fetch_all, load_queries
from payonce.schemas.ledger import WalletKey

SQL = load_queries("payonce.ledger.queries", "pools")


class WalletState(NamedTuple):
    pool: str
    closed: bool


async def wallet_states(
    connection: Connection, wallets: Collection[WalletKey]
) -> dict[WalletKey, WalletState]:
    """Leaves out the wallets that do not exist.

    If one is missing or closed, it raises Outage unless the ledger has caught up, because a restored
    database may not know that wallet yet. Payments of open wallets do not wait for the ledger.
    """
    states = await _read(connection, wallets)
    if all(wallet in states and not states[wallet].closed for wallet in wallets):
        return states
    await connection.execute("select ledger.require_all_wallets()")
    return await _read(connection, wallets)


async def pools_by_currency(connection: Connection, merchant_id: str, wallet_id: str) -> dict[str, str]:
    """The pool of each wallet with this id. One may be missing while the ledger catches up."""
    rows = await fetch_all(connection, SQL["pools"], merchant_id=merchant_id, wallet_id=wallet_id)
    return {row["currency"]: row["pool"] for row in rows}


async def pools_of_merchant(connection: Connection, merchant_id: str) -> set[str]:
    """The pools in which the merchant has a wallet. One may be missing while the ledger catches up."""
    rows = await fetch_all(connection, SQL["pools_of_merchant"], merchant_id=merchant_id)
    return {row["pool"] for row in rows}


async def _read(connection: Connection, wallets: Collection[WalletKey]) -> dict[WalletKey, WalletState]:
    rows = await fetch_all(connection, SQL["states"], keys=json.dumps(list(wallets)))
    return {
        WalletKey(row["merchant_id"], row["wallet_id"], row["currency"]): WalletState(
            row["pool"], row["closed"]
        )
        for row in rows
    }
