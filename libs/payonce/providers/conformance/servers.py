"""Two small servers on loopback: a proxy that breaks requests, and a receiver for callbacks."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import urlsplit

import httpx

HOST = "127.0.0.1"
PATIENCE_SECONDS = 30  # for anything that should happen at once, even on a busy machine

_CONNECTION_HEADERS = ("connection", "content-length", "transfer-encoding")


class NetworkFault(StrEnum):
    """What goes wrong with one request. In all but the first, the provider has acted on it."""

    REQUEST_LOST = "request_lost"
    CONNECTION_CUT = "connection_cut"
    NO_REPLY = "no_reply"
    HALF_A_REPLY = "half_a_reply"
    GARBAGE = "garbage"
    EMPTY_OBJECT = "empty_object"
    SERVER_ERROR = "server_error"
    GATEWAY_ERROR = "gateway_error"


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    headers: httpx.Headers  # names are not case-sensitive, as in ingest
    body: bytes


@dataclass(frozen=True)
class _HttpReply:
    status: int
    body: bytes
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)
    missing_bytes: int = 0  # promised in Content-Length, and never sent


_FALSE_REPLIES = {
    NetworkFault.GARBAGE: _HttpReply(200, b"\xff\x00<not what you expected"),
    NetworkFault.EMPTY_OBJECT: _HttpReply(200, b"{}"),
    NetworkFault.SERVER_ERROR: _HttpReply(500, b'{"error": "Internal Server Error"}'),
    NetworkFault.GATEWAY_ERROR: _HttpReply(503, b"<h1>Unavailable</h1>", (("Content-Type", "text/html"),)),
}


class _Handler(BaseHTTPRequestHandler):
    server: "_Server"
    # Connections stay open, because some HTTP clients silently repeat a request if a reused one is cut.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(
            HttpRequest(self.command, self.path, httpx.Headers(self.headers.items()), body)
        )
        self.close_connection |= reply is None or reply.missing_bytes > 0
        if reply is None:
            return
        self.send_response_only(reply.status)
        for name, value in reply.headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply.body) + reply.missing_bytes))
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client that has given up is expected here
            super().handle()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}"

    def answer(self, request: HttpRequest) -> _HttpReply | None:
        """Returns None to close the connection with no reply."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class CallbackReceiver(_Server):
    """Stands in for ingest, and keeps every request."""

    def __init__(self) -> None:
        super().__init__()
        self.requests: list[HttpRequest] = []

    def answer(self, request: HttpRequest) -> _HttpReply:
        self.requests.append(request)
        return _HttpReply(200, b"{}")


@dataclass
class PlannedFault:
    fault: NetworkFault
    requests_to_skip: int
    happened: bool = False


class FaultProxy(_Server):
    """Passes requests on to a simulator, and can break one of them."""

    def __init__(self, simulator_url: str) -> None:
        super().__init__()
        self._simulator = urlsplit(simulator_url)
        self.url += self._simulator.path
        self._changed = threading.Condition()
        self._planned: PlannedFault | None = None
        self._forwarding = 0

    @contextmanager
    def breaking(self, fault: NetworkFault, requests_to_skip: int = 0) -> Iterator[PlannedFault]:
        """Breaks one request in this block. A repeat of it gets through, so that a second payment shows."""
        self._planned = planned = PlannedFault(fault, requests_to_skip)
        try:
            yield planned
        finally:
            with self._changed:
                self._planned = None
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._forwarding, PATIENCE_SECONDS)

    def answer(self, request: HttpRequest) -> _HttpReply | None:
        planned = self._take_fault()
        if planned is None:
            return self._forward(request)
        if planned.fault is NetworkFault.REQUEST_LOST:
            return None
        reply = self._forward(request)
        if planned.fault is NetworkFault.NO_REPLY:
            with self._changed:
                self._changed.wait_for(lambda: self._planned is not planned)
        if planned.fault is NetworkFault.HALF_A_REPLY:
            half = len(reply.body) // 2
            return _HttpReply(reply.status, reply.body[:half], reply.headers, len(reply.body) - half)
        return _FALSE_REPLIES.get(planned.fault)

    def _take_fault(self) -> PlannedFault | None:
        with self._changed:
            planned = self._planned
            if planned is None or planned.happened:
                return None
            planned.happened = planned.requests_to_skip == 0
            planned.requests_to_skip -= 1
            return planned if planned.happened else None

    def _forward(self, request: HttpRequest) -> _HttpReply:
        with self._changed:
            self._forwarding += 1
        try:
            with closing(HTTPConnection(self._simulator.netloc, timeout=PATIENCE_SECONDS)) as connection:
                connection.request(request.method, request.path, request.body, dict(request.headers))
                reply = connection.getresponse()
                headers = (pair for pair in reply.getheaders() if pair[0].lower() not in _CONNECTION_HEADERS)
                return _HttpReply(reply.status, reply.read(), tuple(headers))
        finally:
            with self._changed:
                self._forwarding -= 1
                self._changed.notify_all()


@contextmanager
def closed_port() -> Iterator[str]:
    """Yields a URL at which every connection is refused. We hold the port, so no other program can."""
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        yield f"http://{HOST}:{unused.getsockname()[1]}"
