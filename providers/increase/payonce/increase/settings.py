"""The settings of an Increase connector."""

from typing import Annotated

from pydantic import Field, SecretStr

from payonce.providers.settings import ConnectorSettings, Credential, Rate
from payonce.runtime.settings import Seconds


class IncreaseSettings(ConnectorSettings):
    api_key: Credential | None = None
    source_account_number_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")] | None = None
    webhook_secret: SecretStr | None = None
    requests_per_second: Rate = 100
    # Increase publishes no expiry for its keys. A day is longer than any outage that we would wait out.
    idempotency_window_seconds: Seconds = 86_400
