"""Makes HTTP calls to a provider, and decides whether a failed call was "not sent" or is "unknown".

The aiohttp transport raises `httpx.ConnectError` even if the server read the request before the connection
was cut. If we took that for "not sent", we could pay twice. So we look at the error's cause instead.
"""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from payonce.providers.findings import Reason, found
from payonce.schemas.evidence import Finding, Outcome

# The connection was refused, had no route, or failed in DNS or TLS, or it was not made in time.
_NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)

# If we write to a connection that the server has just closed, the outcome is unknown. Most servers keep
# an idle connection for 5 seconds or more, so we close it before they do.
_KEEP_ALIVE_SECONDS = 2
_MAX_REPLY_BYTES = 4 * 2**20


@dataclass
class _Call:
    lease_holds: Callable[[], bool] | None
    may_repeat: bool
    connected: bool = False


_current_call: ContextVar[_Call] = ContextVar("current_call")


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


class _LeaseOver(Exception):
    pass


class _CheckingTCPConnector(aiohttp.TCPConnector):
    """Makes the last checks before aiohttp writes a request."""

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        call = _current_call.get()
        # If a connection is cut, aiohttp silently sends a GET, PUT or DELETE again. That could pay twice.
        # If the second try could not connect, we would also report "not sent" for a request that was sent.
        if call.connected and not call.may_repeat:
            raise aiohttp.ServerDisconnectedError
        connection = await super().connect(*args, **kwargs)
        call.connected = True
        # Connecting can take seconds, so the lease is checked afterwards.
        if call.lease_holds and not call.lease_holds():
            connection.close()
            raise _LeaseOver
        return connection


class Transport:
    """Calls one provider, with a time limit on each whole call. It never repeats a submission.

    Requests go straight to httpx's transport. `AsyncClient` would add redirects, cookies and
    authentication flows, which we do not want and which cost CPU on every payment.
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
        # The timeout for connecting is the shorter one, because it proves that nothing was sent.
        self._extensions = {"timeout": {"connect": timeout_seconds / 2}}
        self._url = lru_cache(maxsize=16)(httpx.URL)
        self._transport = AiohttpTransport(client=self._open_session)

    def _open_session(self) -> aiohttp.ClientSession:
        # Callers limit their own calls. Waiting here for a free connection would use up a payment's lease.
        connector = _CheckingTCPConnector(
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
        """Returns the whole reply, or a `not_sent` or `unknown` finding that says why there is none.

        Pass `lease_holds` with every request that can move money.
        """
        # Given a stream, httpx leaves Host and Content-Length to aiohttp instead of working them out too.
        request = httpx.Request(
            method,
            self._url(self._base_url + path),
            headers=headers,
            stream=httpx.ByteStream(body),
            extensions=self._extensions,
        )
        request.read()
        _current_call.set(_Call(lease_holds, may_repeat=method == "GET" and lease_holds is None))
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await self._exchange(request)
        except _LeaseOver:
            return found(Outcome.NOT_SENT, Reason.LEASE_OVER)
        except TimeoutError:
            return found(Outcome.UNKNOWN, Reason.TIMEOUT)
        except Exception as error:  # any error that we do not recognise may have come after the write
            # We keep only the name of the cause, because its text can quote the request's headers.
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
