"""The settings that a local stack gives to its processes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from payonce.client.http import is_loopback
from payonce.local.folder import HOST
from payonce.local.processes import Program
from payonce.local.provider_secrets import without_provider_secrets
from payonce.local.simulators import provider_environment
from payonce.providers.registry import all_connectors
from payonce.providers.settings import variable_prefix

SIMULATOR_REQUESTS_PER_SECOND = 10_000

_ROLE_PASSWORD = "PAYONCE_ROLE_PASSWORDS__"
_NOT_FOR_PROCESSES = (_ROLE_PASSWORD, "PAYONCE_SECRETS_DIR", "PAYONCE_MERCHANT_KEY", "PAYONCE_OPERATOR_KEY")


def shared_environment(
    own: Mapping[str, str], given: Mapping[str, str], simulator_url: str, simulator_secret: str
) -> dict[str, str]:
    """Combines the simulators' settings, the stack's `own` and those `given` by the user, which win.

    Raises Fatal if the settings of a connector are wrong.
    """
    # A real provider must never be sent a simulator's credentials.
    simulated = {
        name: value
        for name, value in provider_environment(simulator_url, simulator_secret).items()
        if _is_local(given.get(f"{name.partition('__')[0]}__BASE_URL", simulator_url))
    }
    environment = {**simulated, **own, **given}
    with applied(environment):
        connectors = all_connectors()
    for name, connector in connectors.items():
        settings = connector.settings
        if _is_local(settings.base_url) and "requests_per_second" not in settings.model_fields_set:
            environment[f"{variable_prefix(name)}REQUESTS_PER_SECOND"] = str(SIMULATOR_REQUESTS_PER_SECOND)
    return environment


def _is_local(url: str | None) -> bool:
    try:
        return is_loopback(url or "")
    except ValueError:  # such as an unclosed bracket
        return False


def role_passwords(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name.removeprefix(_ROLE_PASSWORD).lower(): value
        for name, value in environment.items()
        if name.startswith(_ROLE_PASSWORD)
    }


def process_environment(shared: Mapping[str, str], program: Program | None, port: int) -> dict[str, str]:
    """The environment of one process. Pass no program for the simulator, which checks every credential."""
    if program and not program.needs_provider_secrets:
        shared = without_provider_secrets(shared)
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith("PAYONCE_")
    }
    environment |= program.local_environment if program else {}
    environment |= {name: value for name, value in shared.items() if not name.startswith(_NOT_FOR_PROCESSES)}
    environment |= {"PAYONCE_HOST": HOST, "PAYONCE_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    owner_url = environment.pop("PAYONCE_DATABASE_URL")
    if program and program.role:
        # If the role has no password, the process logs in as the owner and then switches to the role.
        password = role_passwords(shared).get(program.role)
        environment["PAYONCE_DATABASE_URL"] = (
            make_conninfo(owner_url, user=f"payonce_{program.role}", password=password)
            if password
            else owner_url
        )
    return environment


@contextmanager
def applied(environment: Mapping[str, str]) -> Iterator[None]:
    """Replaces this process's PAYONCE_* variables for the block, so that settings load from `environment`."""
    before = {name: os.environ.pop(name) for name in list(os.environ) if name.upper().startswith("PAYONCE_")}
    added = {name: value for name, value in environment.items() if name.startswith("PAYONCE_")}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        os.environ.update(before)
