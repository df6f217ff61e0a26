"""What the database remembers about connectors, so that a change of settings cannot go unnoticed."""

from payonce.providers.interface import AnyConnector
from payonce.providers.registry import all_connectors
from payonce.runtime.database import Connection, fetch_all, fetch_one, load_queries
from payonce.schemas.ids import MAIN_POOL

SQL = load_queries("payonce.providers", "connectors")

# Stands for the account of a payment that has none stored: it is from format 1, or its connector was not
# yet configured. Such a payment belongs to the first settings that its connector was seen with.
UNRECORDED_ACCOUNT = "unrecorded"


async def register(connection: Connection, connector: AnyConnector, *, to_send: bool = True) -> list[str]:
    """Remembers a configured connector. Returns the accounts whose payments it may send.

    Without `to_send`, it returns those that it may ask about, each without its source.
    """
    current = set(connector.account_digests.values())
    asked = sorted(map(without_source, current))
    source = min(current).partition(".")[2] if to_send else None
    idempotent = connector.idempotency_window is not None
    own = {"name": connector.name, "idempotent": idempotent, "accounts": asked, "source": source}
    first = await fetch_one(connection, SQL["register"], **own) or {}
    # Every wallet in format 1 is in the main pool.
    same_source = not to_send or (first["first_source"] == source and connector.pool == MAIN_POOL)
    unrecorded = [UNRECORDED_ACCOUNT] if first["first_accounts"] == asked and same_source else []
    accounts = [*current, *connector.settings.former_accounts, *unrecorded]
    return accounts if to_send else list(map(without_source, accounts))


def without_source(account: str) -> str:
    """The part of an account's digest that a query depends on."""
    return account.partition(".")[0]


async def known_connectors(connection: Connection) -> dict[str, bool]:
    """Every connector's name, with whether it is idempotent.

    It includes those that only the database knows, because a command may be run without their settings.
    """
    known = {name: one.idempotency_window is not None for name, one in all_connectors().items()}
    return known | {row["name"]: row["idempotent"] for row in await fetch_all(connection, SQL["known"])}
