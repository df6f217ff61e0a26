"""Adds and removes webhook endpoints. Each change is also recorded in the directory."""

import base64
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from payonce.runtime.database import Connection, Database, execute, fetch_all, fetch_value
from payonce.runtime.directory_store import decision_time, save
from payonce.runtime.http.problems import Problem
from payonce.schemas.base import Model
from payonce.schemas.directory import EndpointAdded, EndpointRemoved
from payonce.webhooks.encryption import EndpointSecrets
from payonce.webhooks.endpoint_secrets import decrypt_restored, encryption_keys, store_encrypted
from payonce.webhooks.outcomes import SQL
from payonce.webhooks.settings import WebhookSettings

MOST_ENDPOINTS = 5


class Endpoint(Model):
    endpoint_id: str
    url: str
    created_at: datetime


class ListedEndpoint(Endpoint):
    secret_lost: bool  # if true, nothing is sent to it, and `url` has only the scheme and host


class NewEndpoint(Endpoint):
    secret: str


@asynccontextmanager
async def current_endpoints(database: Database) -> AsyncIterator[Connection]:
    """Raises Outage while the endpoints in the database may be an old backup's."""
    async with database.connection() as connection:
        await connection.execute("select directory.require_current()")
        yield connection


async def list_endpoints(
    connection: Connection, settings: WebhookSettings, merchant_id: str
) -> list[ListedEndpoint]:
    secrets_by_endpoint = await _with_secrets(connection, settings, merchant_id)
    return [
        ListedEndpoint(**dict(endpoint), secret_lost=secret is None)
        for endpoint, secret in secrets_by_endpoint.items()
    ]


async def add_endpoint(
    connection: Connection, settings: WebhookSettings, merchant_id: str, endpoint_id: str, url: str
) -> NewEndpoint:
    """The id comes from the Idempotency-Key, so a repeat after a restore finds the first endpoint."""
    async with connection.transaction():
        await execute(connection, SQL["lock_merchant"], merchant_id=merchant_id)
        if await fetch_value(connection, SQL["was_removed"], endpoint_id=endpoint_id):
            raise _key_used_up("The endpoint that this Idempotency-Key added has been removed.")
        existing = await _with_secrets(connection, settings, merchant_id)
        for endpoint, secret in existing.items():
            if endpoint.endpoint_id == endpoint_id:
                if secret is None:
                    raise _key_used_up("The endpoint that this Idempotency-Key added has lost its secret.")
                return NewEndpoint(**dict(endpoint), secret=secret)
        if len(existing) >= MOST_ENDPOINTS:
            detail = f"A merchant may have {MOST_ENDPOINTS} endpoints. Remove one first."
            raise Problem(409, "too_many_endpoints", detail)

        secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        at = await decision_time(connection)
        new = NewEndpoint(endpoint_id=endpoint_id, url=url, created_at=at, secret=secret)
        scheme_and_host = await fetch_value(
            connection, SQL["add_endpoint"], merchant_id=merchant_id, **dict(new)
        )
        # The URL and secret go first, so that the topic never has the endpoint without them.
        key = (await encryption_keys(connection, settings))[0]
        await store_encrypted(connection, key, endpoint_id, EndpointSecrets(url, secret))
        added = EndpointAdded(id=endpoint_id, at=at, merchant_id=merchant_id, scheme_and_host=scheme_and_host)
        await save(connection, [added])
    return new


async def remove_endpoint(connection: Connection, merchant_id: str, endpoint_id: str) -> None:
    async with connection.transaction():
        await require_own(connection, merchant_id, endpoint_id)
        await execute(connection, SQL["remove_endpoint"], merchant_id=merchant_id, endpoint_id=endpoint_id)
        await save(connection, [EndpointRemoved(id=endpoint_id, at=await decision_time(connection))])


async def require_own(connection: Connection, merchant_id: str, endpoint_id: str) -> None:
    if not await fetch_value(
        connection, SQL["owns_endpoint"], merchant_id=merchant_id, endpoint_id=endpoint_id
    ):
        raise Problem(404, "endpoint_not_found", "You have no webhook endpoint with this id.")


async def _with_secrets(
    connection: Connection, settings: WebhookSettings, merchant_id: str
) -> dict[Endpoint, str | None]:
    rows = await fetch_all(connection, SQL["endpoints"], merchant_id=merchant_id)
    if any(row["secret"] is None for row in rows):
        # The webhooks process may not have decrypted them yet.
        await decrypt_restored(connection, await encryption_keys(connection, settings))
        rows = await fetch_all(connection, SQL["endpoints"], merchant_id=merchant_id)
    return {Endpoint(**row): row["secret"] for row in rows}


def _key_used_up(reason: str) -> Problem:
    return Problem(422, "idempotency_key_reused", f"{reason} Use a new key.", field="Idempotency-Key")
