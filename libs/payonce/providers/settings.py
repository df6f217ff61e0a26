"""The settings that every connector has, and field types for a provider's own settings."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PrivateAttr, SecretStr

from payonce.runtime.errors import Fatal
from payonce.runtime.settings import EnvironmentSettings, Settings, load
from payonce.schemas.base import Label
from payonce.schemas.ids import MAIN_POOL, ChosenPool, ConnectorName
from payonce.schemas.requests import Kind


def _one_word(secret: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in secret.get_secret_value()):
        raise ValueError("must be printable ASCII, with no space or line break")
    return secret


URL_PATTERN = r"^https?://[A-Za-z0-9\[][A-Za-z0-9.:_\[\]-]*(/[A-Za-z0-9._~/-]*)?$"

BaseUrl = Annotated[str, Field(pattern=URL_PATTERN)]
Credential = Annotated[SecretStr, AfterValidator(_one_word)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def variable_prefix(connector_name: str) -> str:
    return f"PAYONCE_{connector_name.upper()}__"


class ConnectorSettings(EnvironmentSettings):
    """Read from `PAYONCE_<NAME>__*`. A provider's subclass adds its own settings.

    Make each credential an optional `SecretStr`, because only some processes are given credentials.
    """

    provider: ConnectorName | None = None  # by default, the connector's name
    pool: ChosenPool = MAIN_POOL
    base_url: BaseUrl | None = None
    kinds: Annotated[frozenset[Kind], Field(min_length=1)] = frozenset(Kind)
    requests_per_second: Rate = 5
    # Digests of earlier settings that a person says were this same account, as when a provider moves its URL.
    former_accounts: frozenset[Label] = frozenset()

    _prefix: str = PrivateAttr("")

    @classmethod
    def of(cls, connector_name: str) -> Self:
        prefix = variable_prefix(connector_name)
        settings = load(cls, prefix)
        settings._prefix = prefix
        return settings

    def variable(self, field: str) -> str:
        """The name of the environment variable that sets this field."""
        return self._prefix + field.upper()

    def required(self, field: str) -> str:
        """Returns the setting's text, even if it is a secret. Raises Fatal if it is not set."""
        value = getattr(self, field)
        if value is None:
            raise Fatal(
                f"Set {self.variable(field)}: this process needs it for a connector whose BASE_URL is set."
            )
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


def callback_root(settings: Settings, callback_name: str) -> str:
    """The start of a connector's callback URLs, ending in a slash. Raises Fatal if there is no public URL."""
    if settings.public_url is None:
        raise Fatal("Set PAYONCE_PUBLIC_URL: a provider needs it to call back.")
    if not re.fullmatch(URL_PATTERN, settings.public_url):
        raise Fatal("PAYONCE_PUBLIC_URL must be like https://pay.example.com, with no space or query string.")
    return f"{settings.public_url.rstrip('/')}/callbacks/{callback_name}/"
