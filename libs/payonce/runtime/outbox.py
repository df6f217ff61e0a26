"""Record, then act: a service changes its state and queues its events in one transaction,
and nobody is told of the change until Kafka has it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from payonce.runtime.database import Connection, Database, fetch_value, load_queries, to_json
from payonce.runtime.errors import Outage
from payonce.runtime.producer import Outgoing
from payonce.schemas.base import Event
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.runtime", "changelog")
_PATIENCE_SECONDS = 5
# A copy that froze while sending a statement is not idle. Only this limit, new in Postgres 17, ends it.
_LONGEST_CHANGE_SECONDS = 60
# Copying a model skips its validation. The other events are validated when they are constructed.
_MADE_BY_COPYING = (Topic.PAYMENT_STATUS, Topic.ESCALATED)


class Change:
    """An open transaction, and the events that will be published if it commits."""

    def __init__(self, connection: Connection, service: str) -> None:
        self.connection = connection
        self.service = service
        self.lines: list[str] = []

    def emit(self, topic: Topic, events: Iterable[Event]) -> dict[str, str]:
        """Returns the JSON of each key's last event, for a caller that stores it too."""
        written = [(event.key, checked_json(topic, event)) for event in events]
        # Neither compact JSON nor a key can hold a raw tab or line feed.
        self.lines += [f"{topic.value}\t{key}\t{text}" for key, text in written]
        return dict(written)


def checked_json(topic: Topic, event: Event) -> str:
    """A record that Kafka refuses would block the outbox, and one that cannot be read would block a restore.

    So a bug stops here, before its record is stored.
    """
    text = to_json(event)
    encoded = text.encode()
    if len(encoded) > MAX_RECORD_BYTES:
        raise ValueError(f"The {type(event).__name__} for {event.key} is over {MAX_RECORD_BYTES:,} bytes")
    if topic in _MADE_BY_COPYING:
        event.__pydantic_validator__.validate_json(encoded)
    return text


def unpack(events: str) -> list[Outgoing]:
    lines = (line.split("\t") for line in events.split("\n"))
    return [Outgoing(topic, key, value) for topic, key, value in lines]


@asynccontextmanager
async def changing(database: Database, *, published: bool = False) -> AsyncIterator[Change]:
    """A transaction on the service's own state. Raises Outage unless the service has caught up.

    With `published`, the block ends only once Kafka has the change and all that it was built on.
    An Outage from that wait leaves the change committed, and it is published later.
    """
    async with database.connection() as connection:
        outbox_id = None
        async with connection.transaction():
            limit = f"set local transaction_timeout = '{_LONGEST_CHANGE_SECONDS}s';"
            await connection.execute(
                (limit if connection.info.server_version >= 170_000 else "") + "select require_open()"
            )
            change = Change(connection, database.service)
            yield change
            if change.lines:
                outbox_id = await fetch_value(
                    connection, SQL["add_to_outbox"], events="\n".join(change.lines)
                )
        if published:
            await await_published(connection, database.service, outbox_id)


@asynccontextmanager
async def reading(database: Database, *owners: str) -> AsyncIterator[Connection]:
    """For reads of the owners' state that will be shown to someone. Show it only after the block ends."""
    async with database.connection() as connection:
        await connection.execute("select " + ", ".join(f"{owner}.require_open()" for owner in owners))
        yield connection
        for owner in owners:
            await await_published(connection, owner)


async def await_published(connection: Connection, owner: str, through: int | None = None) -> None:
    """Waits until Kafka has everything that this connection can have seen of the owner's state.

    It must be the connection that did the reading or writing. On a new one, after a failover,
    the row could be missing because it was lost rather than published.
    """
    through = through or await fetch_value(connection, f"select max(id) from {owner}.unpublished")
    waiting = f"select true from {owner}.unpublished where id <= %(through)s order by id desc limit 1"
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.004
    while through:
        await asyncio.sleep(pause)
        if not await fetch_value(connection, waiting, through=through):
            return
        if time.monotonic() > deadline:
            raise Outage(f"Kafka has not acknowledged the {owner} service's latest changes")
        pause = min(pause * 1.3, 0.1)
