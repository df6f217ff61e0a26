"""The Daraja app that the simulator plays: its credentials and its shortcodes."""

import base64
import hashlib
from dataclasses import dataclass
from typing import Self

from payonce.providers.interface import AnyConnector
from payonce.simulation.interface import Setup


@dataclass(frozen=True, repr=False)
class DarajaApp:
    consumer_key: str
    consumer_secret: str
    shortcode: str
    passkey: str
    payout_shortcode: str
    initiator_name: str
    security_credential: str
    till_number: str | None
    is_first: bool  # whether its connector is the one named after the provider

    @classmethod
    def of(cls, connector: AnyConnector) -> Self:
        settings = connector.settings
        return cls(
            consumer_key=settings.required("consumer_key"),
            consumer_secret=settings.required("consumer_secret"),
            shortcode=settings.required("shortcode"),
            passkey=settings.required("passkey"),
            payout_shortcode=settings.payout_shortcode or settings.required("shortcode"),
            initiator_name=settings.required("initiator_name"),
            security_credential=settings.required("security_credential"),
            till_number=settings.till_number,
            is_first=connector.name == connector.provider,
        )


def made_up_settings(setup: Setup) -> dict[str, str]:
    shortcode, payout_shortcode = "174379", "600111"
    if setup.further_connector:
        # These depend on the name alone, so that a new secret is the same account with new credentials.
        number = int(hashlib.sha256(setup.further_connector.encode()).hexdigest(), 16) % 10**6
        shortcode, payout_shortcode = f"4{number:06}", f"3{number:06}"
    return {
        "BASE_URL": setup.url,
        "CONSUMER_KEY": "key" + setup.derive("consumer key", 44),
        "CONSUMER_SECRET": "secret" + setup.derive("consumer secret", 58),
        "SHORTCODE": shortcode,
        "PASSKEY": setup.derive("passkey", 64),
        "PAYOUT_SHORTCODE": payout_shortcode,
        "INITIATOR_NAME": "simulator",
        "SECURITY_CREDENTIAL": base64.b64encode(setup.derive("initiator", 256).encode()).decode(),
        "CALLBACK_SECRET": setup.derive("callback secret", 64),
    }
