"""Each provider's settings. Credentials are optional here, because only some processes may hold them."""

from typing import Annotated, TypeVar

from pydantic import AfterValidator, Field, SecretStr
from pydantic_settings import SettingsConfigDict

from payonce.runtime.errors import Fatal
from payonce.runtime.settings import EnvironmentSettings, Seconds
from payonce.schemas.requests import Kind


def _one_word(secret: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in secret.get_secret_value()):
        raise ValueError("must be printable ASCII, with no space or line break")
    return secret


URL_PATTERN = r"^https?://[A-Za-z0-9\[][A-Za-z0-9.:_\[\]-]*(/[A-Za-z0-9._~/-]*)?$"

BaseUrl = Annotated[str, Field(pattern=URL_PATTERN)]
Credential = Annotated[SecretStr, AfterValidator(_one_word)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Shortcode = Annotated[str, Field(pattern=r"^[0-9]{5,9}$")]


class IncreaseSettings(EnvironmentSettings):
    model_config = SettingsConfigDict(env_prefix="PAYONCE_INCREASE__")

    base_url: BaseUrl | None = None
    api_key: Credential | None = None
    source_account_number_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")] | None = None
    webhook_secret: SecretStr | None = None
    requests_per_second: Rate = 100
    # Increase publishes no expiry for its keys. A day outlasts any outage that we would sit through.
    idempotency_window_seconds: Seconds = 86_400


class MpesaSettings(EnvironmentSettings):
    model_config = SettingsConfigDict(env_prefix="PAYONCE_MPESA__")

    base_url: BaseUrl | None = None
    consumer_key: Credential | None = None
    consumer_secret: Credential | None = None
    shortcode: Shortcode | None = None
    passkey: Credential | None = None
    till_number: Shortcode | None = None
    payout_shortcode: Shortcode | None = None
    initiator_name: str | None = None
    security_credential: Credential | None = None
    # Whoever guesses this can report any payment as paid.
    callback_secret: Annotated[SecretStr, Field(min_length=16)] | None = None
    requests_per_second: Rate = 5
    max_shillings: Annotated[int, Field(ge=10, le=10**9)] = 250_000
    kinds: Annotated[frozenset[Kind], Field(min_length=1)] = frozenset(Kind)


T = TypeVar("T")


def required(value: T | None, variable: str) -> T:
    """The setting's value, or a stop that names it."""
    if value is None:
        raise Fatal(f"Set {variable}: this process needs it for a provider whose BASE_URL is set.")
    return value


def required_secret(value: SecretStr | None, variable: str) -> str:
    return required(value, variable).get_secret_value()
