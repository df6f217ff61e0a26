"""The settings of an M-Pesa connector."""

from typing import Annotated

from pydantic import Field, SecretStr

from payonce.providers.settings import ConnectorSettings, Credential

Shortcode = Annotated[str, Field(pattern=r"^[0-9]{5,9}$")]


class MpesaSettings(ConnectorSettings):
    consumer_key: Credential | None = None
    consumer_secret: Credential | None = None
    shortcode: Shortcode | None = None
    passkey: Credential | None = None
    till_number: Shortcode | None = None
    # A Till's statement is titled with its store number. Set this if SHORTCODE is the head office's number.
    store_number: Shortcode | None = None
    payout_shortcode: Shortcode | None = None
    initiator_name: str | None = None
    security_credential: Credential | None = None
    # Whoever guesses this can report any payment as paid.
    callback_secret: Annotated[SecretStr, Field(min_length=16)] | None = None
    max_shillings: Annotated[int, Field(ge=10, le=10**9)] = 250_000
