"""What other services need to know about merchants."""

from payonce.runtime.database import Connection, fetch_all, fetch_value


async def merchant_exists(connection: Connection, merchant_id: str) -> bool:
    """Raises Outage if the directory has not caught up."""
    await connection.execute("select directory.require_current()")
    query = "select true from directory.known_merchants where merchant_id = %(merchant_id)s"
    return bool(await fetch_value(connection, query, merchant_id=merchant_id))


async def suspended_merchants(connection: Connection) -> set[str]:
    rows = await fetch_all(connection, "select merchant_id from directory.suspended_merchants")
    return {row["merchant_id"] for row in rows}
