"""Makes HTTP calls to a provider, and decides whether a failed call was "not sent" or is "unknown"."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import aiohttp
import httpx
from aiohttp.connector import Connection
from yarl import URL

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
    headers: Mapping[str, str]  # a name matches in upper or lower case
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
    """Calls one provider, with a time limit on each whole call. It never repeats a submission."""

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
        self._session: aiohttp.ClientSession | None = None  # it can be made only inside an event loop

    def _open_session(self) -> aiohttp.ClientSession:
        # Callers limit their own calls. Waiting here for a free connection would use up a payment's lease.
        connector = _CheckingTCPConnector(
            limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=httpx.create_ssl_context()
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # The timeout for connecting is the shorter one, because it proves that nothing was sent.
            timeout=aiohttp.ClientTimeout(connect=self._timeout_seconds / 2),
        )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()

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

        `path` must be percent-encoded already. Pass `lease_holds` with every request that can move money.
        """
        _current_call.set(_Call(lease_holds, may_repeat=method == "GET" and lease_holds is None))
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await self._exchange(method, path, headers, body)
        except _LeaseOver:
            return found(Outcome.NOT_SENT, Reason.LEASE_OVER)
        # We keep only the name of an error, because its text can quote the request's headers.
        except _NEVER_CONNECTED as error:
            return found(Outcome.NOT_SENT, Reason.UNREACHABLE, detail=type(error).__name__)
        except TimeoutError:
            return found(Outcome.UNKNOWN, Reason.TIMEOUT)
        except Exception as error:  # any other error may have come after the write
            return found(Outcome.UNKNOWN, Reason.CONNECTION_LOST, detail=type(error).__name__)

    async def _exchange(
        self, method: str, path: str, headers: Mapping[str, str] | None, body: bytes
    ) -> Reply | Finding:
        session, url = self._session or self._open_session(), URL(self._base_url + path, encoded=True)
        received = bytearray()
        async with session.request(
            method, url, headers=headers, data=body or None, allow_redirects=False
        ) as reply:
            while chunk := await reply.content.readany():
                received += chunk
                if len(received) > _MAX_REPLY_BYTES:
                    return found(Outcome.UNKNOWN, Reason.UNREADABLE, detail="The reply is too long.")
        return Reply(reply.status, reply.headers, bytes(received))
