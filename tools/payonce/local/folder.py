"""The folder that holds a local stack's data, logs, port numbers and secrets."""

import json
import os
import secrets
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"

# These ports are below the range that the system uses for outgoing connections. So an outgoing connection
# cannot take a server's port while that server is down.
_PORTS = range(15000, 32000)
_reserved: list[socket.socket] = []


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._ports: dict[str, int] = {}

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def port(self, name: str) -> int:
        """Returns the port that `name` had last time, or a new one if something else has taken it."""
        if name not in self._ports:
            port = self.recall("ports", name)
            self._ports[name] = port if port and _is_free(port) else free_port()
            _reserve(self._ports[name])
            self.remember("ports", name, self._ports[name])
        return self._ports[name]

    def secret(self, name: str) -> str:
        if not (secret := self.recall("secrets", name)):
            self.remember("secrets", name, secret := secrets.token_hex(16))
        return str(secret)

    def recall(self, kind: str, name: str) -> Any:
        return self._read(kind).get(name)

    def remember(self, kind: str, name: str, value: object) -> None:
        self.write(f"{kind}.json", self._read(kind) | {name: value})

    def write(self, name: str, content: object) -> None:
        """Writes a JSON file that only this user can read. A reader never sees it half written."""
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as file:
            print(json.dumps(content, indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        Path(file.name).replace(self.path / name)

    def delete(self, *, keep_logs: bool = False) -> None:
        for entry in self.path.iterdir():
            if entry.is_file():
                entry.unlink()
            elif not (keep_logs and entry.name == "logs"):
                shutil.rmtree(entry)
        if not keep_logs:
            self.path.rmdir()

    def _read(self, kind: str) -> dict[str, Any]:
        file = self.path / f"{kind}.json"
        return dict(json.loads(file.read_text())) if file.exists() else {}


def free_port() -> int:
    while not (_is_free(port := secrets.choice(_PORTS)) and _reserve(port)):
        pass
    return port


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _reserve(port: int) -> bool:
    """Binds the port number in UDP, so that other stacks do not choose it.

    The server may not start to listen on the TCP port until some seconds later.
    """
    marker = socket.socket(type=socket.SOCK_DGRAM)
    try:
        marker.bind((HOST, port))
    except OSError:
        marker.close()
        return False
    _reserved.append(marker)
    return True
