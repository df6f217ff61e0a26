"""Shares one access token among all copies, because each new token makes the previous one invalid."""

import asyncio
import re
import time
import uuid
from base64 import b64encode

from payonce.mpesa.replies import read_error
from payonce.providers.documents import parse
from payonce.providers.findings import FAULT_PAUSE_SECONDS, Reason, found, label
from payonce.providers.transport import Transport
from payonce.runtime.database import FROZEN_AFTER_SECONDS, Database, execute, fetch_one, load_queries
from payonce.runtime.errors import Outage
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.ids import derive_id

_SQL = load_queries("payonce.mpesa", "tokens")

_USUAL_LIFE_SECONDS = 3599
_SHARE_OF_LIFE_USED = 0.9
_POLL_SECONDS = 0.05


class SharedToken:
    """Keeps the token in memory and in `providers.tokens`. A copy claims that row before it fetches a token.

    The claim is an expiry time in the row, and not a lock. So no transaction is open during the call, and
    a frozen copy delays the others only until its claim expires.
    """

    def __init__(
        self,
        transport: Transport,
        database: Database,
        consumer_key: str,
        consumer_secret: str,
        *,
        claim_seconds: float = FROZEN_AFTER_SECONDS,
    ) -> None:
        self._transport = transport
        self._database = database
        self._app = derive_id("daraja app", consumer_key)
        self._login = "Basic " + b64encode(f"{consumer_key}:{consumer_secret}".encode()).decode()
        self._claim_seconds = claim_seconds
        self._token: str | None = None
        self._refresh_at = 0.0
        self._rejected: str | None = None
        self._no_replacing_until = 0.0
        self._renewal: asyncio.Task[str | Finding] | None = None

    async def get(self) -> str | Finding:
        """Returns a token, or a `not_sent` finding that says why there is none."""
        if self._token and time.monotonic() < self._refresh_at:
            return self._token
        # All waiting calls share one renewal. Otherwise each of them would repeat a renewal that fails.
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        return await asyncio.shield(self._renewal)

    def reject(self, token: str) -> None:
        """Records that Daraja rejected this token, so that the next `get` looks for another."""
        if token == self._token:
            self._token, self._rejected = None, token

    def stop_replacing(self) -> None:
        """Stops fetching tokens for a while, because a new token was rejected too.

        That happens if the app lacks a product. Each further token would end one that other calls can use.
        """
        self._no_replacing_until = time.monotonic() + FAULT_PAUSE_SECONDS

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> str | Finding:
        try:
            # This leaves time for a frozen copy's claim to expire, and then for our own request.
            async with asyncio.timeout(2 * self._claim_seconds):
                while (token := await self._read_shared() or await self._replace()) is None:
                    await asyncio.sleep(_POLL_SECONDS)
                return token
        except (Outage, TimeoutError) as error:
            return found(Outcome.NOT_SENT, Reason.NO_TOKEN, detail=str(error) or "No token came in time.")

    def _token_to_replace(self) -> str | None:
        return self._rejected if time.monotonic() >= self._no_replacing_until else None

    def _keep(self, token: str, seconds: float) -> str:
        self._token, self._refresh_at, self._rejected = token, time.monotonic() + seconds, None
        return token

    async def _read_shared(self) -> str | None:
        """Returns the stored token, unless it is due for renewal or was rejected."""
        async with self._database.connection() as connection:
            row = await fetch_one(
                connection, _SQL["usable"], app=self._app, unwanted=self._token_to_replace()
            )
        return self._keep(row["token"], row["seconds_left"]) if row else None

    async def _replace(self) -> str | Finding | None:
        """Fetches and stores a new token. Returns None if another copy is doing that, or has just done it."""
        claim = {"app": self._app, "claim": str(uuid.uuid4())}
        if not await self._write(
            "claim", **claim, unwanted=self._token_to_replace(), seconds=self._claim_seconds
        ):
            return None
        issued = await self._fetch()
        if isinstance(issued, Finding):
            await self._write("release", **claim)
            return issued
        token, seconds = issued
        # If the claim has passed to another copy, that copy's token is the one to share.
        return (
            self._keep(token, seconds)
            if await self._write("store", **claim, token=token, seconds=seconds)
            else None
        )

    async def _write(self, query: str, **parameters: object) -> int:
        async with self._database.connection() as connection:
            return await execute(connection, _SQL[query], **parameters)

    async def _fetch(self) -> tuple[str, float] | Finding:
        """Returns a new token, and the number of seconds for which to use it."""
        reply = await self._transport.send(
            "GET", "/oauth/v1/generate?grant_type=client_credentials", headers={"Authorization": self._login}
        )
        if isinstance(reply, Finding):
            return found(
                Outcome.NOT_SENT, Reason.NO_TOKEN, detail=f"The token request failed: {reply.reason}"
            )
        if reply.status in (400, 401):
            detail = "Daraja refused the consumer key and secret."
            return found(Outcome.NOT_SENT, Reason.BAD_CREDENTIALS, code=f"HTTP {reply.status}", detail=detail)
        if reply.status != 200:
            return read_error(reply).model_copy(update={"outcome": Outcome.NOT_SENT})
        grant = parse(reply.body)
        token, life = grant.get("access_token"), label(grant.get("expires_in")) or ""
        if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,4096}", token):
            return found(Outcome.NOT_SENT, Reason.NO_TOKEN, detail="The token reply held no token.")
        seconds = int(life) if re.fullmatch(r"[1-9][0-9]{0,5}", life) else _USUAL_LIFE_SECONDS
        return token, seconds * _SHARE_OF_LIFE_USED
