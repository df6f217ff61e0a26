"""Finds the installed providers' simulators, and makes up the settings that point Payonce at them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from pydantic import TypeAdapter

from payonce.providers.interface import AnyConnector
from payonce.providers.registry import installed_providers
from payonce.providers.settings import ConnectorSettings, variable_prefix
from payonce.runtime.errors import Fatal
from payonce.schemas.ids import ConnectorName
from payonce.simulation.behaviours import Behaviour
from payonce.simulation.interface import AnySimulator, Setup


def installed_simulators() -> dict[str, type[AnySimulator]]:
    """Returns each simulator's class by its provider's name. A provider need not have one."""
    simulators = {}
    for provider, connector_class in installed_providers().items():
        if connector_class.simulator_class:
            try:
                simulators[provider] = resolve_name(connector_class.simulator_class)
            except (ImportError, AttributeError) as error:
                raise Fatal(f"The simulator of {provider} cannot be loaded: {error}") from None
    return simulators


def provider_environment(
    url: str, secret: str, *, connector: str | None = None, provider: str | None = None
) -> dict[str, str]:
    """Returns the variables that point Payonce at the simulators at `url`, and that the simulators read.

    By default they describe each provider's first connector. With `connector` and `provider`, they describe
    only that further connector. The same secret always gives the same credentials.
    """
    simulators = installed_simulators()
    if connector is None and provider is None:
        return {
            variable_prefix(name) + setting: value
            for name, simulator in simulators.items()
            for setting, value in simulator.connector_settings(Setup(url, secret)).items()
        }
    if not connector or provider not in simulators:
        raise ValueError(f"Give a connector's name, and a provider from: {', '.join(simulators)}.")
    if TypeAdapter(ConnectorName).validate_python(connector) in installed_providers():
        raise ValueError(f"{connector} is a provider's name, so a further connector cannot have it.")
    settings = {"PROVIDER": provider} | simulators[provider].connector_settings(Setup(url, secret, connector))
    own = {variable_prefix(connector) + setting: value for setting, value in settings.items()}
    return {"PAYONCE_CONNECTORS": json.dumps([connector])} | own


def connectors_to_play(name: str | None = None) -> list[AnyConnector]:
    """Returns the named connector, or else each provider's first connector if its URL is set."""
    simulators = installed_simulators()
    if name is None:
        found = [_connector(provider, provider) for provider in simulators]
        if configured := [one for one in found if one.configured and one.provider == one.name]:
            return configured
        raise Fatal("No provider's BASE_URL is set. Set the variables that provider_environment returns.")
    provider = ConnectorSettings.of(name).provider or name
    if provider not in simulators:
        raise Fatal(f"Set {variable_prefix(name)}PROVIDER to one of {', '.join(simulators)}.")
    return [_connector(name, provider)]


def _connector(name: str, provider: str) -> AnyConnector:
    connector_class = installed_providers()[provider]
    return connector_class(name, connector_class.settings_class.of(name))


@dataclass(frozen=True)
class ListedBehaviour(Behaviour):
    """A behaviour with all the providers that have it, and all their rails that it applies to."""

    providers: tuple[str, ...] = ()


def list_behaviours(simulators: Mapping[str, type[AnySimulator]]) -> dict[str, ListedBehaviour]:
    listed: dict[str, ListedBehaviour] = {}
    for provider, simulator in simulators.items():
        for behaviour in simulator.behaviours:
            so_far = listed.get(behaviour.name) or ListedBehaviour(**vars(behaviour.on()))
            does = so_far.does if behaviour.does in so_far.does else f"{so_far.does}; {behaviour.does}"
            rails = (*(so_far.rails or ()), *filter(behaviour.applies_to, simulator.rails))
            providers = (*so_far.providers, provider)
            listed[behaviour.name] = replace(so_far, does=does, rails=rails, providers=providers)
    return listed
