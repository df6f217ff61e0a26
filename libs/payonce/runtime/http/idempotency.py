"""`Idempotency-Key`: a write that is repeated gets the same answer as the first time.

The stored answers are only a convenience. Whatever a write creates gets an id that is derived from the key.
So a repeat creates nothing new, even if a crash or a restore has lost the stored answer.
"""

import contextlib
import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel

from payonce.runtime.database import Database, execute, fetch_one, load_queries
from payonce.runtime.errors import Outage
from payonce.runtime.http.auth import Merchant, Operator
from payonce.runtime.http.problems import MEDIA_TYPE, Problem
from payonce.schemas.ids import derive_id

SQL = load_queries("payonce.runtime", "idempotency")
REPLAYED = "Idempotent-Replayed"
_LEASE_SECONDS = 15  # longer than Kafka may take to answer
_LONGEST_KEY = 255


@dataclass(frozen=True)
class Write:
    caller: str
    key: str
    _request: Request

    def new_id(self, what: str) -> str:
        """Returns the id for the thing that this write creates. A repeat gets the same id."""
        return derive_id(what, self.caller, self.key)

    async def once(self, action: Callable[[], Awaitable[BaseModel]], status: int = 200) -> Response:
        """Runs `action`, or replays this key's stored answer. A Problem from `action` is stored too."""
        fingerprint = await self._fingerprint()
        async with self._database.connection() as connection:
            row = {"caller": self.caller, "key": self.key}
            if not await execute(
                connection, SQL["lease"], **row, fingerprint=fingerprint, seconds=_LEASE_SECONDS
            ):
                return _replay(await fetch_one(connection, SQL["find"], **row) or {}, fingerprint)
        try:
            body = (await action()).model_dump_json()
        except Problem as problem:
            status, body = problem.status_code, problem.body()
        except Outage:
            await self._finish(None, None)
            raise
        await self._finish(status, body)
        return _response(status, body)

    @property
    def _database(self) -> Database:
        database: Database = self._request.app.state.database
        return database

    async def _fingerprint(self) -> str:
        """Identifies the request. Spacing, the order of fields and trailing zeros make no difference."""
        raw = await self._request.body()
        try:
            body = json.dumps(
                await self._request.json() if raw else {}, sort_keys=True, default=_without_trailing_zeros
            )
        except RecursionError:
            raise Problem(400, "invalid_json", "The body is nested too deeply.") from None
        return hashlib.sha256(
            f"{self._request.method} {self._request.url.path.lower()} {body}".encode()
        ).hexdigest()

    async def _finish(self, status: int | None, body: str | None) -> None:
        # If this fails, the lease expires. A repeat then runs the action again, with the same result.
        with contextlib.suppress(Outage):
            async with self._database.connection() as connection:
                await execute(
                    connection, SQL["finish"], caller=self.caller, key=self.key, status=status, body=body
                )


def _without_trailing_zeros(value: Decimal) -> str | int:
    text = str(value)
    if "E" in text:
        return text
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return text if "." in text or len(text) > 100 else int(text)


def _response(status: int, body: str, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, MEDIA_TYPE if status >= 400 else "application/json")


def _replay(known: dict[str, object], fingerprint: str) -> Response:
    if known.get("fingerprint", fingerprint) != fingerprint:
        detail = "This Idempotency-Key was used for a different request."
        raise Problem(422, "idempotency_key_reused", detail, field="Idempotency-Key")
    if not isinstance(status := known.get("status"), int):
        detail = "A request with this Idempotency-Key is in flight. Send this one again, unchanged."
        raise Problem(409, "idempotency_key_in_flight", detail, headers={"Retry-After": "1"})
    return _response(status, str(known["body"]), {REPLAYED: "true"})


async def _key(
    idempotency_key: Annotated[
        str, Header(alias="Idempotency-Key", description="Required; never expires")
    ] = "",
) -> str:
    key = idempotency_key.strip('"')  # the IETF draft quotes it
    if not 0 < len(key) <= _LONGEST_KEY or not key.isprintable():
        detail = f"Send an Idempotency-Key header of 1 to {_LONGEST_KEY} characters, and keep it for retries."
        raise Problem(400, "idempotency_key_missing", detail, field="Idempotency-Key")
    return key


async def _merchant_write(request: Request, caller: Merchant, key: Annotated[str, Depends(_key)]) -> Write:
    return Write(caller, key, request)


async def _operator_write(request: Request, caller: Operator, key: Annotated[str, Depends(_key)]) -> Write:
    return Write(caller, key, request)


MerchantWrite = Annotated[Write, Depends(_merchant_write)]
OperatorWrite = Annotated[Write, Depends(_operator_write)]
