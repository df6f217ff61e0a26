"""Calls Daraja with the shared access token, and asks it about payments."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from typing import Self

from pydantic_core import to_json

from payonce.mpesa import replies
from payonce.mpesa.callbacks import MpesaCallbacks, Purpose
from payonce.mpesa.constants import NAIROBI
from payonce.mpesa.settings import MpesaSettings
from payonce.mpesa.tokens import SharedToken
from payonce.providers.findings import Reason, found, unanswered
from payonce.providers.interface import Connector, LeaseCheck, Session
from payonce.providers.settings import callback_root
from payonce.providers.transport import Reply, Transport
from payonce.runtime.database import Database
from payonce.runtime.settings import Settings
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.ids import derive_id
from payonce.schemas.payments import Payment
from payonce.schemas.requests import Kind


def originator_id(payment: Payment) -> str:
    """Our id for one attempt at a payout. We know it even if no reply came. Daraja allows 19 characters."""
    return derive_id("originator", payment.payment_id, payment.attempt).replace("-", "")[-19:]


class MpesaSession(Session):
    def __init__(self, connector: Connector[MpesaSettings], settings: Settings, database: Database) -> None:
        super().__init__(connector)
        own = connector.settings
        self.shortcode = own.required("shortcode")
        self.payout_shortcode = own.payout_shortcode or self.shortcode
        self.till_number = own.till_number
        self._passkey = self.initiator_name = self.security_credential = ""
        if Kind.COLLECTION in own.kinds:
            self._passkey = own.required("passkey")
        if own.kinds & {Kind.PAYOUT, Kind.REFUND}:
            self.initiator_name = own.required("initiator_name")
            self.security_credential = own.required("security_credential")
            # The credential is encrypted with random padding, so its digest cannot be used to guess it.
            login = f"{self.initiator_name}\n{self.security_credential}"
            self.password_digest = hashlib.sha256(login.encode()).hexdigest()[:12]

        self._callback_root = callback_root(settings, connector.callback_name)
        self._callbacks = MpesaCallbacks(connector.name, own)
        self._transport = Transport(own.required("base_url"), settings.provider_timeout_seconds)
        self._token = SharedToken(
            self._transport,
            database,
            own.required("consumer_key"),
            own.required("consumer_secret"),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._token.close()
        await self._transport.close()

    def callback_url(self, payment: Payment, purpose: Purpose) -> str:
        path = self._callbacks.path(payment.payment_id, payment.attempt, purpose, self.password_digest)
        return self._callback_root + path

    def push_login(self) -> dict[str, str]:
        """The fields that authenticate a prompt, or a query about one."""
        timestamp = utc_now().astimezone(NAIROBI).strftime("%Y%m%d%H%M%S")
        password = b64encode(f"{self.shortcode}{self._passkey}{timestamp}".encode()).decode()
        return {"BusinessShortCode": self.shortcode, "Password": password, "Timestamp": timestamp}

    async def post(
        self, path: str, fields: Mapping[str, object], lease_holds: LeaseCheck | None = None
    ) -> Reply | Finding:
        """Sends a second time only if Daraja rejected the token, because that proves that it did not act."""
        body = to_json(fields)
        for _ in range(2):
            token = await self._token.get()
            if isinstance(token, Finding):
                return token
            reply = await self._transport.send(
                "POST", path, headers={"Authorization": f"Bearer {token}"}, body=body, lease_holds=lease_holds
            )
            if isinstance(reply, Finding) or not replies.is_bad_token(reply):
                return reply
            self._token.reject(token)
        self._token.stop_replacing()
        return reply

    def can_ask(self, payment: Payment) -> bool:
        """Only a payout carries an id of ours. Other kinds need the reference from a reply or a callback."""
        return payment.kind is Kind.PAYOUT or payment.provider_reference is not None

    async def query(self, payment: Payment) -> Finding:
        if not self.can_ask(payment):
            return found(Outcome.UNKNOWN, Reason.NOT_FOUND, detail="There is no reference to ask by.")
        if payment.kind is Kind.COLLECTION:
            fields = {**self.push_login(), "CheckoutRequestID": payment.provider_reference}
            reply = await self.post("/mpesa/stkpushquery/v1/query", fields)
            return unanswered(reply) if isinstance(reply, Finding) else replies.read_push_query_reply(reply)
        reply = await self.post("/mpesa/transactionstatus/v1/query", self._status_query(payment))
        return unanswered(reply) if isinstance(reply, Finding) else replies.read_status_query_reply(reply)

    def _status_query(self, payment: Payment) -> dict[str, object]:
        payout = payment.kind is Kind.PAYOUT
        return {
            "Initiator": self.initiator_name,
            "SecurityCredential": self.security_credential,
            "CommandID": "TransactionStatusQuery",
            "OriginalConversationID": originator_id(payment) if payout else payment.provider_reference,
            "PartyA": self.payout_shortcode if payout else self.shortcode,
            "IdentifierType": "4",
            "ResultURL": self.callback_url(payment, Purpose.STATUS),
            "QueueTimeOutURL": self.callback_url(payment, Purpose.STATUS_TIMEOUT),
            "Remarks": "Status",
            "Occasion": "Status",
        }
