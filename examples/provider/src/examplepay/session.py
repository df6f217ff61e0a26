"""Asks ExamplePay about one payout, or lists them all."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Self

from examplepay.replies import read_reply
from payonce.providers.findings import Reason, found, unanswered
from payonce.providers.interface import AnyConnector, RecordedPayment, Session, WaitTurn
from payonce.providers.settings import callback_root
from payonce.providers.transport import Transport
from payonce.runtime.errors import Outage
from payonce.runtime.settings import Settings
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment


class ExamplePaySession(Session):
    def __init__(self, connector: AnyConnector, settings: Settings) -> None:
        super().__init__(connector)
        own = connector.settings
        self.path = f"/accounts/{own.required('account_id')}/payouts"
        self.callback_url = callback_root(settings, connector.callback_name) + "payouts"
        self.transport = Transport(
            own.required("base_url"),
            settings.provider_timeout_seconds,
            {"Authorization": f"Bearer {own.required('api_key')}"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.transport.close()

    async def query(self, payment: Payment) -> Finding:
        payouts = read_reply(await self.transport.send("GET", f"{self.path}?id={payment.payment_id}"))
        if isinstance(payouts, Finding):
            return unanswered(payouts)
        if payout := payouts.get(payment.payment_id):
            return payout.finding()
        # This is not a failure, because our request may still be on its way.
        return found(Outcome.UNKNOWN, Reason.NOT_FOUND)

    async def recorded_payments(
        self, since: datetime, until: datetime, wait_turn: WaitTurn | None = None
    ) -> AsyncIterator[RecordedPayment]:
        if wait_turn:
            await wait_turn()
        payouts = read_reply(await self.transport.send("GET", self.path))
        if isinstance(payouts, Finding):
            raise Outage(f"ExamplePay did not list its payouts: {payouts.reason}")
        for payout in payouts.values():
            if since <= payout.created_at < until:
                yield RecordedPayment(payout.id, payout.created_at, payout.currency, payout.finding())
