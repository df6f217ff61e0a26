"""What other services need to know about merchants."""

from payonce.runtime.database import Connection, fetch_all


async def suspended_merchants(connection: Connection) -> set[str]:
    rows = await fetch_all(connection, "select merchant_id from directory.suspended_merchants")
    return {row["merchant_id"] for row in rows}
