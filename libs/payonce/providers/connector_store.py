"""What the database remembers about connectors, so that a change of settings cannot go unnoticed."""

from payonce.providers.interface import AnyConnector
from payonce.providers.registry import all_connectors
from payonce.runtime.database import Connection, execute, fetch_all, fetch_value, load_queries
from payonce.runtime.directory_store import decision_time, save
from payonce.schemas.directory import FirstSeen
from payonce.schemas.ids import MAIN_POOL
from payonce.schemas.requests import Kind

SQL = load_queries("payonce.providers", "connectors")

# Stands for the account of a payment that has none stored: it is from format 1, or its connector was not
# yet configured. Such a payment belongs to the first settings that its connector was seen with.
UNRECORDED_ACCOUNT = "unrecorded"


async def register(connection: Connection, connector: AnyConnector) -> list[str]:
    """Remembers a processor's connector. Returns the accounts whose payments it may send."""
    await execute(
        connection,
        SQL["register"],
        name=connector.name,
        provider=connector.provider,
        idempotent=connector.idempotency_window is not None,
        receipt_scope=connector.receipt_scope,
    )
    accounts = [*connector.account_digests.values(), *connector.settings.former_accounts]
    source = connector.account_digests[Kind.PAYOUT].partition(".")[2]
    same_accounts = await _has_first_accounts(connection, connector, remember=True)
    same_source = await _is_first(connection, f"{connector.name}/source", source, remember=True)
    # Every wallet in format 1 is in the main pool.
    unchanged = same_accounts and same_source and connector.pool == MAIN_POOL
    return [*accounts, UNRECORDED_ACCOUNT] if unchanged else accounts


async def askable_accounts(connection: Connection, connector: AnyConnector, *, remember: bool) -> list[str]:
    """The accounts, without their sources, whose payments the provider knows under these settings.

    A command passes `remember=False`, because its settings may not be the deployment's.
    """
    accounts = [*_current(connector), *map(without_source, connector.settings.former_accounts)]
    unchanged = await _has_first_accounts(connection, connector, remember=remember)
    return [*accounts, UNRECORDED_ACCOUNT] if unchanged else accounts


async def _has_first_accounts(connection: Connection, connector: AnyConnector, *, remember: bool) -> bool:
    """Whether the connector still has the address and accounts that it first ran with."""
    accounts = " ".join(_current(connector))
    return await _is_first(connection, f"{connector.name}/accounts", accounts, remember=remember)


async def _is_first(connection: Connection, record_id: str, value: str, *, remember: bool) -> bool:
    """The first value is kept in the directory, so that a restore cannot make a later one look like it."""
    await connection.execute("select directory.require_current()")
    first = await fetch_value(connection, SQL["first_seen"], id=record_id)
    if first is None and remember:
        now = await decision_time(connection)
        await save(connection, [FirstSeen(id=record_id, at=now, adopted_at=now, value=value)])
        first = await fetch_value(connection, SQL["first_seen"], id=record_id)
    return first in (None, value)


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


async def receipt_scopes(connection: Connection) -> dict[str, str]:
    """By name, for the connectors that are not named after their provider."""
    return {row["name"]: row["receipt_scope"] for row in await fetch_all(connection, SQL["further_scopes"])}
