"""Reads Increase's signed callbacks, which it calls webhooks. With no status, each is a notice."""

from collections.abc import Mapping

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from payonce.providers.documents import parse
from payonce.providers.findings import label
from payonce.providers.interface import CallbackReader, ForgedCallback
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Notice


class IncreaseWebhooks(CallbackReader):
    def __init__(self, connector_name: str, secret: str) -> None:
        self._connector_name = connector_name
        # Increase signs with the raw bytes of the secret. The library would decode a string as base64.
        self._webhook = Webhook(secret.encode())

    def read_callback(self, path: str, headers: Mapping[str, str], body: bytes) -> list[Notice]:
        try:
            self._webhook.verify(body, dict(headers), json_parse=False)
        except (WebhookVerificationError, ValueError) as error:
            raise ForgedCallback("The signature is missing, wrong or too old.") from error
        event = parse(body)
        reference = label(event.get("associated_object_id"))
        if reference is None or event.get("associated_object_type") != "real_time_payments_transfer":
            return []
        return [Notice(connector=self._connector_name, provider_reference=reference, at=utc_now())]
