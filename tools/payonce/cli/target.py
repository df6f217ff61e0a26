"""Which deployment a command talks to: the one that the settings name, or else a local stack."""

import fcntl
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from payonce.runtime.errors import Fatal

if TYPE_CHECKING:
    from pydantic_settings import BaseSettings

    from payonce.client.http import Client

Dir = Annotated[
    Path | None,
    typer.Option("--dir", help="A local stack's folder; by default PAYONCE_DIR, or else .payonce."),
]
S = TypeVar("S", bound="BaseSettings")

_ADDRESSES = (
    "PAYONCE_INGEST_URL",
    "PAYONCE_RECOVERY_URL",
    "PAYONCE_LEDGER_URL",
    "PAYONCE_DATABASE_URL",
    "PAYONCE_KAFKA__BOOTSTRAP_SERVERS",
)


def stack_folder(given: Path | None) -> Path:
    return given or Path(os.environ.get("PAYONCE_DIR") or ".payonce")


def user_settings() -> dict[str, str]:
    """Returns the PAYONCE_* variables, including those that are given as files in PAYONCE_SECRETS_DIR."""
    from payonce.runtime.settings import EnvironmentSettings, load

    load(EnvironmentSettings)
    return {name: value for name, value in os.environ.items() if name.startswith("PAYONCE_") and value}


def is_stopped_stack(given: Path | None) -> bool:
    """Whether the command is aimed at a local stack's folder, and that stack is not running."""
    folder = stack_folder(given)
    addresses = [name for name in _ADDRESSES if name in user_settings()]
    if not (folder / "postgres").exists() or (addresses and given is None):
        return False
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    if addresses:  # otherwise the stack would start with that store instead of its own
        raise Fatal(f"The stack in {folder} is not running, and {addresses[0]} names another. Unset it.")
    return True


class Target:
    """The deployment that a command talks to. It never mixes the settings of two deployments.

    If the environment has an address that is not the local stack's, the local stack is not used, unless
    `--dir` names it. If the local stack is used, its settings are added to the environment, and the user's
    own settings win.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = stack_folder(folder)
        file = self._folder / "environment.json"
        local = json.loads(file.read_text()) if file.exists() else {}
        own = user_settings()
        self._other_addresses = [name for name in _ADDRESSES if name in own and own[name] != local.get(name)]
        if folder and not local:
            raise Fatal(f"No stack is running in {folder}. Start one with `payonce up --dir {folder}`.")
        self.is_local = bool(local) and (folder is not None or not self._other_addresses)
        if self.is_local:
            # If the user's settings name another deployment, none of them is meant for this stack.
            for name in own if self._other_addresses else ():
                del os.environ[name]
            os.environ.update(local if self._other_addresses else local | own)

    def ingest(self) -> "Client":
        """The merchant API."""
        return self._client("PAYONCE_INGEST_URL", "PAYONCE_MERCHANT_KEY")

    def recovery(self) -> "Client":
        return self._client("PAYONCE_RECOVERY_URL", "PAYONCE_OPERATOR_KEY")

    def ledger(self) -> "Client":
        return self._client("PAYONCE_LEDGER_URL", "PAYONCE_OPERATOR_KEY")

    def load(self, kind: type[S]) -> S:
        """Loads settings for a command that connects directly to Kafka, Postgres or a provider."""
        from payonce.runtime.settings import load

        self._require("PAYONCE_DATABASE_URL")
        return load(kind)

    def _client(self, url_setting: str, key_setting: str) -> "Client":
        from payonce.client.http import Client

        url, key = self._require(url_setting), self._require(key_setting).strip()
        if not url.startswith(("http://", "https://")):
            raise Fatal(f"{url_setting} must begin with https:// or http://.")
        if not (key.isascii() and key.isprintable()):
            raise Fatal(f"{key_setting} holds characters that no key has. Copy the key again.")
        return Client(url, key, key_setting=key_setting)

    def _require(self, name: str) -> str:
        if value := os.environ.get(name):
            return value
        if self.is_local:
            raise Fatal(f"The stack in {self._folder} has no {name}.")
        if self._other_addresses:
            raise Fatal(
                f"{self._other_addresses[0]} is set, so set {name} too, or name a local stack with --dir."
            )
        raise Fatal(f"No stack is running in {self._folder}. Start one with `payonce up`, or set {name}.")
