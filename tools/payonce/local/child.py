"""One program that the local stack runs, and can stop, kill and start again."""

import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGTERM, Signals
from typing import Self

import psutil

from payonce.local import reaper
from payonce.runtime.errors import Fatal

# Only a badly overloaded machine reaches this limit. If a program exits, we notice it at once.
START_SECONDS = 120
STOP_SECONDS = 45  # longer than a call to a provider can take with the default lease

_reaper_lock = threading.Lock()


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        is_ready: Callable[[], bool],
        environment: Mapping[str, str] | None = None,
        stop_signal: Signals = SIGTERM,
        orphan_signal: Signals = SIGKILL,
    ) -> None:
        self.name = name
        self.log = log
        self.environment = None if environment is None else dict(environment)
        self._command = command
        self._is_ready = is_ready
        self._stop_signal = stop_signal
        self._orphan_signal = orphan_signal
        self._process: subprocess.Popen[bytes] | None = None
        self._log_offset = 0
        self._should_run = False
        self._lock = threading.RLock()

    @property
    def pid(self) -> int | None:
        """The process id, or None if the program is not running."""
        process = self._process
        return process.pid if process and process.poll() is None else None

    def output(self) -> str:
        """Returns what the program has logged since it last started."""
        with self.log.open("rb") as file:
            file.seek(self._log_offset)
            return file.read().decode(errors="replace")

    def start(self, *, wait: bool = True) -> None:
        with self._lock:
            self._should_run = True
            if self.pid is None:
                self._spawn()
        if wait:
            wait_until_ready([self])

    def is_ready(self) -> bool:
        return self.pid is not None and self._is_ready()

    def revive(self) -> int | None:
        """Restarts the program if it ended without `stop` or `kill`, and returns its exit status."""
        with self._lock:
            status = self._process.poll() if self._should_run and self._process else None
            if status is not None:
                self._spawn()
            return status

    def signal(self, number: Signals) -> None:
        """Sends a signal. If the signal ends the program, that counts as a crash."""
        if process := self._process:
            process.send_signal(number)

    def ask_to_stop(self) -> None:
        with self._lock:
            if self._should_run:
                self._should_run = False
                self.signal(self._stop_signal)
                self.signal(SIGCONT)

    def stop(self, seconds: float = STOP_SECONDS) -> int | None:
        """Lets the program finish its work and exit, and returns its exit status."""
        self.ask_to_stop()
        if process := self._process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        self.kill()
        return process.returncode if process else None

    def kill(self) -> None:
        """Sends SIGKILL to the program and all its child processes. It stays down until `start`."""
        with self._lock:
            self._should_run = False
            if pid := self.pid:
                _kill_process_tree(pid)
            self._forget()

    def _spawn(self) -> None:
        self._forget()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_offset = log.tell()
            # Start it in a new Unix session. Ctrl-C then reaches only this process, which stops the programs
            # in the right order.
            self._process = subprocess.Popen(
                self._command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        _tell_reaper(f"{self._process.pid} {self._orphan_signal.value}")

    def _forget(self) -> None:
        if process := self._process:
            process.wait()
            _tell_reaper(str(process.pid))
            self._process = None


class Store(ABC):
    """A server that runs for the length of a `with` block. A failed start leaves nothing running."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...


def wait_until_ready(children: Sequence[Child], *, revived: bool = False) -> None:
    """Waits until all the programs are ready, and raises Fatal as soon as one of them exits.

    Set `revived` if a supervisor restarts them. Then an exit does not end the wait.
    """
    deadline = time.monotonic() + START_SECONDS
    while children := [child for child in children if not child.is_ready()]:
        for child in children:
            if (child.pid is None and not revived) or time.monotonic() > deadline:
                last_line = child.output().strip().rpartition("\n")[2][-300:]  # the cause is at the end
                raise Fatal(f"{child.name} did not start: {last_line} (see {child.log})")
        time.sleep(0.1)


def stop_together(children: Sequence[Child]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.stop(max(deadline - time.monotonic(), 0))


def _kill_process_tree(pid: int) -> None:
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        parent.suspend()  # so that it cannot start a new child after we list them
        family = [*parent.children(recursive=True), parent]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    # Postgres will not start while one of its old processes is still attached to the shared memory.
    for member in family[:-1]:
        with suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


@cache
def _reaper() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-IS", reaper.__file__]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, bufsize=0, start_new_session=True
    )


def _tell_reaper(line: str) -> None:
    with _reaper_lock, suppress(BrokenPipeError):
        if pipe := _reaper().stdin:
            pipe.write(f"{line}\n".encode())
