"""Checks a caller's API key, and limits how often each key may call."""

import time
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from payonce.runtime.http.problems import Problem
from payonce.runtime.keys import KeyRing, digest
from payonce.schemas.directory import Role


class Authenticator:
    """Accepts one role's keys. Each copy limits each key's rate, and allows a burst of one second's calls."""

    def __init__(self, role: Role, ring: KeyRing, requests_per_second: float) -> None:
        self.ring = ring
        self._role = role
        self._interval = 1 / requests_per_second
        self._used_until: dict[str, float] = {}  # by key: the time up to which its allowance is spent

    async def admit(self, key: str | None) -> str:
        """Returns the key's holder."""
        key_digest = digest(key or "")
        holder = await self.ring.holder(key_digest) if key else None
        if holder is None:
            detail = f"Send a live {self._role} key as `Authorization: Bearer <key>`."
            raise Problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
        now = time.monotonic()
        used_until = max(now, self._used_until.get(key_digest, now))
        if used_until - now >= 1:
            detail = f"A key may make {1 / self._interval:g} requests a second. This one did nothing."
            raise Problem(429, "too_many_requests", detail, headers={"Retry-After": "1"})
        self._used_until[key_digest] = used_until + self._interval
        return holder


def _caller(role: Role) -> Callable[..., Awaitable[str]]:
    scheme = HTTPBearer(scheme_name=f"{role}Key", auto_error=False)

    async def caller(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(scheme)]
    ) -> str:
        authenticator: Authenticator = request.app.state.authenticators[role]
        return await authenticator.admit(given.credentials if given else None)

    return caller


Merchant = Annotated[str, Depends(_caller("merchant"))]
Operator = Annotated[str, Depends(_caller("operator"))]
