"""Loopback TCP proxies that can be cut or stalled."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, cast

import uvloop

from payonce.local.folder import HOST, free_port

State = Literal["up", "cut", "stall"]


@contextmanager
def proxy_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Yields the event loop for the proxies. It has its own thread, because starting a stack blocks."""
    loop = uvloop.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Proxy:
    """Forwards each connection to the next of `ports` that accepts it."""

    def __init__(self, loop: asyncio.AbstractEventLoop, ports: Sequence[int] = ()) -> None:
        self.ports = list(ports)
        self.port = free_port()
        self.state: State = "up"
        self.ends: set[_End] = set()
        self._loop = loop
        listen = loop.create_server(lambda: _ClientEnd(self), HOST, self.port, backlog=1024)
        asyncio.run_coroutine_threadsafe(listen, loop).result()

    def set(self, state: State) -> None:
        """A cut resets every connection. A stall holds what is sent, and delivers it when it ends."""

        async def change() -> None:
            self.state = state
            for end in list(self.ends):
                end.follow_state()

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()


class _End(asyncio.Protocol):
    """One of the two connections that the proxy joins."""

    def __init__(self, proxy: Proxy) -> None:
        self.proxy = proxy
        self.other: _End | None = None
        self._held = bytearray()
        self._lost = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.proxy.ends.add(self)

    def data_received(self, data: bytes) -> None:
        self._held += data
        self.follow_state()

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self.follow_state()

    def follow_state(self) -> None:
        if self.proxy.state == "cut":
            self.transport.abort()
            self.proxy.ends.discard(self)
        elif self.proxy.state == "up" and self.other:
            held, self._held = self._held, bytearray()
            if held and not self.other.transport.is_closing():
                self.other.transport.write(held)
            if self._lost:
                self.other.transport.close()
                self.proxy.ends.discard(self)


class _ClientEnd(_End):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        ports, loop = self.proxy.ports, asyncio.get_running_loop()
        ports[:] = ports[1:] + ports[:1]
        for port in ports.copy():
            with suppress(OSError):
                _, server_end = await loop.create_connection(lambda: _End(self.proxy), HOST, port)
                self.other, server_end.other = server_end, self
                self.follow_state()
                server_end.follow_state()
                if self not in self.proxy.ends:
                    server_end.transport.close()
                return
        self.transport.abort()
        self.proxy.ends.discard(self)
