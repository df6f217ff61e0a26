"""Keeps a set of programs running, and lets a test or a drill break any of them by name."""

import threading
import time
from collections.abc import Callable
from signal import Signals

from payonce.local.child import Child, wait_until_ready

RESTART_INTERVAL_SECONDS = 2  # so that a program that cannot start does not use a whole core


class Supervisor:
    def __init__(self, report: Callable[[str], None]) -> None:
        self.children: dict[str, Child] = {}
        self.crashes: list[tuple[str, int]] = []  # the name and exit status, negative for a signal
        self._report = report
        self._closing = threading.Event()
        self._watcher: threading.Thread | None = None

    @property
    def pids(self) -> dict[str, int]:
        return {name: pid for name, child in self.children.items() if (pid := child.pid)}

    def start(self, *names: str, wait: bool = True) -> None:
        """Starts the named programs that are down. With `wait`, it returns when all of them are ready."""
        for name in names:
            self.children[name].start(wait=False)
        if wait:
            wait_until_ready([self.children[name] for name in names], revived=self._watcher is not None)

    def stop(self, name: str) -> int | None:
        """Stops a program cleanly, and returns its exit status. It stays down until `start`."""
        return self.children[name].stop()

    def kill(self, name: str) -> None:
        """Sends SIGKILL to a program. It stays down until `start`."""
        self.children[name].kill()

    def restart(self, name: str) -> None:
        self.stop(name)
        self.start(name)

    def signal(self, name: str, number: Signals) -> None:
        """Sends a signal to a program. If the program dies, it is restarted as after any crash."""
        self.children[name].signal(number)

    def log(self, name: str) -> str:
        return self.children[name].log.read_text(errors="replace")

    def _watch(self, on_change: Callable[[], None]) -> None:
        self._watcher = threading.Thread(target=self._revive, args=[on_change], daemon=True)
        self._watcher.start()

    def _stop_watching(self) -> None:
        self._closing.set()
        if self._watcher:
            self._watcher.join()

    def _revive(self, on_change: Callable[[], None]) -> None:
        last_pids: dict[str, int] = {}
        not_before: dict[str, float] = {}
        while not self._closing.wait(0.1):
            for name, child in self.children.items():
                if time.monotonic() >= not_before.get(name, 0) and (status := child.revive()) is not None:
                    not_before[name] = time.monotonic() + RESTART_INTERVAL_SECONDS
                    self.crashes.append((name, status))
                    self._report(f"{name} ended with status {status}; starting it again. See {child.log}")
            if (pids := self.pids) != last_pids:
                last_pids = pids
                on_change()
