"""Chooses which of a connector's ready payments go next, and claims them. Merchants take turns."""

from collections.abc import Collection, Container, Iterable, Sequence
from datetime import datetime
from typing import Any

from payonce.processor.restart_check import RestartCheck
from payonce.processor.rules.fairness import Submissions, equal_shares, in_turns
from payonce.processor.rules.lifecycle import cancel, claim, escalate_unsent
from payonce.processor.rules.steps import Policy
from payonce.processor.store import LockedPayments
from payonce.providers.connector_store import register
from payonce.providers.interface import Session, Submitter
from payonce.providers.turns import Turn, begin_turn, end_turn
from payonce.runtime.database import Connection, fetch_all, fetch_one, fetch_value, load_queries, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.payments import Payment, Status
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.processor", "claims")

MOST_AT_ONCE = 750  # starting this many calls keeps the event loop busy for a tenth of a second

# The values of the SQL function `priority`.
_COLLECTIONS, _SINGLE_PAYMENTS, _BATCHES = range(3)


class Claimer:
    """For one connector, in one copy of the processor."""

    def __init__(
        self,
        policy: Policy,
        session: Session,
        submitter: Submitter,
        restart_check: RestartCheck | None,
        calls_in_flight: int,
    ) -> None:
        self._policy = policy
        self._session = session
        self._connector = connector = session.connector
        self._submitter = submitter
        self._restart_check = restart_check
        self._accounts: list[str] = []
        # A customer's prompt waits behind every call in flight, so payouts may fill only a fifth of them.
        collects = any(Kind.COLLECTION in by_kind for by_kind in connector.limits.values())
        self._kept_for_collections = calls_in_flight * 4 // 5 if collects else 0

    async def anything_ready(self, connection: Connection) -> bool:
        """Call this before `claim_queued`, and outside a transaction: it may register the connector."""
        self._accounts = self._accounts or await register(connection, self._connector)
        return await self._any_ready(connection, set(Kind))

    async def _any_ready(self, connection: Connection, kinds: Collection[Kind]) -> bool:
        """Whether a payment of one of these kinds could be claimed now, if the gate allowed it."""
        wanted = self._wanted(utc_now(), kinds)
        return bool(await self._waiting_merchants(connection, wanted, after="", limit=1))

    async def claim_queued(self, change: Change, holder: str, room: int) -> list[list[Payment]]:
        """Returns the submissions to make. `room` is how many more payments may be in flight.

        It claims only what can be sent at once, because a crash leaves every claimed payment unknown.
        """
        connection = change.connection
        turn = await begin_turn(connection, self._session)
        spare = room - self._kept_for_collections
        most_in_one = self._connector.payments_per_submission
        places = min(spare if spare > 0 else room, turn.limit * most_in_one, max(MOST_AT_ONCE, most_in_one))
        if places <= 0 or not (kinds := await self._kinds_that_may_go(connection, turn, outgoing=spare > 0)):
            return []
        wanted = self._wanted(turn.now, kinds)
        if not (merchants := await self._next_merchants(connection, wanted, turn.gate.last_merchant, places)):
            return []

        payments, shares = LockedPayments(change, self._policy), equal_shares(places, len(merchants))
        locked = await payments.lock_rows(SQL["lock"], **wanted, merchants=merchants, shares=shares)
        cancelled = {payment.payment_id for payment, row in locked if row["cancelled"]}
        # If another transaction has these merchants' payments locked, the next merchants must not wait.
        turn.served(merchants[-1])
        chosen = in_turns((payment for payment, _ in locked), merchants)
        submissions = self._claim_each(payments, chosen, turn, holder, cancelled)
        await payments.save()
        await end_turn(connection, self._session, turn)
        return submissions

    async def claim_funded(
        self, change: Change, payments: LockedPayments, funded: Sequence[Payment], holder: str, room: int
    ) -> list[list[Payment]]:
        """Claims payments in the transaction that funded them, which saves loading and storing each again.

        It claims all of them or none, and none if a payment in the queue could go now. So it never has to
        choose among payments, and `claim_queued` alone decides whose turn it is.
        """
        connection = change.connection
        if len(funded) > room - self._kept_for_collections or await self._any_ready(connection, set(Kind)):
            return []
        # Waiting for the gate's lock can take time, so we look for suspensions and cancels after we have it.
        turn = await begin_turn(connection, self._session)
        if len(funded) > turn.share(Kind.PAYOUT) or await self._any_must_wait(connection, funded):
            return []
        if Kind.PAYOUT not in await self._kinds_that_may_go(connection, turn, outgoing=True):
            return []
        submissions = self._claim_each(payments, funded, turn, holder)
        await end_turn(connection, self._session, turn)
        return submissions

    async def _any_must_wait(self, connection: Connection, payments: Sequence[Payment]) -> bool:
        """Whether one is for another account at the provider, a suspended merchant or a cancelled batch."""
        if any(payment.provider_account not in self._accounts for payment in payments):
            return True
        merchants = list({payment.merchant_id for payment in payments})
        batches = uuid_array({payment.batch_id for payment in payments if payment.batch_id})
        return bool(await fetch_value(connection, SQL["any_stopped"], merchants=merchants, batches=batches))

    def _claim_each(
        self,
        payments: LockedPayments,
        chosen: Iterable[Payment],
        turn: Turn,
        holder: str,
        cancelled: Container[str] = (),
    ) -> list[list[Payment]]:
        """Claims them in order, as far as the turn allows."""
        submissions = Submissions(self._connector.payments_per_submission)
        for payment in chosen:
            joins = submissions.has_room_for(payment)
            if not joins and not turn.allows(payment.kind):
                continue
            changed = self._claim_one(payment, holder, turn.now, cancelled=payment.payment_id in cancelled)
            payments.record(payment.payment_id, changed)
            if changed and changed.status is Status.SUBMITTING:
                if not joins:
                    turn.take(payment.kind)
                submissions.add(changed)
                turn.served(payment.merchant_id)
        return submissions.all

    def _claim_one(self, payment: Payment, holder: str, now: datetime, *, cancelled: bool) -> Payment | None:
        window = self._connector.idempotency_window
        stopped = cancel(payment, now) if cancelled else None
        try:
            return stopped or claim(payment, holder, self._submitter.freeze, window, now, self._policy)
        except Exception as error:
            # `freeze` failed or returned too much. Raising would stop all payments, after each restart too.
            log.error(
                "the plug-in could not prepare a payment",
                paymentId=payment.payment_id,
                cause=type(error).__name__,
            )
            return escalate_unsent(payment, "adapter_error", now)

    async def _kinds_that_may_go(self, connection: Connection, turn: Turn, *, outgoing: bool) -> set[Kind]:
        conditions = await fetch_one(connection, SQL["conditions"], connector=self._connector.name) or {}
        if conditions["held"]:
            return set()
        kinds = {kind for kind in Kind if turn.allows(kind) and (outgoing or kind is Kind.COLLECTION)}
        check = self._restart_check
        if Kind.PAYOUT not in kinds or not check or not conditions["restarted"]:
            return kinds
        if await self._any_ready(connection, check.kinds):
            check.needed.set()
            return kinds & {Kind.COLLECTION}
        # The check has nothing to ask about yet. The kinds that it cannot ask about do not wait for that.
        return kinds - check.kinds

    def _wanted(self, now: datetime, kinds: Collection[Kind]) -> dict[str, Any]:
        """The query parameters that say which payments may be claimed."""
        return {
            "connector": self._connector.name,
            "accounts": self._accounts,
            "now": now,
            "kinds": [kind.value for kind in kinds],
            # The priority is in the index and the kind is not, so this range keeps the scan short.
            "first_priority": _COLLECTIONS if Kind.COLLECTION in kinds else _SINGLE_PAYMENTS,
            "last_priority": _COLLECTIONS if set(kinds) == {Kind.COLLECTION} else _BATCHES,
        }

    async def _next_merchants(
        self, connection: Connection, wanted: dict[str, Any], last_served: str, limit: int
    ) -> list[str]:
        """Goes through the merchants by id, starting after the last one served and wrapping round."""
        merchants = await self._waiting_merchants(connection, wanted, last_served, limit)
        if last_served and len(merchants) < limit:
            merchants += await self._waiting_merchants(connection, wanted, "", limit - len(merchants))
        return list(dict.fromkeys(merchants))

    async def _waiting_merchants(
        self, connection: Connection, wanted: dict[str, Any], after: str, limit: int
    ) -> list[str]:
        rows = await fetch_all(connection, SQL["waiting_merchants"], **wanted, after=after, limit=limit)
        return [row["merchant_id"] for row in rows]
