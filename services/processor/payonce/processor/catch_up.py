"""Brings the processor's tables up to date from the three topics that hold its decisions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from payonce.processor.dead_letters import apply_dead_letters, finish_dead_letters
from payonce.processor.format_one import remember_judged
from payonce.processor.requests import remember_cancels
from payonce.processor.store import add_to_histories, write
from payonce.runtime.database import (
    Connection,
    execute,
    fetch_all,
    fetch_one,
    fetch_value,
    json_array,
    load_queries,
    to_json,
    uuid_array,
)
from payonce.runtime.errors import Fatal
from payonce.runtime.publisher import Changelog
from payonce.runtime.settings import KafkaSettings
from payonce.schemas.dead_letters import DeadLetter
from payonce.schemas.notes import Note, PaymentNoted, TopicsRebuilt
from payonce.schemas.payments import Payment, Step
from payonce.schemas.requests import CancelRequested
from payonce.schemas.topics import Topic

SQL = load_queries("payonce.processor", "catch_up")


async def apply_snapshots(connection: Connection, snapshots: Sequence[Payment]) -> None:
    """Stores the highest version of each payment, and adds any missing steps to its history.

    Versions can arrive out of order if partitions were added to the topic.
    """
    rows = await fetch_all(connection, SQL["versions"], ids=uuid_array({one.payment_id for one in snapshots}))
    versions = {row["payment_id"]: row["version"] for row in rows}
    stored = set(versions)
    older = [one for one in snapshots if one.version <= versions.get(one.payment_id, 0)]
    await _require_same_history(connection, older)
    latest: dict[str, Payment] = {}
    steps: dict[str, list[Step]] = defaultdict(list)
    for snapshot in sorted(snapshots, key=lambda one: one.version):
        if snapshot.version > versions.get(snapshot.payment_id, 0):
            versions[snapshot.payment_id] = snapshot.version
            latest[snapshot.payment_id] = snapshot
            steps[snapshot.payment_id].append(snapshot.step)
    await write(connection, ((one, to_json(one), steps[id_]) for id_, one in latest.items()), stored)
    late = await add_to_histories(connection, ((one.payment_id, one.step) for one in older))
    await remember_judged(connection, [*late, *((id_, step) for id_ in steps for step in steps[id_])])


async def apply_notes(connection: Connection, notes: Sequence[Note]) -> None:
    for note in notes:
        if isinstance(note, TopicsRebuilt):
            await _accept_rebuild(connection, note)
    await add_to_histories(
        connection,
        ((note.payment_id, step) for note in notes if isinstance(note, PaymentNoted) for step in note.steps),
    )
    await remember_cancels(connection, [note for note in notes if isinstance(note, CancelRequested)])


async def _require_same_history(connection: Connection, known: Sequence[Payment]) -> None:
    """Raises Fatal if the topic and the database have different steps for the same version.

    This happens if the database is a primary that was replaced in a failover or a restore. Its history then
    differs from the topic's, so the version numbers cannot be compared.
    """
    if known and (row := await fetch_one(connection, SQL["first_that_differs"], snapshots=json_array(known))):
        raise Fatal(
            f"Version {row['version']} of payment {row['payment_id']} on payment-status is not this "
            "database's. Restore a copy from before the last failover or restore (docs/restores.md)."
        )


async def _accept_rebuild(connection: Connection, rebuild: TopicsRebuilt) -> None:
    """Records that the topics were rebuilt, or raises Fatal if this database is from before the rebuild.

    Comparing the topics' ids would also show that, but a backup in format 1 does not store those ids.
    """
    if await fetch_value(connection, SQL["is_from_before"], rebuild_id=rebuild.rebuild_id):
        raise Fatal(
            f"The topics were rebuilt on {rebuild.at:%Y-%m-%d}, and this database is from before that. "
            "Restore a newer backup, or start from an empty database (docs/restores.md)."
        )
    await execute(connection, SQL["remember_rebuild"], rebuild_id=rebuild.rebuild_id)


def changelogs(kafka: KafkaSettings) -> list[Changelog[Any]]:
    """Returns the processor's changelogs. Payments come first, because notes add to their histories."""
    return [
        Changelog(Topic.PAYMENT_STATUS, TypeAdapter(Payment), apply_snapshots),
        Changelog[Note](Topic.PAYMENT_NOTES, TypeAdapter(Note), apply_notes),
        Changelog(
            Topic.DEAD_LETTER,
            TypeAdapter(DeadLetter),
            apply_dead_letters,
            partial(finish_dead_letters, kafka),
        ),
    ]
