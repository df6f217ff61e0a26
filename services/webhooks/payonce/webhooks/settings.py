"""The webhooks' own settings."""

from typing import Annotated

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict

from payonce.runtime.settings import EnvironmentSettings, Seconds


class WebhookSettings(EnvironmentSettings):
    model_config = SettingsConfigDict(env_prefix="PAYONCE_WEBHOOKS__")

    allow_loopback: bool = False
    timeout_seconds: Annotated[float, Field(gt=0, le=30)] = 10
    # The wait before each retry. These add up to a little over a day.
    retry_schedule_seconds: tuple[Seconds, ...] = (5, 30, 120, 600, 1800, 3600, 7200, 14400, 28800, 32400)
    keep_days: Annotated[int, Field(ge=1, le=3650)] = 30
    # Encrypts the URLs and signing secrets on the directory's topic. The default is a key in the database.
    encryption_key: Annotated[SecretStr, Field(min_length=32)] | None = None
