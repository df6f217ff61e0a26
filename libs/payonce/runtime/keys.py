"""API keys: shown once, stored as hashes, revocable. Ingest keeps merchants', and recovery operators'."""

import hashlib
import secrets
from typing import Any, Literal

from payonce.runtime.database import Connection, Database, execute, fetch_all, fetch_value, load_queries
from payonce.runtime.process import Process

Role = Literal["merchant", "operator"]

SCHEMA_OF: dict[Role, str] = {"merchant": "ingest", "operator": "recovery"}
SQL = load_queries("payonce.runtime", "keys")


def digest(key: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


async def issue_key(connection: Connection, holder: str) -> str:
    key = f"payonce_{secrets.token_hex(32)}"
    await execute(connection, SQL["issue"], digest=digest(key), holder=holder)
    return key


async def revoke_keys(connection: Connection, holder: str, key_id: str | None = None) -> int:
    """Revokes one of the holder's keys, or all of them. Returns how many."""
    return await execute(connection, SQL["revoke"], holder=holder, key_id=key_id)


async def list_keys(connection: Connection) -> list[dict[str, Any]]:
    return await fetch_all(connection, SQL["list"])


class KeyRing:
    """One role's live keys, kept in memory so that known callers get in while Postgres is away."""

    REFRESH_SECONDS = 1  # how long a revoked key can still work

    def __init__(self, process: Process, database: Database, role: Role) -> None:
        self._database = database
        self._view = f"{SCHEMA_OF[role]}.live_keys"
        self._holders: dict[str, str] = {}
        self._process = process
        self._name = f"{role} keys"
        process.readiness[self._name] = False
        process.keep_running(self._name, self._refresh, pause=self.REFRESH_SECONDS)

    async def _refresh(self) -> None:
        async with self._database.connection() as connection:
            rows = await fetch_all(connection, f"select digest, holder from {self._view}")
        self._holders = {row["digest"]: row["holder"] for row in rows}
        self._process.readiness[self._name] = True

    async def holder(self, key_digest: str) -> str | None:
        """Raises Outage if the key is not in memory and Postgres cannot say whether it is new."""
        if known := self._holders.get(key_digest):
            return known
        async with self._database.connection() as connection:
            query = f"select holder from {self._view} where digest = %(digest)s"
            holder: str | None = await fetch_value(connection, query, digest=key_digest)
        return holder
