"""The stack that a drill breaks. It has two copies of each service, and the second is behind proxies."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from payonce.local.drill.plan import LEASE_SECONDS, SERVICES
from payonce.local.drill.proxies import Proxy, proxy_loop
from payonce.local.environment import applied
from payonce.local.folder import HOST, free_port
from payonce.local.stack import Stack, throwaway
from payonce.providers.registry import configured_connectors
from payonce.providers.settings import variable_prefix

# The times are short, so that a lease can expire and recovery can finish between two waves of faults.
_SETTINGS = {
    "PAYONCE_PROVIDER_TIMEOUT_SECONDS": "3",
    "PAYONCE_LEASE_SECONDS": str(LEASE_SECONDS),
    "PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[2, 1, 2]",
    "PAYONCE_RETRY_BACKOFF_SECONDS": "0.2",
    "PAYONCE_CALLS_IN_FLIGHT": "150",
    "PAYONCE_REQUESTS_PER_KEY_PER_SECOND": "100000",
}


@dataclass(frozen=True)
class DrillStack:
    stack: Stack
    proxies: Mapping[str, Sequence[Proxy]] = field(default_factory=dict)  # "postgres", "kafka", "provider"


@contextmanager
def open_drill_stack(brokers: int, report: Callable[[str], None]) -> Iterator[DrillStack]:
    """Only the second copies can be cut off. That is the harder case, because the first copies go on."""
    with proxy_loop() as loop:
        postgres, provider, balancer = Proxy(loop), Proxy(loop), Proxy(loop)
        kafka = [Proxy(loop, [free_port()]) for _ in range(brokers)]
        proxy_url = f"http://{HOST}:{provider.port}"

        def second_listener(node_id: int) -> dict[str, str]:
            """Clients use the address that a broker advertises, so the proxy needs its own listener."""
            proxy, usual = kafka[node_id - 1], f"PLAINTEXT://{HOST}:$port"
            return {
                "listeners": f"{usual},CONTROLLER://{HOST}:$controller_port,PROXY://{HOST}:{proxy.ports[0]}",
                "advertised.listeners": f"{usual},PROXY://{HOST}:{proxy.port}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXY:PLAINTEXT",
            }

        def reroute(name: str, environment: dict[str, str]) -> None:
            if name.startswith("ingest"):
                balancer.ports.append(int(environment["PAYONCE_PORT"]))
            environment |= _same_accounts(environment, proxy_url)
            if not name.endswith("-2"):
                return
            database = environment["PAYONCE_DATABASE_URL"]
            postgres.ports = [int(conninfo_to_dict(database)["port"] or 0)]
            provider.ports = [urlsplit(environment["PAYONCE_MPESA__BASE_URL"]).port or 0]
            environment |= _provider_urls(environment, proxy_url) | {
                "PAYONCE_DATABASE_URL": make_conninfo(database, port=postgres.port),
                "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": ",".join(f"{HOST}:{proxy.port}" for proxy in kafka),
            }

        with throwaway(
            processes=SERVICES,
            copies=2,
            brokers=brokers,
            environment=_SETTINGS | {"PAYONCE_PUBLIC_URL": f"http://{HOST}:{balancer.port}"},
            configure=reroute,
            kafka_properties=second_listener,
            report=report,
        ) as stack:
            # The drill's own reconciliation runs with these settings.
            stack.environment |= _same_accounts(stack.environment, proxy_url)
            yield DrillStack(stack, {"postgres": [postgres], "kafka": kafka, "provider": [provider]})


def _provider_urls(environment: Mapping[str, str], url: str) -> dict[str, str]:
    return {name: url for name in environment if name.endswith("__BASE_URL")}


def _same_accounts(direct: Mapping[str, str], proxy_url: str) -> dict[str, str]:
    """Returns the settings which say that a connector is one account at its own URL and at the proxy's.

    The two copies reach a provider by different URLs. Without these settings, each copy would take the
    other's payments for stranded ones, and would neither send nor query them.
    """
    digests: dict[str, set[str]] = {}
    for environment in (direct, {**direct, **_provider_urls(direct, proxy_url)}):
        with applied(environment):
            for name, connector in configured_connectors().items():
                digests.setdefault(name, set()).update(connector.account_digests.values())
    return {
        variable_prefix(name) + "FORMER_ACCOUNTS": json.dumps(sorted(own)) for name, own in digests.items()
    }
