"""Sign-ins to the console. The cookie is a random token, and Postgres stores only its hash.

So the copies of the console need no shared secret. A sign-in ends when its key is revoked.
"""

import hmac
import json
import secrets
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Literal

from payonce.directory.audit import audit
from payonce.runtime.database import Database, execute, fetch_one, load_queries
from payonce.runtime.keys import digest, find_holder

SQL = {**load_queries("payonce.console", "console"), **load_queries("payonce.console", "access")}
LIFETIME = timedelta(hours=12)


@dataclass(frozen=True)
class Banner:
    text: str
    tone: Literal["good", "warn", "bad"] = "good"


def new_token() -> str:
    return secrets.token_urlsafe(32)


def csrf_token(token: str) -> str:
    """Every form must send this value. Another site cannot work it out, because it lacks the cookie."""
    return hmac.digest(token.encode(), b"csrf", "sha256").hex()


async def open_session(database: Database, key: str) -> str | None:
    """Returns the new sign-in's token, or None if the key is not an operator's live key."""
    token = new_token()
    async with database.transaction() as connection:
        operator = await find_holder(connection, "operator", digest(key))
        if operator is None:
            return None
        await execute(
            connection, SQL["open_session"], digest=digest(token), key_digest=digest(key), lifetime=LIFETIME
        )
        await audit(connection, operator, "signed_in", [operator])
    return token


async def find_session(database: Database, token: str) -> tuple[str, Banner | None] | None:
    """The sign-in's operator and any notice that waits for them, or None if it or its key has ended."""
    async with database.connection() as connection:
        row = await fetch_one(connection, SQL["session"], digest=digest(token))
        if row and (operator := await find_holder(connection, "operator", row["key_digest"])):
            return operator, row["notice"] and Banner(**row["notice"])
    return None


async def set_notice(database: Database, token: str, notice: Banner | None) -> None:
    async with database.connection() as connection:
        text = json.dumps(asdict(notice)) if notice else None
        await execute(connection, SQL["set_notice"], digest=digest(token), notice=text)


async def close_session(database: Database, token: str, operator: str) -> None:
    async with database.transaction() as connection:
        await execute(connection, SQL["close_session"], digest=digest(token))
        await audit(connection, operator, "signed_out", [operator])
