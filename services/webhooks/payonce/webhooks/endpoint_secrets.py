"""Keeps each endpoint's URL and signing secret in two places, so that they survive a restore.

The sender uses the clear copy in Postgres. The directory has an encrypted copy.
"""

from prometheus_client import Gauge

from payonce.runtime.database import Connection, Database, execute, fetch_all, fetch_value, load_queries
from payonce.runtime.directory_store import decision_time, save
from payonce.runtime.process import Process
from payonce.runtime.telemetry import log
from payonce.schemas.directory import EndpointSecretsStored
from payonce.webhooks.encryption import EncryptionKey, EndpointSecrets
from payonce.webhooks.settings import WebhookSettings

SQL = load_queries("payonce.webhooks", "secrets")

_WARNING = "webhook secrets"
_UNREADABLE = Gauge(
    "payonce_webhook_unreadable_secrets",
    "Endpoints that get nothing because their URL and secret cannot be decrypted",
)


async def encryption_keys(connection: Connection, settings: WebhookSettings) -> list[EncryptionKey]:
    """The first key encrypts. The database's own key still decrypts what it encrypted earlier."""
    configured = [settings.encryption_key.get_secret_value()] if settings.encryption_key else []
    return [EncryptionKey(text) for text in (*configured, await fetch_value(connection, SQL["database_key"]))]


async def store_encrypted(
    connection: Connection, key: EncryptionKey, endpoint_id: str, clear: EndpointSecrets
) -> None:
    record = EndpointSecretsStored(
        id=f"{endpoint_id}/{key.key_id}",
        at=await decision_time(connection),
        endpoint_id=endpoint_id,
        encryption_key_id=key.key_id,
        ciphertext=key.encrypt(endpoint_id, clear),
    )
    await save(connection, [record])


async def decrypt_restored(connection: Connection, keys: list[EncryptionKey]) -> list[str]:
    """Decrypts the URLs and secrets of restored endpoints. Returns the endpoints for which that failed."""
    unreadable = []
    for row in await fetch_all(connection, SQL["without_secret"]):
        endpoint_id = row["endpoint_id"]
        tries = (key.decrypt(endpoint_id, ciphertext) for key in keys for ciphertext in row["ciphertexts"])
        if clear := next(filter(None, tries), None):
            await execute(
                connection, SQL["set_secrets"], endpoint_id=endpoint_id, url=clear.url, secret=clear.secret
            )
        else:
            unreadable.append(endpoint_id)
    return unreadable


async def keep_secrets(process: Process, database: Database, settings: WebhookSettings) -> None:
    """Makes whichever copy is missing: after a restore, an upgrade or a new encryption key."""
    async with database.connection() as connection:
        await connection.execute("select directory.require_current()")
        keys = await encryption_keys(connection, settings)
        unreadable = await decrypt_restored(connection, keys)
        for row in await fetch_all(connection, SQL["not_encrypted"], key_id=keys[0].key_id):
            clear = EndpointSecrets(row["url"], row["secret"])
            await store_encrypted(connection, keys[0], row["endpoint_id"], clear)
    _UNREADABLE.set(len(unreadable))
    if not unreadable:
        process.warnings.pop(_WARNING, None)
        return
    warning = (
        f"The URLs and secrets of {len(unreadable)} webhook endpoints, such as {unreadable[0]}, cannot be "
        "decrypted, so their deliveries wait. Set PAYONCE_WEBHOOKS__ENCRYPTION_KEY to the key that encrypted "
        "them, or have the merchants add them again. See docs/webhooks.md."
    )
    if process.warnings.get(_WARNING) != warning:
        log.warning("cannot decrypt webhook secrets", cause=warning)
    process.warnings[_WARNING] = warning
