"""Callback paths. M-Pesa signs nothing and echoes nothing of ours, so the path both proves and names.

A path is `<PaymentId>/<attempt>/<purpose>/<HMAC of those three>`. It needs no look-up, and settles a
payment whose reference was lost.
"""

import hashlib
import hmac
from collections.abc import Mapping
from enum import StrEnum

from payonce.providers.documents import parse
from payonce.providers.interface import ForgedCallback
from payonce.providers.mpesa import results
from payonce.providers.mpesa.capabilities import NAME
from payonce.providers.settings import MpesaSettings, required_secret
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Source
from payonce.schemas.ids import derive_id

# Safaricom bans words such as "mpesa", "query", "exe" and "sql" from URLs. Hex can spell none of them.
CALLBACK_NAME = "daraja"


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


class MpesaCallbacks:
    def __init__(self, settings: MpesaSettings) -> None:
        self._secret = required_secret(settings.callback_secret, "PAYONCE_MPESA__CALLBACK_SECRET").encode()

    def path(self, payment_id: str, attempt: int, purpose: Purpose) -> str:
        """What follows `/callbacks/daraja/`."""
        subject = f"{payment_id}/{attempt}/{purpose}"
        return f"{subject}/{self._sign(subject)}"

    def _sign(self, subject: str) -> str:
        return hmac.digest(self._secret, subject.encode(), "sha256").hex()

    def read_callback(self, path: str, headers: Mapping[str, str], body: bytes) -> Evidence:
        subject, _, signature = path.rpartition("/")
        if not path.isascii() or not hmac.compare_digest(signature, self._sign(subject)):
            raise ForgedCallback("The path's token is wrong.")
        payment_id, attempt, purpose = subject.split("/")
        source, read = _READERS[Purpose(purpose)]
        return Evidence(
            evidence_id=derive_id("callback", subject, hashlib.sha256(body).hexdigest()),
            payment_id=payment_id,
            attempt=int(attempt),
            provider=NAME,
            source=source,
            at=utc_now(),
            **dict(read(parse(body))),
        )
