"""A merchant's own wallets, read from the views that the ledger publishes."""

from fastapi import APIRouter

from payonce.ledger.queries.routes import add_wallet_routes
from payonce.runtime.database import Database
from payonce.runtime.http.auth import Merchant
from payonce.runtime.http.bodies import api_router


async def _caller(merchant: Merchant) -> str:
    return merchant


def router(database: Database) -> APIRouter:
    routes = api_router("Wallets")
    add_wallet_routes(routes, database, owner=_caller, listed_owner=_caller, show_actors=False)
    return routes
