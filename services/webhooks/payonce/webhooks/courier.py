"""One signed POST to a merchant's endpoint."""

import errno
import socket
import time
from datetime import datetime
from typing import Self

import aiohttp
from standardwebhooks.webhooks import Webhook

from payonce.schemas.base import Model, utc_now
from payonce.webhooks.addresses import is_allowed
from payonce.webhooks.settings import WebhookSettings


class Attempt(Model):
    """A line of the delivery log. It keeps nothing that the endpoint said but its status."""

    at: datetime
    duration_ms: int
    status_code: int | None = None
    error: str | None = None  # why there is no status code

    @property
    def succeeded(self) -> bool:
        return self.status_code is not None and 200 <= self.status_code < 300


class Courier:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(
            # The sender limits each endpoint. A shared limit would let dead ones hold up the rest.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=self._open_socket),
            timeout=aiohttp.ClientTimeout(total=settings.timeout_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            headers={"Content-Type": "application/json", "User-Agent": "Payonce"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def _open_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        """Sees the very address that is about to be connected to, so no later DNS answer can differ."""
        family, kind, protocol, _, address = target
        if not is_allowed(str(address[0]), allow_loopback=self._settings.allow_loopback):
            raise PermissionError(errno.EACCES, "not a public address")
        return socket.socket(family, kind, protocol)

    async def post(self, url: str, secret: str, message_id: str, body: str) -> Attempt:
        """Never raises for anything that the endpoint or the line does."""
        at, started = utc_now(), time.monotonic()
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": Webhook(secret).sign(message_id, at, body),
        }
        status_code = error = None
        try:
            async with self._session.post(
                url, data=body.encode(), headers=headers, allow_redirects=False
            ) as reply:
                status_code = reply.status
        except (aiohttp.ClientError, OSError, ValueError) as trouble:
            error = _name(trouble)
        duration_ms = round((time.monotonic() - started) * 1000)
        return Attempt(at=at, duration_ms=duration_ms, status_code=status_code, error=error)


def _name(trouble: Exception) -> str:
    match trouble:
        case TimeoutError():
            return "timeout"
        case aiohttp.ClientSSLError():
            return "tls_failed"
        case aiohttp.ClientConnectorDNSError():
            return "name_not_found"
        case aiohttp.ClientConnectorError(errno=errno.EACCES):
            return "address_not_allowed"
        case _:
            return "connection_failed"
