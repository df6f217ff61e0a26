"""What the database remembers about connectors, so that a change of settings cannot go unnoticed."""

from payonce.providers.interface import AnyConnector
from payonce.providers.registry import all_connectors
from payonce.runtime.database import Connection, fetch_all, fetch_one, load_queries
from payonce.schemas.ids import MAIN_POOL
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.providers", "connectors")

# Stands for the account of a payment that has none stored: it is from format 1, or its connector was not
# yet configured. Such a payment belongs to the first settings that its connector was seen with.
UNRECORDED_ACCOUNT = "unrecorded"


async def register(connection: Connection, connector: AnyConnector, *, to_send: bool = True) -> list[str]:
    """Remembers a configured connector. Returns the accounts whose payments it may send.

    Without `to_send`, it returns those that it may ask about.
    """
    source = connector.account_digests[Kind.PAYOUT].partition(".")[2] if to_send else None
    idempotent = connector.idempotency_window is not None
    own = {
        "name": connector.name,
        "idempotent": idempotent,
        "accounts": _current(connector),
        "source": source,
    }
    first = await fetch_one(connection, SQL["register"], **own) or {}
    askable = askable_accounts(connector, first["first_accounts"])
    if not to_send:
        return askable
    accounts = [*connector.account_digests.values(), *connector.settings.former_accounts]
    # Every wallet in format 1 is in the main pool.
    if UNRECORDED_ACCOUNT in askable and (first["first_source"], connector.pool) == (source, MAIN_POOL):
        accounts.append(UNRECORDED_ACCOUNT)
    return accounts


def askable_accounts(connector: AnyConnector, first_accounts: list[str] | None) -> list[str]:
    """The accounts, without their sources, whose payments the provider knows under these settings."""
    current = _current(connector)
    unrecorded = [UNRECORDED_ACCOUNT] if first_accounts in (None, current) else []
    return [*current, *map(without_source, connector.settings.former_accounts), *unrecorded]


def _current(connector: AnyConnector) -> list[str]:
    return sorted({without_source(digest) for digest in connector.account_digests.values()})


def without_source(account: str) -> str:
    """The part of an account's digest that a query depends on."""
    return account.partition(".")[0]


async def known_connectors(connection: Connection) -> dict[str, bool]:
    """Every connector's name, with whether it is idempotent.

    It includes those that only the database knows, because a command may be run without their settings.
    """
    known = {name: one.idempotency_window is not None for name, one in all_connectors().items()}
    return known | {row["name"]: row["idempotent"] for row in await fetch_all(connection, SQL["known"])}
