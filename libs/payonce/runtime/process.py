"""Runs one process: starts its loops, tracks its readiness and stops it in order."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NoReturn, Self, TypeVar

import uvloop
from prometheus_client import Counter

from payonce.runtime.errors import Fatal, Outage
from payonce.runtime.settings import Settings, load
from payonce.runtime.telemetry import configure_logs, log

T = TypeVar("T")
Work = Callable[[], Awaitable[object]]

_OUTAGES = Counter("payonce_outages_total", "Times that a loop had to wait for a store", ["loop"])
_LONGEST_BACKOFF_SECONDS = 1.0
_LARGE_BATCH = 12  # records in one batch
_GATHER_SECONDS_EACH = 0.002
_LONGEST_GATHER_SECONDS = 0.06


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Returns when the event is set or the time is up, whichever is first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def let_work_gather(handled: int, *, full: bool = False) -> None:
    """Waits briefly after a large batch, so that more work can share the next transaction's fixed cost.

    It does not wait after a small batch, because latency then matters more. It does not wait after a `full`
    batch either, because more work is already waiting.
    """
    if handled >= _LARGE_BATCH and not full:
        await asyncio.sleep(min(handled * _GATHER_SECONDS_EACH, _LONGEST_GATHER_SECONDS))


class Process:
    """When its `async with` block ends, it stops the loops and then closes what `enter` opened."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self.stopping = asyncio.Event()
        self.readiness: dict[str, bool] = {}
        self.warnings: dict[str, str] = {}  # the warnings that `payonce status` shows, by subject
        self._resources = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._finishing: list[asyncio.Task[None]] = []
        self._crash: BaseException | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stopping.set()
        # The other loops keep running during this wait, because an unfinished claim needs the publisher.
        if self._finishing:
            await asyncio.wait(self._finishing, timeout=self.settings.lease_seconds + 5)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)
        await self._resources.aclose()
        if self._crash:
            raise self._crash

    async def enter(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Opens something for as long as the process runs."""
        return await self._resources.enter_async_context(resource)

    def keep_running(self, name: str, work: Work, *, pause: float = 0, finish: bool = False) -> None:
        """Calls `work` in a loop, with `pause` seconds between calls.

        After an Outage, the loop waits and tries again. Any other error stops the process. When the process
        stops, it cancels `work`. If `finish` is set, it first waits for `work` to return.
        """
        task = asyncio.create_task(self._repeat(name, work, pause, finish), name=name)
        task.add_done_callback(self._stop_if_crashed)
        self._tasks.append(task)
        if finish:
            self._finishing.append(task)

    async def _repeat(self, name: str, work: Work, pause: float, finish: bool) -> None:
        backoff, last_outage, cause = 0.0, 0.0, ""
        while not (finish and self.stopping.is_set()):
            try:
                await work()
            except Outage as outage:
                _OUTAGES.labels(name).inc()
                again = time.monotonic() - last_outage < 5 * _LONGEST_BACKOFF_SECONDS
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS) if again else 0.05
                last_outage = time.monotonic()
                # Log again when the cause changes. A temporary cause is often followed by a lasting one, such
                # as a missing permission.
                if not again or str(outage) != cause:
                    cause = str(outage)
                    log.warning("waiting out an outage", loop=name, cause=cause)
                await asyncio.sleep(backoff)
            else:
                await asyncio.sleep(pause)

    def _stop_if_crashed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception():
            self._crash = self._crash or task.exception()
            self.stopping.set()


def allow_many_sockets() -> None:
    """Raises the limit on open files. Each call in flight needs a socket, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = 10_240 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def run(name: str, serve: Callable[[Process], Awaitable[None]]) -> NoReturn:
    """Calls `serve` to set the process up, and then runs it until SIGINT, SIGTERM or a crash."""
    settings = load(Settings)
    configure_logs(name, settings.log_level)
    allow_many_sockets()

    async def main() -> int:
        async with Process(name, settings) as process:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, process.stopping.set)
            # A batch creates thousands of short-lived objects. By default, Python would run the garbage
            # collector after every 700 of them.
            gc.set_threshold(50_000)
            await serve(process)
            gc.freeze()
            log.info("started")
            await process.stopping.wait()
        log.info("stopped")
        return 0

    code = 1
    try:
        code = asyncio.Runner(loop_factory=uvloop.new_event_loop).run(main())
    except Fatal as error:
        log.error("cannot go on", cause=str(error))
    except Exception:
        log.exception("crashed")
    sys.stdout.flush()
    # A normal exit waits for every thread, and a Kafka client's thread may be waiting for a broker that is
    # down.
    os._exit(code)
