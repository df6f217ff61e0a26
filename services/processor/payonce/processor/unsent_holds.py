"""Carries out a restore hold (`payonce hold-unsent`): turns a connector's waiting payments into cases.

The hold lasts while the connector is paused, because during that time merchants may repeat requests that they
sent before the restore. After the connector is resumed, the hold continues until the requests that are
already on the topics have been admitted and funded.
"""

from datetime import datetime

from payonce.processor.backlog import Backlog
from payonce.processor.rules.lifecycle import hold
from payonce.processor.rules.steps import Policy
from payonce.processor.store import LockedPayments
from payonce.providers.gate_store import read_gate
from payonce.runtime.admin import Admin
from payonce.runtime.database import Connection, Database, execute, fetch_all, load_queries
from payonce.runtime.outbox import changing
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.topics import REQUESTS, Topic

SQL = load_queries("payonce.processor", "restores")
_PAGE = 500
_TO_HOLD = f"with to_hold as not materialized ({SQL['to_hold']})\n"


async def restore_holds(connection: Connection) -> dict[str, str]:
    """Returns the connectors that are under a restore hold, each with the name of whoever started it."""
    return {row["provider"]: row["requested_by"] for row in await fetch_all(connection, SQL["holds"])}


class RestoreHolds:
    def __init__(self, database: Database, admin: Admin, policy: Policy) -> None:
        self._database = database
        self._policy = policy
        # We also wait for `provider-result`, because an unread refusal there makes its payment ready to send
        # again.
        self._backlog = Backlog(database, admin, [*REQUESTS, Topic.PROVIDER_RESULT])

    async def sweep(self, now: datetime) -> bool:
        """Holds one page of payments. Returns whether there may be another page."""
        read_to = await self._backlog.read_to(now)
        expiry = self._policy.collection_expiry
        async with changing(self._database, published=True) as change:
            connection, payments = change.connection, LockedPayments(change, self._policy)
            waiting = await payments.lock_rows(_TO_HOLD + SQL["lock_to_hold"], expiry=expiry, limit=_PAGE)
            for payment, row in waiting:
                payments.record(payment.payment_id, hold(payment, row["requested_by"], utc_now()))
            await payments.save()
            for connector in sorted(await restore_holds(connection)):
                if (await read_gate(connection, connector)).held_by:
                    await execute(connection, SQL["mark_paused"], connector=connector, now=utc_now())
            if read_to:
                await execute(connection, SQL["mark_read"], read_to=read_to, now=utc_now())
            for row in await fetch_all(connection, _TO_HOLD + SQL["end_holds"], expiry=expiry):
                log.info("every waiting payment is held", provider=row["provider"])
        return len(waiting) == _PAGE
