"""Settings that every process shares, read from the environment and validated at start."""

import os
from pathlib import Path
from typing import Annotated, Self, TypeVar
from zoneinfo import ZoneInfo

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from payonce.runtime.errors import Fatal

Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


class KafkaSettings(BaseModel):
    """Any setting that is not listed here is passed to librdkafka.

    For example, `PAYONCE_KAFKA__SASL_USERNAME` sets `sasl.username`.
    """

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    bootstrap_servers: str
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{0,100}$")] = ""
    partitions: Annotated[int, Field(ge=1)] = 4
    # The default is three, or the number of brokers if that is fewer.
    replication_factor: Annotated[int, Field(ge=1)] | None = None
    retention_days: Annotated[int, Field(ge=1)] | None = None  # the default is to keep records for ever
    # Changelog records to skip, each written as `topic:partition:offset`. List a record only after a person
    # has checked that Payonce did not write it.
    skip_records: frozenset[Annotated[str, Field(pattern=r"^[a-z-]+:[0-9]+:[0-9]+$")]] = frozenset()

    def client_config(self) -> dict[str, str]:
        extra = {name.replace("_", "."): str(value) for name, value in (self.model_extra or {}).items()}
        return {"bootstrap.servers": self.bootstrap_servers, **extra}


class EnvironmentSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="PAYONCE_", env_nested_delimiter="__", env_ignore_empty=True, hide_input_in_errors=True
    )


class ProcessSettings(EnvironmentSettings):
    """What a process needs even if it has no database."""

    kafka: KafkaSettings
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8080
    log_level: Annotated[str, Field(pattern="(?i)^(debug|info|warning|error)$")] = "info"


class Settings(ProcessSettings):
    database_url: SecretStr
    time_zone: ZoneInfo = ZoneInfo("UTC")
    public_url: str | None = None
    requests_per_key_per_second: Annotated[float, Field(gt=0)] = 1000

    provider_timeout_seconds: Seconds = 20
    lease_seconds: Seconds = 30
    calls_in_flight: Annotated[int, Field(ge=1)] = 2000  # for each connector, in each processor
    retry_backoff_seconds: Seconds = 1
    collection_expiry_seconds: Seconds = 300
    recovery_schedule_seconds: Annotated[list[Seconds], Field(min_length=1)] = [30, 60, 120, 300, 600, 1800]
    require_second_operator: bool = True

    @field_validator("database_url")
    @classmethod
    def _names_a_database(cls, url: SecretStr) -> SecretStr:
        try:
            conninfo_to_dict(url.get_secret_value())
        except ProgrammingError:
            raise ValueError("write it like postgresql://user:password@host:5432/payonce") from None
        return url

    @model_validator(mode="after")
    def _lease_outlasts_a_call(self) -> Self:
        if self.lease_seconds <= self.provider_timeout_seconds:
            raise ValueError("PAYONCE_LEASE_SECONDS must be longer than PAYONCE_PROVIDER_TIMEOUT_SECONDS")
        return self


S = TypeVar("S", bound=BaseSettings)


def load(kind: type[S], prefix: str | None = None) -> S:
    """Reads settings from the environment. If any are wrong, it raises Fatal with their names.

    If a variable is not set, a file with the same name in `PAYONCE_SECRETS_DIR` supplies its value.
    """
    if folder := os.environ.get("PAYONCE_SECRETS_DIR"):
        for file in Path(folder).glob("PAYONCE_*"):
            os.environ.setdefault(file.name, file.read_text().strip())
    prefix = prefix or kind.model_config.get("env_prefix", "")
    try:
        return kind(_env_prefix=prefix)
    except SettingsError as error:
        raise Fatal(f"A setting that should be JSON is not: {error}") from None
    except ValidationError as error:
        problems = [_describe(prefix, item["loc"], item["msg"]) for item in error.errors()]
        raise Fatal("Check these settings. " + "; ".join(problems)) from None


def _describe(prefix: str, location: tuple[int | str, ...], message: str) -> str:
    name = "__".join(part for part in location if isinstance(part, str)).upper()
    if name == "KAFKA":
        name = "KAFKA__BOOTSTRAP_SERVERS"
    return f"{prefix}{name}: {message}" if name else message.removeprefix("Value error, ")
