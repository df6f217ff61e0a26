"""Lists the records that a service refused, and sends them again."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from payonce.directory.audit import audit
from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import Database
from payonce.runtime.errors import Fatal
from payonce.runtime.producer import Outgoing, Producer
from payonce.runtime.reader import read_offsets, replay_all
from payonce.runtime.settings import KafkaSettings, Settings
from payonce.schemas.dead_letters import RESENT, DeadLetter, excerpt_of
from payonce.schemas.topics import Topic


async def find_letters(
    kafka: KafkaSettings, wanted: Callable[[DeadLetter], bool], *, limit: int, since: datetime | None = None
) -> tuple[list[DeadLetter], bool]:
    """Returns the newest `limit` letters, oldest first, one for each record, and whether there are more."""
    admin, topic = Admin(kafka), Topic.DEAD_LETTER
    start = await ask(lambda: admin.positions_at(topic, since) if since else admin.starts(topic))
    letters: dict[tuple[str, str], DeadLetter] = {}
    more = False
    async for batch in replay_all(kafka, topic, start, await ask(lambda: admin.ends(topic))):
        for message in batch.messages:
            with suppress(ValidationError):
                if wanted(letter := DeadLetter.model_validate_json(message.value() or b"")):
                    # After a rebuild of the topics, another record can have the same origin.
                    letters.setdefault((str(letter.origin), letter.excerpt), letter)
            if len(letters) > limit:
                del letters[next(iter(letters))]
                more = True
    return list(letters.values()), more


async def letters_at(kafka: KafkaSettings, origins: Collection[str]) -> list[DeadLetter]:
    """Raises Fatal if an origin has no dead letter, because only a refused record may be sent again."""
    letters, _ = await find_letters(kafka, lambda letter: str(letter.origin) in origins, limit=sys.maxsize)
    newest = {str(letter.origin): letter for letter in letters}
    if unknown := set(origins) - newest.keys():
        raise Fatal(f"No dead letter has the origin {min(unknown)}. `payonce dead-letters` lists them.")
    return list(newest.values())


async def _originals(kafka: KafkaSettings, letters: Sequence[DeadLetter]) -> list[Outgoing]:
    """Reads the refused records' keys and bytes from their topics, in each partition's order."""
    records, origins = [], [letter.origin for letter in letters]
    for topic, partition in sorted({(origin.topic, origin.partition) for origin in origins}):
        offsets = {
            letter.origin.offset: letter.excerpt
            for letter in letters
            if (letter.origin.topic, letter.origin.partition) == (topic, partition)
        }
        async for messages in read_offsets(kafka, topic, partition, list(offsets)):
            for message in messages:
                offset, value = message.offset() or 0, message.value() or b""
                if offsets[offset] == excerpt_of(value):
                    del offsets[offset]
                    records.append(Outgoing(topic, message.key() or b"", value, RESENT))
        if offsets:
            raise Fatal(f"{topic} no longer holds {topic}:{partition}:{min(offsets)}. Nothing was sent.")
    return records


async def resend(settings: Settings, operator: str, letters: Sequence[DeadLetter]) -> None:
    """Copies each record to the end of its topic. Doing it twice is safe, since consumers ignore repeats."""
    records = await _originals(settings.kafka, letters)
    async with (
        Database(settings.database_url.get_secret_value(), "recovery", size=1) as database,
        database.connection() as connection,
        Producer(settings.kafka) as producer,
    ):
        await audit(connection, operator, "dead_letter.resent", [str(letter.origin) for letter in letters])
        await producer.write(records)
