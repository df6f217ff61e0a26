"""Chooses the connector for each currency in a file, from those that the server offers."""

from collections.abc import Collection, Mapping, Sequence

from payonce.providers.interface import AnyConnector, Limits
from payonce.providers.registry import installed_providers
from payonce.runtime.errors import Fatal
from payonce.schemas.base import Model
from payonce.schemas.requests import Kind


class OfferedConnector(Model):
    """One of the `payoutConnectors` of `GET /api/Merchant`."""

    name: str
    provider: str
    pool: str
    limits_minor: dict[str, Limits]  # by currency


def choose_connectors(
    offered: Sequence[OfferedConnector], pools: Mapping[str, str], named: Collection[str]
) -> dict[str, AnyConnector]:
    """Returns a connector for each currency. `pools` gives the pool of the paying wallet in each currency.

    `named` are the values of `--connector`. A currency needs one only if several connectors can pay it.
    """
    fitting = {
        currency: [one for one in offered if one.pool == pool and currency in one.limits_minor]
        for currency, pool in pools.items()
    }
    usable = sorted({one.name for connectors in fitting.values() for one in connectors})
    for name in named if pools else ():
        if name not in usable:
            raise Fatal(
                f"No connector called {name} can pay this file from this wallet. "
                f"Choose from: {', '.join(usable) or 'none'}."
            )
    chosen = {}
    for currency, connectors in fitting.items():
        choices = [one for one in connectors if one.name in named] or connectors
        if not choices:
            raise Fatal(f"No connector pays {currency} from this wallet's pool, {pools[currency]}.")
        if len(choices) > 1:
            options = " or ".join(f"--connector {one.name}" for one in choices)
            raise Fatal(f"Several connectors can pay {currency} from this wallet. Choose one: {options}.")
        chosen[currency] = _local_copy(choices[0])
    return chosen


def _local_copy(offered: OfferedConnector) -> AnyConnector:
    """Makes a connector that can check rows. It has the server's limits, and no setting of this machine."""
    connector_class = installed_providers().get(offered.provider)
    if connector_class is None:
        raise Fatal(
            f"The connector {offered.name} uses the provider {offered.provider}, whose plug-in is not "
            "installed on this machine. Install its package, because the plug-in checks each row's account."
        )
    settings = connector_class.settings_class.model_construct(provider=offered.provider, pool=offered.pool)
    connector = connector_class(offered.name, settings)
    connector.limits = {currency: {Kind.PAYOUT: limits} for currency, limits in offered.limits_minor.items()}
    return connector
