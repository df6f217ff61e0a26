"""Makes and checks the paths of M-Pesa's callbacks.

M-Pesa does not sign a callback, and does not put our payment's id in it. So the path names the payment
and proves that we made the URL: `<PaymentId>/<attempt>/<purpose>/<HMAC of those three>`. A callback can
therefore settle a payment even if we never learned its provider reference.

If the call carried the initiator's password, `<digest>-<milliseconds>` comes before the HMAC. That part
tells us which password the result is about, and when the call was made.
"""

import hashlib
import hmac
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import ClassVar

from payonce.mpesa import results
from payonce.mpesa.settings import MpesaSettings
from payonce.providers.documents import Document, parse
from payonce.providers.interface import CallbackReader, ForgedCallback
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, PasswordResult, Source
from payonce.schemas.ids import derive_id


class Purpose(StrEnum):
    PUSH = "push"
    PAYOUT = "payout"
    REFUND = "refund"
    TIMEOUT = "timeout"
    STATUS = "status"
    STATUS_TIMEOUT = "status-timeout"


_READERS = {
    Purpose.PUSH: (Source.CALLBACK, results.read_push_result),
    Purpose.PAYOUT: (Source.CALLBACK, results.read_payout_result),
    Purpose.REFUND: (Source.CALLBACK, results.read_refund_result),
    Purpose.TIMEOUT: (Source.CALLBACK, results.read_queue_timeout),
    Purpose.STATUS: (Source.QUERY, results.read_status_result),
    Purpose.STATUS_TIMEOUT: (Source.QUERY, results.read_queue_timeout),
}

_PASSWORD_RESULTS = (Purpose.PAYOUT, Purpose.REFUND, Purpose.STATUS)


class MpesaCallbacks(CallbackReader):
    reply: ClassVar = {"ResultCode": 0, "ResultDesc": "Accepted"}

    def __init__(self, connector_name: str, settings: MpesaSettings) -> None:
        self._connector_name = connector_name
        self._secret = settings.required("callback_secret").encode()

    def path(
        self, payment_id: str, attempt: int, purpose: Purpose, password_digest: str | None = None
    ) -> str:
        """The part of a callback's URL that follows the connector's callback name."""
        subject = f"{payment_id}/{attempt}/{purpose}"
        if password_digest and purpose in _PASSWORD_RESULTS:
            subject += f"/{password_digest}-{int(utc_now().timestamp() * 1000)}"
        return f"{subject}/{self._sign(subject)}"

    def _sign(self, subject: str) -> str:
        return hmac.digest(self._secret, subject.encode(), "sha256").hex()

    def read_callback(self, path: str, headers: Mapping[str, str], body: bytes) -> list[Evidence]:
        subject, _, signature = path.rpartition("/")
        if not path.isascii() or not hmac.compare_digest(signature, self._sign(subject)):
            raise ForgedCallback("The path's token is wrong.")
        payment_id, attempt, purpose, *more = subject.split("/")
        source, read = _READERS[Purpose(purpose)]
        document, now = parse(body), utc_now()
        password = _read_password(more[0], document, now) if more else None
        evidence = Evidence(
            evidence_id=derive_id("callback", subject, hashlib.sha256(body).hexdigest()),
            payment_id=payment_id,
            attempt=int(attempt),
            connector=self._connector_name,
            source=source,
            at=now,
            **dict(read(document), password=password),
        )
        return [evidence]


def _read_password(segment: str, body: Document, now: datetime) -> PasswordResult | None:
    accepted = results.password_accepted(body)
    if accepted is None:
        return None
    digest, milliseconds = segment.split("-")
    # The caller's clock may be ahead of ours, but a call cannot be later than its result.
    called_at = min(now, datetime.fromtimestamp(int(milliseconds) / 1000, UTC))
    return PasswordResult(accepted=accepted, digest=digest, called_at=called_at)
