"""Creates a transfer at Increase. Every attempt sends the same key and the same bytes."""

from pydantic import ValidationError
from pydantic_core import to_json

from payonce.increase.replies import KEY_PREFIX, TRANSFERS, Transfer, read_error, read_transfer
from payonce.increase.session import IncreaseSession
from payonce.providers.findings import Reason, found
from payonce.providers.interface import LeaseCheck, SingleSubmitter
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.payments import Payment


class IncreaseSubmitter(SingleSubmitter):
    def __init__(self, session: IncreaseSession) -> None:
        self._transport = session.transport
        self._source = session.connector.settings.required("source_account_number_id")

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

    async def submit(self, payment: Payment, lease_holds: LeaseCheck) -> Finding:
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
