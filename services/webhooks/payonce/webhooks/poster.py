"""Signs one webhook and posts it to a merchant's endpoint."""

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


class DeliveryAttempt(Model):
    """One line of the delivery log. Of the endpoint's reply, it keeps only the status code."""

    at: datetime
    duration_ms: int
    status_code: int | None = None
    error: str | None = None  # why there is no status code

    @property
    def succeeded(self) -> bool:
        return self.status_code is not None and 200 <= self.status_code < 300


class Poster:
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(
            # The sender limits each endpoint. With a shared limit, dead endpoints would block the rest.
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
        """Checks the address after the DNS lookup, so a name that changes its address cannot get past."""
        family, kind, protocol, _, address = target
        if not is_allowed(str(address[0]), allow_loopback=self._settings.allow_loopback):
            raise PermissionError(errno.EACCES, "not a public address")
        return socket.socket(family, kind, protocol)

    async def post(self, url: str, secret: str, message_id: str, body: str) -> DeliveryAttempt:
        """A failure of the endpoint or the network is returned in the attempt, and never raised."""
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
        except (aiohttp.ClientError, OSError, ValueError) as failure:
            error = _error_code(failure)
        duration_ms = round((time.monotonic() - started) * 1000)
        return DeliveryAttempt(at=at, duration_ms=duration_ms, status_code=status_code, error=error)


def _error_code(failure: Exception) -> str:
    match failure:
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
