"""Sends a collection, a payout or a refund to M-Pesa. Sending one again may move money again."""

import re

from payonce.mpesa.callbacks import Purpose
from payonce.mpesa.constants import SHILLING_MINOR
from payonce.mpesa.replies import read_submit_reply
from payonce.mpesa.session import MpesaSession, originator_id
from payonce.providers.findings import Reason, found
from payonce.providers.interface import LeaseCheck, SingleSubmitter
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.ids import short_code
from payonce.schemas.payments import Payment
from payonce.schemas.requests import Kind

_PLAIN_WORD = re.compile(r"[A-Za-z0-9]+")


class MpesaSubmitter(SingleSubmitter):
    def __init__(self, session: MpesaSession) -> None:
        self._mpesa = session

    async def submit(self, payment: Payment, lease_holds: LeaseCheck) -> Finding:
        match payment.kind:
            case Kind.COLLECTION:
                path, fields = "/mpesa/stkpush/v1/processrequest", self._push(payment)
            case Kind.PAYOUT:
                path, fields = "/mpesa/b2c/v3/paymentrequest", self._payout(payment)
            case Kind.REFUND if payment.original_receipt:
                path, fields = "/mpesa/reversal/v1/request", self._reversal(payment)
            case _:
                return found(
                    Outcome.FAILED, Reason.NO_RECEIPT, detail="The collection's receipt is not known yet."
                )
        fields["Amount"] = payment.amount_minor // SHILLING_MINOR
        reply = await self._mpesa.post(path, fields, lease_holds)
        return reply if isinstance(reply, Finding) else read_submit_reply(reply, payment.kind)

    def _push(self, payment: Payment) -> dict[str, object]:
        mpesa = self._mpesa
        return {
            **mpesa.push_login(),
            "TransactionType": "CustomerBuyGoodsOnline" if mpesa.till_number else "CustomerPayBillOnline",
            "PartyA": payment.counterparty.account,
            "PartyB": mpesa.till_number or mpesa.shortcode,
            "PhoneNumber": payment.counterparty.account,
            "CallBackURL": mpesa.callback_url(payment, Purpose.PUSH),
            "AccountReference": short_code(payment.payment_id),
            "TransactionDesc": _safe_description(payment.description, 13),
        }

    def _payout(self, payment: Payment) -> dict[str, object]:
        mpesa = self._mpesa
        return {
            "OriginatorConversationID": originator_id(payment),
            "InitiatorName": mpesa.initiator_name,
            "SecurityCredential": mpesa.security_credential,
            "CommandID": "BusinessPayment",
            "PartyA": mpesa.payout_shortcode,
            "PartyB": payment.counterparty.account,
            "Remarks": _safe_description(payment.description, 100),
            "Occassion": short_code(payment.payment_id),  # Daraja's spelling
            "ResultURL": mpesa.callback_url(payment, Purpose.PAYOUT),
            "QueueTimeOutURL": mpesa.callback_url(payment, Purpose.TIMEOUT),
        }

    def _reversal(self, payment: Payment) -> dict[str, object]:
        mpesa = self._mpesa
        return {
            "Initiator": mpesa.initiator_name,
            "SecurityCredential": mpesa.security_credential,
            "CommandID": "TransactionReversal",
            "TransactionID": payment.original_receipt,
            "ReceiverParty": mpesa.shortcode,
            "RecieverIdentifierType": "11",  # Daraja's spelling
            "Remarks": _safe_description(payment.description, 100),
            "ResultURL": mpesa.callback_url(payment, Purpose.REFUND),
            "QueueTimeOutURL": mpesa.callback_url(payment, Purpose.TIMEOUT),
        }


def _safe_description(description: str, length: int) -> str:
    """Daraja fails a payment whose description has punctuation, or is too short or too long."""
    text = " ".join(_PLAIN_WORD.findall(description))[:length].rstrip()
    return text if len(text) >= 4 else "Payment"
