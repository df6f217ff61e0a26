"""Finds out whose API key a caller has. `payonce.directory.holders` issues and revokes the keys."""

import hashlib
from datetime import datetime

from payonce.runtime.database import Connection, Database, fetch_all, fetch_one, json_array, load_queries
from payonce.runtime.directory_store import is_current
from payonce.runtime.errors import Outage
from payonce.runtime.process import Process
from payonce.schemas.base import Model
from payonce.schemas.directory import Role

SQL = load_queries("payonce.runtime", "keys")

# The service whose database role may change each kind of key.
SERVICE_OF: dict[Role, str] = {"merchant": "ingest", "operator": "recovery"}


def digest(key: str) -> str:
    # A key is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


async def find_holder(
    connection: Connection, role: Role, key_digest: str, *, trust_backup: bool = False
) -> str | None:
    """Returns None if the key is unknown or revoked.

    Before the directory has caught up, it raises Outage unless the key is known to be revoked. With
    `trust_backup` it answers from what the database has, which may lack a revocation.
    """
    key = await fetch_one(connection, SQL["find"], role=role, digest=key_digest) or {}
    if key["revoked"]:
        return None
    if not (key["current"] or trust_backup):
        raise Outage(
            "Keys cannot be checked until the directory has caught up. "
            "That needs Kafka, and a running processor or recovery."
        )
    holder: str | None = key["holder"]
    return holder


class _LiveKey(Model):
    digest: str
    holder: str
    created_at: datetime


class KeyRing:
    """One role's live keys. They are kept in memory, so that known callers get in while Postgres is away."""

    REFRESH_SECONDS = 1  # how long a revoked key can still work

    def __init__(self, process: Process, database: Database, role: Role) -> None:
        self._database = database
        self._role = role
        self._keys: dict[str, _LiveKey] = {}  # by digest
        self._process = process
        self._name = f"{role} keys"
        process.readiness[self._name] = False
        process.keep_running(self._name, self._refresh, pause=self.REFRESH_SECONDS)

    async def _refresh(self) -> None:
        async with self._database.connection() as connection:
            if not await is_current(connection):
                await self._forget_revoked(connection)
            # This raises Outage until the directory has caught up, so a backup's keys never get in here.
            rows = await fetch_all(connection, SQL["live"], role=self._role)
        self._keys = {row["digest"]: self._keys.get(row["digest"]) or _LiveKey(**row) for row in rows}
        self._process.readiness[self._name] = True

    async def _forget_revoked(self, connection: Connection) -> None:
        """A restored database may lack some of the keys in memory, but it can still revoke them."""
        known = json_array(self._keys.values())
        for row in await fetch_all(connection, SQL["revoked_among"], role=self._role, keys=known):
            self._keys.pop(row["digest"], None)

    async def holder(self, key_digest: str) -> str | None:
        """Raises Outage if the key is not in memory and Postgres cannot say whether it is live."""
        if known := self._keys.get(key_digest):
            return known.holder
        async with self._database.connection() as connection:
            return await find_holder(connection, self._role, key_digest)
