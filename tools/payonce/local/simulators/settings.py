"""Whom the simulators let in, and the switches for what the providers leave undocumented."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from payonce.runtime.settings import EnvironmentSettings
from payonce.schemas.base import Model

Seconds = Annotated[float, Field(ge=0, le=30 * 86400)]


class IncreaseAccount(BaseModel):
    api_key: str
    source_account_number_id: str
    webhook_secret: str


class DarajaApp(BaseModel):
    consumer_key: str
    consumer_secret: str
    shortcode: str
    passkey: str
    payout_shortcode: str
    initiator_name: str
    security_credential: str
    till_number: str | None = None


class Credentials(EnvironmentSettings):
    increase: IncreaseAccount
    mpesa: DarajaApp
    public_url: str | None = None  # without it, Increase sends no webhooks


class Order(Model):
    """A body of the control API. A misspelt field is refused, or a test would pass without its fault."""

    model_config = ConfigDict(extra="forbid")


class Switches(Order):
    latency_seconds: Seconds = 0
    result_seconds: Seconds = 0.05
    token_seconds: Annotated[int, Field(ge=1)] = 3599
    # Safaricom does not say how long it remembers. None at all is the case that exposes a resend.
    payout_id_seconds: Seconds = 0
    push_queryable_seconds: Seconds | None = None
    clock_skew_seconds: Seconds | None = None
    callback_retries: Annotated[int, Field(ge=0, le=7)] = 0
    status_finds_pushes: bool = False
    decimal_amounts: bool = False
    partial_reversals: bool = False
    replay_shows_first_status: bool = False
