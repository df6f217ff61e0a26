"""Writes records to the directory. It is here because the libraries, as well as the services, write them."""

from collections.abc import Iterable
from datetime import datetime

from payonce.runtime.database import Connection, execute, fetch_value, load_queries
from payonce.runtime.errors import Outage
from payonce.runtime.outbox import await_published, checked_json
from payonce.schemas.directory import DirectoryEvent
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.runtime", "directory")
SCHEMA = "directory"


async def save(connection: Connection, records: Iterable[DirectoryEvent]) -> None:
    """The records take effect when the transaction commits, even if Kafka is down or nothing is running."""
    texts = [checked_json(Topic.DIRECTORY, record) for record in records]
    await execute(connection, SQL["save"], records=f"[{','.join(texts)}]")


async def decision_time(connection: Connection, record_type: str = "", record_id: str = "") -> datetime:
    """The `at` for a new record. It is later than any stored record with this type and id."""
    at: datetime = await fetch_value(connection, SQL["time_after"], type=record_type, id=record_id)
    return at


async def is_current(connection: Connection) -> bool:
    """Whether the directory has caught up since Postgres started. Until then it may be an old backup's."""
    return bool(await fetch_value(connection, SQL["is_current"]))


async def wait_for_kafka(connection: Connection) -> bool:
    """Gives the publisher a few seconds, and returns whether Kafka has every change to the directory.

    Call it after the transaction has committed, on the same connection.
    """
    if not await fetch_value(connection, SQL["is_publishing"]):
        return bool(await fetch_value(connection, SQL["all_published"]))
    try:
        await await_published(connection, SCHEMA)
    except Outage:
        return False
    return True
