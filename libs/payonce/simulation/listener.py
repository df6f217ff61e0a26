"""The listening socket, which can refuse connections for a while."""

import asyncio
import socket

from aiohttp import web

HOST = "127.0.0.1"


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((HOST, port))
    return bound


class Listener:
    def __init__(self, port: int) -> None:
        self._socket = _bind(port)
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self._listening: asyncio.Server | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def open(self, server: web.Server) -> None:
        if self._listening is None:
            loop = asyncio.get_running_loop()
            self._listening = await loop.create_server(server, sock=self._socket, backlog=4096)

    def refuse(self, server: web.Server) -> None:
        """Refuses new connections, and closes each open one once it has been answered."""
        if self._listening is None:
            return
        self._listening.close()
        self._listening = None
        # A socket that is bound but not listening refuses connections, and keeps the port for us.
        self._socket = _bind(self.port)
        for connection in server.connections:
            if connection.transport and connection.transport.get_extra_info("sockname")[1] == self.port:
                connection.close()
                task = asyncio.create_task(connection.shutdown(None))
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)

    def close(self) -> None:
        if self._listening:
            self._listening.close()
        self._socket.close()
