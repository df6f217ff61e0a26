"""The stack that a drill breaks: two copies of each service, the second behind lines that can be cut."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from payonce.local.drill.lines import Line, switchboard
from payonce.local.drill.plan import LEASE_SECONDS, SERVICES
from payonce.local.folder import HOST, free_port
from payonce.local.stack import Stack, throwaway

# Short, so that a lost lease and a whole recovery fit between two waves of faults.
_SETTINGS = {
    "PAYONCE_PROVIDER_TIMEOUT_SECONDS": "3",
    "PAYONCE_LEASE_SECONDS": str(LEASE_SECONDS),
    "PAYONCE_RECOVERY_SCHEDULE_SECONDS": "[2, 1, 2]",
    "PAYONCE_RETRY_BACKOFF_SECONDS": "0.2",
    "PAYONCE_CALLS_IN_FLIGHT": "150",
    "PAYONCE_REQUESTS_PER_KEY_PER_SECOND": "100000",
}


@dataclass(frozen=True)
class Rig:
    stack: Stack
    lines: Mapping[str, Sequence[Line]] = field(default_factory=dict)  # to postgres, kafka and provider


@contextmanager
def open_rig(brokers: int, report: Callable[[str], None]) -> Iterator[Rig]:
    """Only one side is cut off, because the other then goes on without it, which is the harder case."""
    with switchboard() as loop:
        postgres, provider, balancer = Line(loop), Line(loop), Line(loop)
        kafka = [Line(loop, [free_port()]) for _ in range(brokers)]

        def second_listener(node_id: int) -> dict[str, str]:
            """Clients go to the address that a broker advertises, so the line needs a listener of its own."""
            line, usual = kafka[node_id - 1], f"PLAINTEXT://{HOST}:$port"
            return {
                "listeners": f"{usual},CONTROLLER://{HOST}:$controller_port,LINE://{HOST}:{line.ports[0]}",
                "advertised.listeners": f"{usual},LINE://{HOST}:{line.port}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LINE:PLAINTEXT",
            }

        def reroute(name: str, environment: dict[str, str]) -> None:
            if name.startswith("ingest"):
                balancer.ports.append(int(environment["PAYONCE_PORT"]))
            if not name.endswith("-2"):
                return
            database = environment["PAYONCE_DATABASE_URL"]
            postgres.ports = [int(conninfo_to_dict(database)["port"] or 0)]
            provider.ports = [urlsplit(environment["PAYONCE_MPESA__BASE_URL"]).port or 0]
            environment |= {
                "PAYONCE_DATABASE_URL": make_conninfo(database, port=postgres.port),
                "PAYONCE_KAFKA__BOOTSTRAP_SERVERS": ",".join(f"{HOST}:{line.port}" for line in kafka),
                "PAYONCE_INCREASE__BASE_URL": f"http://{HOST}:{provider.port}",
                "PAYONCE_MPESA__BASE_URL": f"http://{HOST}:{provider.port}",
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
            yield Rig(stack, {"postgres": [postgres], "kafka": kafka, "provider": [provider]})
