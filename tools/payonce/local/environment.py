"""The settings that a local stack gives to its processes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from payonce.client.http import is_loopback
from payonce.local.folder import HOST
from payonce.local.processes import Program
from payonce.local.simulators import provider_environment

SIMULATOR_REQUESTS_PER_SECOND = 10_000

_ROLE_PASSWORD = "PAYONCE_ROLE_PASSWORDS__"
_NOT_FOR_PROCESSES = (_ROLE_PASSWORD, "PAYONCE_SECRETS_DIR", "PAYONCE_MERCHANT_KEY", "PAYONCE_OPERATOR_KEY")


def shared_environment(
    own: Mapping[str, str], given: Mapping[str, str], simulator_url: str, simulator_secret: str
) -> dict[str, str]:
    environment = {**provider_environment(simulator_url, simulator_secret), **own}
    for provider in ("PAYONCE_INCREASE__", "PAYONCE_MPESA__"):
        if is_loopback(given.get(f"{provider}BASE_URL", simulator_url)):
            environment[f"{provider}REQUESTS_PER_SECOND"] = str(SIMULATOR_REQUESTS_PER_SECOND)
        else:
            # A real provider gets neither the simulator's credentials nor its pace.
            environment = {
                name: value for name, value in environment.items() if not name.startswith(provider)
            }
    return environment | dict(given)


def role_passwords(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name.removeprefix(_ROLE_PASSWORD).lower(): value
        for name, value in environment.items()
        if name.startswith(_ROLE_PASSWORD)
    }


def process_environment(shared: Mapping[str, str], program: Program | None, port: int) -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith("PAYONCE_")
    }
    environment |= program.local_environment if program else {}
    environment |= {name: value for name, value in shared.items() if not name.startswith(_NOT_FOR_PROCESSES)}
    environment |= {"PAYONCE_HOST": HOST, "PAYONCE_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    owner_url = environment.pop("PAYONCE_DATABASE_URL")
    if program and program.role:
        # With no password for the role, it logs in as the owner and then takes the role.
        password = role_passwords(shared).get(program.role)
        environment["PAYONCE_DATABASE_URL"] = (
            make_conninfo(owner_url, user=f"payonce_{program.role}", password=password)
            if password
            else owner_url
        )
    return environment


@contextmanager
def applied(environment: Mapping[str, str]) -> Iterator[None]:
    """Makes these this process's only PAYONCE_* variables for a while, so that settings load from them."""
    before = {name: os.environ.pop(name) for name in list(os.environ) if name.upper().startswith("PAYONCE_")}
    added = {name: value for name, value in environment.items() if name.startswith("PAYONCE_")}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        os.environ.update(before)
