"""During a catch-up, restores the processor's refusals from `dead-letter`."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing

from payonce.processor.refusals import SQL, StoredRefusal, digest, store_refusals
from payonce.processor.request_records import parse_request
from payonce.runtime.database import Connection, execute, fetch_all
from payonce.runtime.outbox import unpack
from payonce.runtime.reader import read_offsets
from payonce.runtime.settings import KafkaSettings
from payonce.schemas.dead_letters import DeadLetter, excerpt_of
from payonce.schemas.topics import REQUESTS, Topic


async def apply_dead_letters(connection: Connection, letters: Sequence[DeadLetter]) -> None:
    await store_refusals(
        connection, [StoredRefusal(one, None) for one in letters if one.service == "processor"]
    )


async def finish_dead_letters(kafka: KafkaSettings, connection: Connection) -> None:
    # Format 1 had no table of refusals, so its newest dead letters may be only in the outbox.
    for row in await fetch_all(connection, SQL["unpublished"]):
        unpublished = [one.value for one in unpack(row["events"]) if one.topic == Topic.DEAD_LETTER]
        await apply_dead_letters(connection, [DeadLetter.model_validate_json(value) for value in unpublished])
    await _read_refused_records(kafka, connection)


async def _read_refused_records(kafka: KafkaSettings, connection: Connection) -> None:
    """Reads each refused record from its topic, and stores the record's digest with the refusal.

    A dead letter has only a masked excerpt. We need the whole record to tell a repeated request from a
    corrected one.
    """
    by_partition: dict[tuple[str, int], dict[int, list[DeadLetter]]] = defaultdict(lambda: defaultdict(list))
    for row in await fetch_all(connection, SQL["not_looked_up"]):
        letter = DeadLetter.model_validate_json(row["letter"])
        by_partition[letter.origin.topic, letter.origin.partition][letter.origin.offset].append(letter)
    for (topic, partition), letters in by_partition.items():
        async with aclosing(read_offsets(kafka, topic, partition, letters)) as batches:
            async for messages in batches:
                found = [
                    _refusal(letter, message.value() or b"")
                    for message in messages
                    for letter in letters[message.offset() or 0]
                    if letter.excerpt == excerpt_of(message.value() or b"")
                ]
                await store_refusals(connection, found)
                # Postgres closes a publisher's connection if it is idle
                await connection.execute("select")
    if by_partition:
        await execute(connection, SQL["mark_looked_up"])


def _refusal(letter: DeadLetter, record: bytes) -> StoredRefusal:
    if letter.origin.topic in REQUESTS:
        # In format 1, a dead letter had no merchant id. It also had no payment id if the record could not be
        # parsed.
        request = parse_request(record)
        names = {name: getattr(request, name, None) for name in ("payment_id", "merchant_id")}
        letter = letter.model_copy(update=names)
    return StoredRefusal(letter, digest(record))
