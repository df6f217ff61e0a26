"""A further connector with a simulator process of its own, such as a second M-Pesa app.

with second_app(tmp_path, "wages", KINDS='["payout"]') as wages:
    only_collections = {"PAYONCE_MPESA__KINDS": '["collection", "refund"]'}
    with throwaway(environment=wages.environment | only_collections) as stack:
        wages.simulator.fault("bad_credentials")  # the simulator at stack.simulator_url is not affected
"""

import os
import secrets
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx

from payonce.local.child import Child
from payonce.local.environment import SIMULATOR_REQUESTS_PER_SECOND
from payonce.local.folder import HOST, free_port
from payonce.local.simulators import provider_environment
from payonce.local.simulators.client import Simulator
from payonce.providers.settings import variable_prefix


@dataclass(frozen=True)
class SecondApp:
    name: str
    url: str
    environment: dict[str, str]  # give this to the stack; it includes PAYONCE_CONNECTORS
    simulator: Simulator  # the control API of this app alone
    process: Child  # to kill and start again

    def setting(self, name):
        return self.environment[variable_prefix(self.name) + name]


@contextmanager
def second_app(folder, name="wages", *, provider="mpesa", **settings):
    """Each of `settings` adds or replaces one of the connector's variables, as in `POOL="acme"`."""
    port, prefix = free_port(), variable_prefix(name)
    url = f"http://{HOST}:{port}"
    environment = provider_environment(url, secrets.token_hex(16), connector=name, provider=provider)
    settings = {"REQUESTS_PER_SECOND": SIMULATOR_REQUESTS_PER_SECOND} | settings
    environment |= {prefix + setting: str(value) for setting, value in settings.items()}

    def is_ready():
        try:
            return httpx.get(f"{url}/readyz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PAYONCE_")}
    arguments = ["--port", str(port), "--dir", str(folder / name), "--connector", name]
    process = Child(
        f"The simulator of {name}",
        [sys.executable, "-m", "payonce.local.simulators", *arguments],
        log=folder / f"{name}.log",
        is_ready=is_ready,
        environment=inherited | environment,
    )
    try:
        process.start()
        with closing(Simulator(url)) as simulator:
            yield SecondApp(name, url, environment, simulator, process)
    finally:
        process.kill()
