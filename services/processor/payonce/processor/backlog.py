"""Finds out when the processor has read every record that its topics held at a given moment."""

from collections.abc import Sequence
from datetime import datetime

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import Database
from payonce.runtime.kafka import Positions
from payonce.runtime.publisher import stored_positions
from payonce.schemas.topics import Topic


class Backlog:
    def __init__(self, database: Database, admin: Admin, topics: Sequence[Topic]) -> None:
        self._database = database
        self._admin = admin
        self._topics = topics
        self._target: tuple[datetime, dict[Topic, Positions]] | None = None

    async def read_to(self, now: datetime) -> datetime | None:
        """Returns a time such that the processor has read every record written before it, or None.

        The first call notes `now` and the current ends of the topics. Calls return None until the processor
        has read to those ends. Then one call returns the noted time, and the next call starts again.
        """
        if self._target is None:
            self._target = now, await ask(lambda: self._admin.ends_of(self._admin.describe(self._topics)))
        moment, ends = self._target
        async with self._database.connection() as connection:
            for topic in self._topics:
                read = await stored_positions(connection, topic)
                if topic not in ends or any(read.get(number, 0) < end for number, end in ends[topic].items()):
                    return None
        self._target = None
        return moment
