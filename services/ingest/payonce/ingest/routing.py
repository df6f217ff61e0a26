"""Checks requests against the connectors, so that a merchant hears of a mistake at once.

The processor makes the real choice of connector. So while Postgres is away, and a wallet's pool cannot be
read, ingest passes on whatever any connector could take.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from payonce.ingest.reads import admitted_ids
from payonce.ingest.request_bodies import Check
from payonce.ledger.queries.pools import pools_by_currency
from payonce.providers.interface import InvalidPayment
from payonce.providers.registry import Connectors
from payonce.providers.routing import route
from payonce.runtime.database import Database
from payonce.runtime.errors import Outage
from payonce.runtime.http.problems import Problem
from payonce.schemas.requests import PaymentRequested

T = TypeVar("T")

_CONNECTOR_ERRORS = frozenset({"connector_required", "unknown_connector"})
_FRESH_SECONDS = 10  # a pool never changes, but a wallet can be opened in another currency


class Routing:
    def __init__(self, database: Database, connectors: Connectors) -> None:
        self._database = database
        self._connectors = list(connectors.values())
        self._pools: dict[tuple[str, str], tuple[float, Mapping[str, str]]] = {}

    async def checked(self, merchant_id: str, wallet_id: str, build: Callable[[Check], T]) -> T:
        """Calls `build`, which makes requests for this wallet and passes each through the check."""
        pools = await self._pools_of(merchant_id, wallet_id)
        refused: dict[str, str] = {}  # each payment's error code
        admitted: Collection[str] = ()

        def check(request: PaymentRequested) -> PaymentRequested:
            if request.payment_id in admitted:
                return request
            try:
                normal, _ = route(request, self._connectors, pool := pools.get(request.currency))
            except InvalidPayment as error:
                refused[request.payment_id] = error.code
                raise
            # Without the pool, we do not know whose spelling of the account is the right one.
            return normal if pool else request

        try:
            return build(check)
        except Problem:
            if not (admitted := await self._admitted_among(merchant_id, refused)):
                raise
        return build(check)

    async def _admitted_among(self, merchant_id: str, refused: Mapping[str, str]) -> Collection[str]:
        """Finds the retries of payments that were admitted before the connectors changed.

        If we refused such a retry, the merchant would think that it was not paid, and might use a new id.
        """
        if not refused:
            return ()
        try:
            if not self._database.reachable:
                raise Outage("Postgres is away, so Payonce cannot tell whether this request is a retry")
            return await admitted_ids(self._database, merchant_id, list(refused))
        except Outage:
            if not _CONNECTOR_ERRORS.isdisjoint(refused.values()):
                raise
            return ()

    async def _pools_of(self, merchant_id: str, wallet_id: str) -> Mapping[str, str]:
        fresh_until, pools = self._pools.get((merchant_id, wallet_id), (0, {}))
        if time.monotonic() > fresh_until and self._database.reachable:
            with contextlib.suppress(Outage):
                async with self._database.connection() as connection:
                    pools = await pools_by_currency(connection, merchant_id, wallet_id)
            if pools:
                self._pools[merchant_id, wallet_id] = (time.monotonic() + _FRESH_SECONDS, pools)
        return pools
