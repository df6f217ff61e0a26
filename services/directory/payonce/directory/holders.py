"""Merchants and operators, who hold the API keys. A key is shown once, and only its digest is stored."""

import secrets
from datetime import datetime
from typing import Literal

from payonce.runtime.database import Connection, fetch_all, fetch_value, load_queries
from payonce.runtime.directory_store import decision_time, save
from payonce.runtime.keys import digest
from payonce.schemas.base import Model
from payonce.schemas.directory import (
    KEY_ID_LENGTH,
    DirectoryEvent,
    HolderAdded,
    KeyIssued,
    KeysRevoked,
    MerchantStatus,
    MerchantStatusSet,
    Role,
)

SQL = load_queries("payonce.directory", "holders")

_ALL_KEYS = "all"


class ListedKey(Model):
    """One key of a holder. A merchant that has never had a key is listed once, with no `key_id`."""

    name: str
    key_id: str | None
    created_at: datetime | None
    revoked_at: datetime | None
    status: MerchantStatus | Literal["revoked"]  # an operator is `revoked` once all of their keys are


async def list_keys(connection: Connection, role: Role, name: str | None = None) -> list[ListedKey]:
    """`name` matches in upper or lower case."""
    rows = await fetch_all(connection, SQL["keys"], role=role, name=name, id_length=KEY_ID_LENGTH)
    return [ListedKey(**row) for row in rows]


async def active_operators(connection: Connection) -> list[str]:
    return [row["holder"] for row in await fetch_all(connection, SQL["active_operators"])]


async def issue_key(connection: Connection, role: Role, holder: str) -> str:
    """Adds the merchant or operator too, if it is new."""
    key = f"payonce_{secrets.token_hex(32)}"
    # The new key must be dated after any revocation of all the holder's keys.
    at = await decision_time(connection, f"{role}.keys_revoked", f"{holder}/{_ALL_KEYS}")
    records: list[DirectoryEvent] = [
        KeyIssued(type=f"{role}.key_issued", id=digest(key), at=at, holder=holder)
    ]
    if not await fetch_value(connection, SQL["is_recorded"], role=role, name=holder):
        records.append(HolderAdded(type=f"{role}.added", id=holder, at=at))
    await save(connection, records)
    return key


async def revoke_keys(connection: Connection, role: Role, holder: str, key_id: str | None = None) -> int:
    """Revokes one of the holder's keys, or all of them. Returns how many live keys that ended.

    It also revokes keys that a restored database does not have yet, and does not count those.
    """
    keys = [key for key in await list_keys(connection, role, holder) if key.name == holder]
    live = [key.key_id for key in keys if key.key_id and not key.revoked_at and key_id in (None, key.key_id)]
    record_type = f"{role}.keys_revoked"
    at = await decision_time(connection, record_type, f"{holder}/{_ALL_KEYS}")
    # Each known key is also revoked by its id, which holds even if a wrong clock dated the key.
    already_revoked = {key.key_id for key in keys if key.revoked_at}
    await save(
        connection,
        [
            KeysRevoked(type=record_type, id=f"{holder}/{one or _ALL_KEYS}", at=at, holder=holder, key_id=one)
            for one in {key_id, *live} - already_revoked
        ],
    )
    return len(live)


async def set_merchant_status(connection: Connection, merchant_id: str, status: MerchantStatus) -> None:
    at = await decision_time(connection, "merchant.status_set", merchant_id)
    await save(connection, [MerchantStatusSet(id=merchant_id, at=at, status=status)])
