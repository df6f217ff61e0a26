"""Creates a transfer at Increase. Every attempt sends the same key and the same bytes."""

from collections.abc import Callable

from pydantic import ValidationError
from pydantic_core import to_json

from payonce.increase.provider import Increase
from payonce.increase.replies import KEY_PREFIX, TRANSFERS, Transfer, read_error, read_transfer
from payonce.providers.findings import Reason, found
from payonce.providers.settings import required
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment


class IncreaseSubmitter:
    def __init__(self, provider: Increase) -> None:
        self._transport = provider.transport
        self._source = required(
            provider.settings.source_account_number_id, "PAYONCE_INCREASE__SOURCE_ACCOUNT_NUMBER_ID"
        )

    def freeze(self, payment: Payment) -> str:
        payee = payment.counterparty
        destination = (
            {"account_number": payee.account, "routing_number": payee.routing_number}
            if payee.routing_number
            else {"external_account_id": payee.account}
        )
        body = {
            "source_account_number_id": self._source,
            "amount": payment.amount_minor,
            "creditor_name": payee.name,
            "unstructured_remittance_information": payment.description.strip() or "Payment",
            **destination,
        }
        return to_json(body).decode()

    async def submit(self, payment: Payment, lease_holds: Callable[[], bool]) -> Finding:
        if payment.submission is None:
            raise ValueError("a payment is frozen before it is submitted to Increase")
        reply = await self._transport.send(
            "POST",
            TRANSFERS,
            headers={"Idempotency-Key": KEY_PREFIX + payment.payment_id},
            body=payment.submission.encode(),
            lease_holds=lease_holds,
        )
        if isinstance(reply, Finding):
            return reply
        if reply.status == 200:
            try:
                return read_transfer(Transfer.model_validate_json(reply.body))
            except ValidationError:
                return found(Outcome.UNKNOWN, Reason.UNREADABLE)

        error = read_error(reply)
        if error.reason == Reason.INVALID_ACCOUNT and payment.counterparty.routing_number:
            # With no saved payee in the request, the only object that can be missing is our own account.
            return found(Outcome.REFUSED, Reason.MISCONFIGURED, code=error.provider_code, detail=error.detail)
        return error
