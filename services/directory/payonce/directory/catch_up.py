"""Publishes the directory's changes, after reading back those that the database may have lost."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from payonce.providers.gate_store import lock_gate, restore_refused_passwords
from payonce.providers.unsent_holds import enforce_recorded_pause
from payonce.runtime import directory_store
from payonce.runtime.database import Connection, Database, execute, fetch_all, json_array, load_queries
from payonce.runtime.process import Process
from payonce.runtime.publisher import Changelog, Publisher
from payonce.schemas.directory import DirectoryEvent, DirectoryRecord
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.directory", "catch_up")


def start_directory_publisher(process: Process) -> None:
    """The processor and recovery both call this. One copy at a time publishes, so either is enough."""
    url = process.settings.database_url.get_secret_value()
    # The publisher opens a connection of its own, so this pool is never opened.
    database = Database(url, directory_store.SCHEMA, role=process.name, uses_clock=False)
    changelog = Changelog[DirectoryEvent](Topic.DIRECTORY, TypeAdapter(DirectoryRecord), apply, finish)
    publisher = Publisher(process.settings.kafka, database, [Topic.DIRECTORY], [changelog])
    process.keep_running("directory", publisher.lead)


async def apply(connection: Connection, records: Sequence[DirectoryEvent]) -> None:
    await execute(connection, SQL["apply"], records=json_array(records))


async def finish(connection: Connection) -> None:
    """Brings the gates and the webhook endpoints into line with the records, and opens the directory."""
    async with connection.transaction():
        connectors = [row["connector"] for row in await fetch_all(connection, SQL["connectors"])]
        # A pause locks its gate before the directory's mark. The same order here avoids a deadlock.
        for connector in connectors:
            await lock_gate(connection, connector)
        await execute(connection, directory_store.SQL["mark_current"])
        await execute(connection, SQL["repeat_early_stops"])
        await execute(connection, SQL["restore_endpoints"])
        for connector in connectors:
            await enforce_recorded_pause(connection, connector)
            await restore_refused_passwords(connection, connector)
