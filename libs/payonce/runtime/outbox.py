"""The outbox. A service changes its state and queues its records for Kafka in one transaction.

It neither acts on a change nor shows it to anyone until Kafka has the records.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from payonce.runtime.database import Connection, Database, fetch_value, load_queries, to_json
from payonce.runtime.errors import Outage
from payonce.runtime.producer import Outgoing
from payonce.schemas.base import Event
from payonce.schemas.formats import MAX_RECORD_BYTES
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.runtime", "changelog")
_WAIT_FOR_KAFKA_SECONDS = 5
# The idle timeout does not end a copy that froze halfway through sending a statement. This limit does,
# but it needs Postgres 17.
_LONGEST_CHANGE_SECONDS = 60
# Postgres keeps a query plan until the next ANALYZE. A plan made while a table was small would scan the whole
# table for every payment.
USE_INDEXES = "enable_seqscan = off"
# These topics' events are made with `model_copy`, which skips validation, so we validate them here.
# A payment's snapshots are made with `Model.changed`, which has validated them already.
_MADE_BY_COPYING = (Topic.ESCALATED,)


class Change:
    """An open transaction, and the events that will be published if it commits."""

    def __init__(self, connection: Connection, service: str) -> None:
        self.connection = connection
        self.service = service
        self.lines: list[str] = []
        # Callbacks to run when the change ends. If there is one, the change waits for Kafka.
        # True means that Kafka has the change. False means that we do not know.
        self.when_published: list[Callable[[bool], None]] = []

    def emit(self, topic: Topic, events: Iterable[Event]) -> list[str]:
        """Queues the events. Returns the JSON of each, so that the caller can store it too."""
        texts, name = [], topic.value
        for event in events:
            texts.append(text := checked_json(topic, event))
            # Neither compact JSON nor a key can hold a raw tab or line feed.
            line = f"{name}\t{event.key}\t{text}"
            self.lines.append(f"{line}\t{header}" if (header := event.header) else line)
        return texts


def checked_json(topic: Topic, event: Event) -> str:
    """Raises if the record is too large or invalid, so that a bug cannot store such a record.

    A record that Kafka refuses would block the outbox. One that cannot be read would block a restore.
    """
    text = to_json(event)
    if len(text) > MAX_RECORD_BYTES // 4 and len(text.encode()) > MAX_RECORD_BYTES:  # up to 4 bytes a letter
        raise ValueError(f"The {type(event).__name__} for {event.key} is over {MAX_RECORD_BYTES:,} bytes")
    if topic in _MADE_BY_COPYING:
        event.__pydantic_validator__.validate_json(text)
    return text


def unpack(events: str) -> list[Outgoing]:
    lines = (line.split("\t") for line in events.split("\n"))
    return [
        Outgoing(topic, key, value, header[0] if header else None) for topic, key, value, *header in lines
    ]


@asynccontextmanager
async def changing(database: Database, *, published: bool = False) -> AsyncIterator[Change]:
    """A transaction on the service's own state. Raises Outage unless the service has caught up.

    With `published`, or a callback in `when_published`, the block ends only when Kafka has this change and
    every earlier one. If that wait raises Outage, the change is still committed, and it is published later.
    """
    change, confirmed = None, False
    try:
        async with database.connection() as connection:
            change, outbox_id = Change(connection, database.service), None
            async with connection.transaction():
                await _begin(connection)
                yield change
                if change.lines:
                    events = "\n".join(change.lines)
                    outbox_id = await fetch_value(connection, SQL["add_to_outbox"], events=events)
            if published or change.when_published:
                await await_published(connection, database.service, outbox_id)
        confirmed = True
    finally:
        for callback in change.when_published if change else ():
            callback(confirmed)


async def _begin(connection: Connection) -> None:
    limit = f"set local transaction_timeout = '{_LONGEST_CHANGE_SECONDS}s';"
    limit = limit if connection.info.server_version >= 170_000 else ""
    await connection.execute(f"{limit} set local {USE_INDEXES}; select require_open()")


@asynccontextmanager
async def reading(database: Database, *owners: str) -> AsyncIterator[Connection]:
    """Reads from the schemas named in `owners`. Do not show the result to anyone until the block ends."""
    async with database.connection() as connection:
        await connection.execute("select " + ", ".join(f"{owner}.require_open()" for owner in owners))
        yield connection
        for owner in owners:
            await await_published(connection, owner)


async def await_published(connection: Connection, owner: str, through: int | None = None) -> None:
    """Waits until Kafka has every change in the owner's schema that this connection may have seen.

    Pass the connection that did the reading or writing. After a failover, a new connection could mistake
    a lost outbox row for a published one.
    """
    through = through or await fetch_value(connection, f"select max(id) from {owner}.unpublished")
    waiting = f"select true from {owner}.unpublished where id <= %(through)s order by id desc limit 1"
    deadline, pause = time.monotonic() + _WAIT_FOR_KAFKA_SECONDS, 0.004
    while through:
        await asyncio.sleep(pause)
        if not await fetch_value(connection, waiting, through=through):
            return
        if time.monotonic() > deadline:
            raise Outage(f"Kafka has not acknowledged the {owner} service's latest changes")
        pause = min(pause * 1.3, 0.1)
