"""Finds the installed providers, and makes the connectors that the settings describe."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from importlib.metadata import entry_points

from pydantic import Field

from payonce.providers.interface import AnyConnector, CallbackReader, Session
from payonce.providers.settings import ConnectorSettings, variable_prefix
from payonce.runtime.database import Database
from payonce.runtime.errors import Fatal
from payonce.runtime.settings import EnvironmentSettings, Settings, load
from payonce.schemas.ids import ConnectorName

ENTRY_POINT_GROUP = "payonce.providers"

Connectors = Mapping[str, AnyConnector]  # by name

# Payonce's own settings begin with these names.
RESERVED_NAMES = ("kafka", "webhooks", "role_passwords")
_PROVIDER_VARIABLE = re.compile(r"PAYONCE_(\w+)__PROVIDER", re.IGNORECASE)


class ConnectorList(EnvironmentSettings):
    connectors: list[ConnectorName] = Field(default_factory=list)


@cache
def installed_providers() -> Mapping[str, type[AnyConnector]]:
    """Each provider's connector class, by the provider's name."""
    providers: dict[str, type[AnyConnector]] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            found = entry.load()
        except ImportError as error:
            raise Fatal(f"The provider {entry.name} is installed, but cannot be loaded: {error}") from None
        if providers.setdefault(entry.name, found) is not found:
            raise Fatal(f"Two installed packages each have a provider called {entry.name}. Remove one.")
    return providers


def all_connectors() -> Connectors:
    """Reads the environment, so call it once.

    A provider that no connector uses gets an unconfigured one under its own name. With it, a processor that
    lacks a provider's settings can still admit a payment, which then waits for a processor that has them.
    """
    connectors = _every_connector()
    in_use = {connector.provider for connector in connectors.values() if connector.configured}
    return {
        name: connector
        for name, connector in connectors.items()
        if connector.configured or connector.provider not in in_use
    }


def configured_connectors() -> Connectors:
    return {name: connector for name, connector in all_connectors().items() if connector.configured}


def callback_readers() -> Mapping[str, CallbackReader]:
    """By the NAME in `/callbacks/NAME/...`."""
    readers: dict[str, CallbackReader] = {}
    for connector in _every_connector().values():
        if reader := connector.callback_reader():
            if connector.callback_name in readers:
                raise Fatal(
                    f"Two connectors would both use /callbacks/{connector.callback_name}. Rename one."
                )
            readers[connector.callback_name] = reader
    return readers


@asynccontextmanager
async def open_sessions(settings: Settings, database: Database) -> AsyncIterator[Mapping[str, Session]]:
    """A session for each configured connector, by name. Raises Fatal if a credential is missing."""
    async with AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(connector.open(settings, database))
            for name, connector in configured_connectors().items()
        }


def _every_connector() -> Connectors:
    listed = load(ConnectorList).connectors
    _require_listed(listed)
    connectors = {name: _connector(name) for name in sorted({*listed, *installed_providers()})}
    _require_known_settings(connectors)
    for name in listed:
        if not connectors[name].configured:
            raise Fatal(f"PAYONCE_CONNECTORS lists {name}, so set {variable_prefix(name)}BASE_URL.")
    return connectors


def _require_known_settings(connectors: Connectors) -> None:
    """A misspelt POOL, KINDS or BASE_URL could send payments through the wrong account."""
    given = {variable.upper() for variable, value in os.environ.items() if value}
    for name, connector in connectors.items():
        prefix = variable_prefix(name)
        fields = [field.upper() for field in type(connector.settings).model_fields]
        unknown = {
            one for one in given if one.startswith(prefix) and one[len(prefix) :].split("__")[0] not in fields
        }
        unknown |= given & {prefix[:-1] + field for field in fields}  # one underscore in place of two
        if unknown:
            raise Fatal(f"{min(unknown)} is not a setting. After {prefix} comes one of {', '.join(fields)}.")


def _connector(name: str) -> AnyConnector:
    if name in RESERVED_NAMES:
        raise Fatal(f"A connector cannot be called {name}, because {variable_prefix(name)} is Payonce's own.")
    provider, installed = ConnectorSettings.of(name).provider or name, installed_providers()
    if provider not in installed:
        raise Fatal(
            f"No provider called {provider} is installed. Set {variable_prefix(name)}PROVIDER to one of "
            f"{', '.join(installed)}, or install the provider's package."
        )
    return installed[provider](name, installed[provider].settings_class.of(name))


def _require_listed(listed: list[str]) -> None:
    """If a connector were left out by mistake, its payments could go through another one."""
    for variable, value in os.environ.items():
        match = _PROVIDER_VARIABLE.fullmatch(variable)
        name = match[1].lower() if match and value else None
        if name and name not in (*listed, *installed_providers(), *RESERVED_NAMES):
            raise Fatal(f'{variable} is set, so add "{name}" to PAYONCE_CONNECTORS, or unset it.')
