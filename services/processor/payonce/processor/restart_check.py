"""After Postgres restarts, asks the provider about the first payouts before they are sent.

If Postgres and Kafka were both restored to an earlier time, nothing in either of them shows it. Payouts that
were waiting at that time look unsent, although they may have been paid since. If the provider already has one
of these payouts, `take_evidence` starts a restore hold for all of them.
"""

import asyncio
import time
from datetime import datetime

from payonce.processor.rules.steps import Policy
from payonce.processor.store import read_snapshot
from payonce.processor.unsent_holds import SQL
from payonce.providers.connector_store import register
from payonce.providers.findings import Reason
from payonce.providers.gate_store import observe_queries, read_gate
from payonce.providers.interface import Session
from payonce.providers.queries import UNANSWERED, ask_about
from payonce.providers.turns import may_query
from payonce.runtime.database import Database, execute, fetch_all, uuid_array
from payonce.runtime.errors import Outage
from payonce.runtime.outbox import changing, reading
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment
from payonce.schemas.requests import Kind
from payonce.schemas.topics import Topic

RESTART_CHECK = "the restart check"  # the name that is shown when this check pauses a connector

_PAYOUTS_TO_ASK_ABOUT = 10
_ROUNDS = 4  # each lasts as long as recovery's first wait
_LOOK_EVERY_SECONDS = 0.1
# For these reasons, payouts could not be sent either. So we can wait for as long as they last without
# delaying any payment.
_CANNOT_CALL = (Reason.UNREACHABLE, Reason.NO_TOKEN, Reason.BAD_CREDENTIALS)


class RestartCheck:
    """The check for one connector that is not idempotent. Any copy of the processor may run it."""

    def __init__(self, database: Database, policy: Policy, session: Session) -> None:
        # The dispatcher sets this event whenever it keeps payouts waiting for the check.
        self.needed = asyncio.Event()
        # What the check asks about. Refunds are dropped if the provider cannot be asked about them.
        self.kinds = {Kind.PAYOUT, Kind.REFUND}
        self._database = database
        self._round_seconds = policy.first_check.total_seconds()
        self._session = session
        self._name = session.connector.name

    async def run(self) -> None:
        await self.needed.wait()
        async with reading(self._database, "processor") as connection:
            accounts = await register(connection, self._session.connector)
            last_merchant = (await read_gate(connection, self._name)).last_merchant
            rows = await fetch_all(
                connection,
                SQL["first_to_send"],
                connector=self._name,
                accounts=accounts,
                kinds=[kind.value for kind in self.kinds],
                last_merchant=last_merchant,
                limit=_PAYOUTS_TO_ASK_ABOUT,
            )
        first = [read_snapshot(row["snapshot"]) for row in rows]
        askable = [payment for payment in first if self._session.can_ask(_next_attempt(payment))]
        if any(payment.kind is Kind.REFUND and payment not in askable for payment in first):
            self.kinds.remove(Kind.REFUND)
        # A suspended merchant's payouts were probably never sent, so they alone cannot end the check.
        elif any(not row["suspended"] for row in rows) and await self._ask_in_rounds(askable):
            async with changing(self._database) as change:
                checked = {"connector": self._name, "database_start": rows[0]["database_start"]}
                await execute(change.connection, SQL["mark_checked"], **checked)
        self.needed.clear()

    async def _ask_in_rounds(self, unanswered: list[Payment]) -> bool:
        """Queries these payouts, and returns whether payouts may now be sent.

        After the last round, they may be sent even without an answer. A status API that never answers must
        not stop payouts for ever.
        """
        since = utc_now()
        for _ in range(_ROUNDS):
            deadline = time.monotonic() + self._round_seconds
            findings = await asyncio.gather(*(self._ask(payment, deadline) for payment in unanswered))
            for finding in filter(None, findings):
                if finding.outcome is Outcome.NOT_SENT and finding.reason in _CANNOT_CALL:
                    raise Outage(f"{self._name} cannot be asked about the first payouts: {finding.reason}")
            self.needed.clear()
            while unanswered := await self._still_unanswered(unanswered, since):
                if time.monotonic() > deadline and self.needed.is_set():
                    break
                # The dispatcher no longer sets `needed`, so the connector is paused or the merchants are
                # suspended. The check starts again when a payout could go.
                if time.monotonic() > deadline + self._round_seconds:
                    return False
                await asyncio.sleep(_LOOK_EVERY_SECONDS)
            else:
                return True
        log.warning("the provider did not say whether it has the first payouts", provider=self._name)
        return True

    async def _still_unanswered(self, payments: list[Payment], since: datetime) -> list[Payment]:
        ids = uuid_array(payment.payment_id for payment in payments)
        async with self._database.connection() as connection:
            rows = await fetch_all(connection, SQL["unanswered"], ids=ids, since=since)
        return [read_snapshot(row["snapshot"]) for row in rows]

    async def _ask(self, payment: Payment, deadline: float) -> Finding | None:
        """Queries one payment. Returns None if the gate did not allow the query before the deadline."""
        while not await self._may_ask(payment):
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(
                max(_LOOK_EVERY_SECONDS, 1 / self._session.connector.settings.requests_per_second)
            )
        answer = await ask_about(self._session, _next_attempt(payment))
        async with changing(self._database) as change:
            await observe_queries(change.connection, self._name, [answer], answer.at)
            if answer.outcome not in UNANSWERED and answer.reason != Reason.ANSWER_AWAITED:
                change.emit(Topic.PROVIDER_RESULT, [answer])
        return answer

    async def _may_ask(self, payment: Payment) -> bool:
        async with self._database.connection() as connection:
            return await may_query(connection, self._session, payment.kind)


def _next_attempt(payment: Payment) -> Payment:
    return payment.model_copy(update={"attempt": payment.attempt + 1})
