"""Reads ExamplePay's signed callbacks. One callback reports all the payouts of a submission."""

import hmac
from collections.abc import Mapping
from typing import ClassVar

from examplepay.replies import read_body
from payonce.providers.interface import CallbackReader, ForgedCallback
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Finding, Source
from payonce.schemas.ids import derive_id


class ExamplePayCallbacks(CallbackReader):
    methods = ("PUT",)
    reply: ClassVar = {"received": True}

    def __init__(self, connector_name: str, secret: str) -> None:
        self._connector_name = connector_name
        self._secret = secret.encode()

    def read_callback(self, path: str, headers: Mapping[str, str], body: bytes) -> list[Evidence]:
        expected = hmac.digest(self._secret, body, "sha256").hex()
        if not hmac.compare_digest(headers.get("signature", "").encode(), expected.encode()):
            raise ForgedCallback("The signature is missing or wrong.")
        payouts = read_body(body)
        if isinstance(payouts, Finding):
            return []  # we cannot tell which payments it is about, so queries will settle them
        return [
            Evidence(
                **dict(payout.finding()),
                evidence_id=derive_id("callback", payout.id, payout.status),
                payment_id=payout.id,
                connector=self._connector_name,
                source=Source.CALLBACK,
                at=utc_now(),
            )
            for payout in payouts.values()
        ]
