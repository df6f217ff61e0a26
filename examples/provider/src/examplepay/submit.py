"""Sends payouts to ExamplePay, many in one call."""

import json
from collections.abc import Sequence

from examplepay.replies import read_reply
from examplepay.session import ExamplePaySession
from payonce.providers.findings import Reason, found
from payonce.providers.interface import LeaseCheck, Submitter
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment


class ExamplePaySubmitter(Submitter):
    def __init__(self, session: ExamplePaySession) -> None:
        self._session = session

    def freeze(self, payment: Payment) -> str:
        # Each payout has its own idempotency key, because a resend may travel with other payments.
        return json.dumps(
            {
                "id": payment.payment_id,
                "account": payment.counterparty.account,
                "amount": payment.amount_minor,
                "currency": payment.currency,
            }
        )

    async def submit_many(self, payments: Sequence[Payment], lease_holds: LeaseCheck) -> Sequence[Finding]:
        session = self._session
        frozen = [json.loads(payment.submission or "") for payment in payments]
        body = json.dumps({"callbackUrl": session.callback_url, "payouts": frozen}).encode()
        payouts = read_reply(
            await session.transport.send("POST", session.path, body=body, lease_holds=lease_holds)
        )
        if isinstance(payouts, Finding):
            return [payouts] * len(payments)
        findings = {payment_id: payout.finding() for payment_id, payout in payouts.items()}
        left_out = found(Outcome.UNKNOWN, Reason.UNREADABLE)
        return [findings.get(payment.payment_id, left_out) for payment in payments]
