"""The one way out to a provider, and the one place that may call a request "not sent".

The aiohttp transport raises `httpx.ConnectError` even for a request that the server read before the
line was cut. Believing it would pay twice, so the judgement rests on the error's cause instead.
"""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple, cast

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from payonce.providers.findings import Reason, found
from payonce.schemas.evidence import Finding, Outcome

# Refused, no route, no such name, a failed TLS handshake; or no connection in time.
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)

# Writing to a connection that the server has just closed makes an unknown outcome. Servers commonly
# wait 5 s or more, so we hang up first.
_KEEP_ALIVE_SECONDS = 2
_MAX_REPLY_BYTES = 4 * 2**20

_lease_holds: ContextVar[Callable[[], bool] | None] = ContextVar("lease_holds")


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


class _LeaseOver(Exception):
    pass


class _LeaseCheckingConnector(aiohttp.TCPConnector):
    """Connecting can take seconds, so the lease is checked after it, with only the write left."""

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(*args, **kwargs)
        lease_holds = _lease_holds.get()
        if lease_holds and not lease_holds():
            connection.close()
            raise _LeaseOver
        return connection


class Transport:
    """Calls one provider under a total deadline. It follows no redirect and never repeats a POST.

    Requests go straight to httpx's transport: `AsyncClient` would add redirects, cookies and
    authentication flows, which are unwanted here and cost CPU on every payment.
    """

    def __init__(
        self, base_url: str, timeout_seconds: float, headers: Mapping[str, str] | None = None
    ) -> None:
        self._base_url = base_url.rstrip("/")
        self._timeout_seconds = timeout_seconds
        self._headers = {
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
            "User-Agent": "payonce",
            **(headers or {}),
        }
        # Connecting gives up first, because that timeout proves that nothing was sent.
        self._extensions = {"timeout": {"connect": timeout_seconds / 2}}
        self._url = lru_cache(maxsize=16)(httpx.URL)
        self._transport = AiohttpTransport(client=self._open_session)

    def _open_session(self) -> aiohttp.ClientSession:
        # No limit here: callers bound their calls, and a queue would spend a payment's lease.
        connector = _LeaseCheckingConnector(
            limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=self._transport.ssl_context
        )
        return aiohttp.ClientSession(
            connector=connector, headers=self._headers, cookie_jar=aiohttp.DummyCookieJar()
        )

    async def close(self) -> None:
        await self._transport.aclose()

    async def send(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
        lease_holds: Callable[[], bool] | None = None,
    ) -> Reply | Finding:
        """The whole reply, or else a `not_sent` or `unknown` finding that says why there is none."""
        # Given a stream, httpx leaves Host and Content-Length to aiohttp instead of working them out too.
        request = httpx.Request(
            method,
            self._url(self._base_url + path),
            headers=headers,
            stream=httpx.ByteStream(body),
            extensions=self._extensions,
        )
        request.read()
        _lease_holds.set(lease_holds)
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await self._exchange(request)
        except _LeaseOver:
            return found(Outcome.NOT_SENT, Reason.LEASE_OVER)
        except TimeoutError:
            return found(Outcome.UNKNOWN, Reason.TIMEOUT)
        except Exception as error:  # whatever is not listed may have happened after the write
            # Only the cause's name is kept: its text can quote the request's headers.
            cause = type(error.__cause__ or error).__name__
            if isinstance(error, httpx.TransportError) and isinstance(error.__cause__, _NEVER_CONNECTED):
                return found(Outcome.NOT_SENT, Reason.UNREACHABLE, detail=cause)
            return found(Outcome.UNKNOWN, Reason.CONNECTION_LOST, detail=cause)

    async def _exchange(self, request: httpx.Request) -> Reply | Finding:
        response = await self._transport.handle_async_request(request)
        body = bytearray()
        try:
            async for chunk in cast(AsyncIterable[bytes], response.stream):
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    return found(Outcome.UNKNOWN, Reason.UNREADABLE, detail="The reply is too long.")
        finally:
            await response.aclose()
        return Reply(response.status_code, response.headers, bytes(body))
