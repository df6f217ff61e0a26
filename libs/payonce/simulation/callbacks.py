"""Sends the providers' callbacks. It sends them only to this machine."""

import asyncio
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
from yarl import URL

from payonce.schemas.base import utc_now
from payonce.simulation.history import History, SentCallback


@dataclass(frozen=True)
class Callback:
    payment_id: str | None
    url: str
    body: bytes
    retries: int = 0
    headers: Callable[[], dict[str, str]] = dict  # called for each try, because a signature has a date
    method: str = "POST"


def is_loopback(url: str) -> bool:
    try:
        host = URL(url).host or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class CallbackSender:
    def __init__(self, history: History) -> None:
        self._history = history
        self._session = aiohttp.ClientSession(
            # A callback sent on a connection that the receiver is closing would be lost, so we close first.
            connector=aiohttp.TCPConnector(limit=200, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=15),
            headers={"Content-Type": "application/json"},
        )

    async def send(self, callback: Callback) -> None:
        allowed = is_loopback(callback.url)
        for tries in range(1 + callback.retries if allowed else 1):
            if tries:
                await asyncio.sleep(0.1 * 2**tries)
            status = await self._request(callback) if allowed else None
            self._history.callbacks.append(
                SentCallback(
                    payment_id=callback.payment_id,
                    at=utc_now(),
                    url=callback.url,
                    body=callback.body.decode(errors="replace"),
                    status=status,
                )
            )
            if status and status < 300:
                return

    async def _request(self, callback: Callback) -> int | None:
        try:
            async with self._session.request(
                callback.method,
                callback.url,
                data=callback.body,
                headers=callback.headers(),
                allow_redirects=False,
            ) as response:
                await response.read()
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def close(self) -> None:
        await self._session.close()
