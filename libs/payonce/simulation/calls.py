"""A call to a simulator, and the reply to it."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any, Literal

from aiohttp import web
from pydantic_core import from_json, to_json

CallName = Literal["submit", "query", "token"]

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True)
class Rail:
    """One of the ways in which a provider moves money, such as its API for payouts."""

    name: str
    usual_failure: str  # the code with which a payment fails if its fault gives no code
    can_be_forced: bool = True  # False for refunds, so that a refund to a forcing account goes normally


@dataclass(slots=True)
class Call:
    """The facts about a call that decide which faults apply to it."""

    provider: str
    name: CallName
    rail: Rail
    payment_id: str | None = None
    account: str | None = None


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] | None = None
    content_type: str = "application/json"
    wait_for: asyncio.Task[None] | None = None  # a callback that must arrive before this reply is sent


def json_reply(status: int, body: object, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, to_json(body), headers)


async def read_object(request: web.Request) -> dict[str, Any] | None:
    """Returns the request's body, or None if it is not a JSON object."""
    try:
        body = from_json(await request.read(), allow_inf_nan=False)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def payment_id_in(text: object) -> str | None:
    """Returns the first UUID in a text, such as an idempotency key or a callback URL."""
    found = _UUID.search(text) if isinstance(text, str) else None
    return found[0].lower() if found else None
