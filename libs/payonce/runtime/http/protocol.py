"""Limits the size of a request's headers, and the time that a client may take to send a request.

uvicorn's httptools parser has neither limit. A middleware cannot add them, because it sees a request only
after all its headers have arrived.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from payonce.runtime.http.problems import MEDIA_TYPE, Problem

MAX_HEADER_BYTES = 64 * 1024
READ_TIMEOUT_SECONDS = 30
# Each part of a body extends the deadline at this rate, but never to more than READ_TIMEOUT_SECONDS from now.
# So a slow, steady upload can take as long as it needs, but a client cannot keep a socket open by sending a
# byte now and then.
SLOWEST_BYTES_PER_SECOND = 500


class LimitedProtocol(HttpToolsProtocol):
    """Handles one connection. The deadline applies only while the server is waiting for the client."""

    _deadline: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._receiving = False
        # How many more bytes may arrive outside the body. This also limits a chunked body's trailers.
        self._header_bytes_left = MAX_HEADER_BYTES
        self._set_deadline(READ_TIMEOUT_SECONDS)
        self._timer = self.loop.call_at(self._deadline, self._check_deadline)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            part, data = data[: self._header_bytes_left], data[self._header_bytes_left :]
            self._header_bytes_left -= len(part)
            super().data_received(part)
            if not self._header_bytes_left:
                detail = f"The URL and headers must be at most {MAX_HEADER_BYTES:,} bytes together."
                self._close_with(Problem(431, "headers_too_large", detail))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving = True
        self._set_deadline(READ_TIMEOUT_SECONDS)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._header_bytes_left = MAX_HEADER_BYTES

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes_left = MAX_HEADER_BYTES
        # If we have already answered, the rest of the body is discarded and does not extend the deadline.
        if not self.cycle.response_complete:
            earned = self._deadline + len(body) / SLOWEST_BYTES_PER_SECOND
            self._deadline = min(earned, self.loop.time() + READ_TIMEOUT_SECONDS)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving = False
        self._header_bytes_left = MAX_HEADER_BYTES
        self._set_deadline(self.timeout_keep_alive)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        # uvicorn has an idle timer too, but any byte cancels it, even a blank line.
        self._set_deadline(READ_TIMEOUT_SECONDS if self._receiving else self.timeout_keep_alive)

    def _set_deadline(self, seconds: float) -> None:
        self._deadline = self.loop.time() + seconds

    def _check_deadline(self) -> None:
        """One timer serves the whole connection, which is cheaper than setting one for each request."""
        if self._client_is_waiting():
            self._set_deadline(READ_TIMEOUT_SECONDS)
        if (left := self._deadline - self.loop.time()) > 0:
            self._timer = self.loop.call_later(min(left, READ_TIMEOUT_SECONDS), self._check_deadline)
        else:
            detail = "The request arrived too slowly, and did nothing. Send it again unchanged."
            self._close_with(Problem(408, "request_timeout", detail))

    def _client_is_waiting(self) -> bool:
        """True during a long poll or a download, and while the server is not ready for more of a body."""
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            return False
        return not cycle.more_body or cycle.waiting_for_100_continue or self.flow.read_paused

    def _close_with(self, problem: Problem) -> None:
        if self._is_unanswered() and not self.transport.is_closing():
            body = problem.body()
            self.transport.write(
                f"HTTP/1.1 {problem.status_code} {problem.title}\r\ncontent-type: {MEDIA_TYPE}\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n\r\n{body}".encode()
            )
        self.transport.close()

    def _is_unanswered(self) -> bool:
        """Whether the client would read our next reply as the answer to the request that it is sending."""
        if not self._receiving or self.pipeline:
            return False
        if self.cycle is None:
            return True
        in_body = self.cycle.scope is self.scope
        return not self.cycle.response_started if in_body else self.cycle.response_complete
