"""Checks that ingest writes to the topics that the processor reads. If not, ingest must not answer 202."""

import asyncio
from contextlib import suppress

from payonce.runtime.admin import Admin, ask
from payonce.runtime.database import Database
from payonce.runtime.errors import Fatal, Outage, TopicsLost
from payonce.runtime.process import Process
from payonce.runtime.topic_checks import (
    KnownKafka,
    add_positions,
    check_lengths,
    check_topics,
    require_cluster,
    require_none_lost,
    require_safe_settings,
)
from payonce.schemas.topics import topics_of

_TOPICS = topics_of("ingest")


class KafkaCheck:
    """Lost topics do not stop ingest, because it must go on keeping the providers' callbacks."""

    def __init__(self, process: Process, database: Database) -> None:
        self.passed_once = asyncio.Event()
        self.fault: str | None = None  # why the topics must not be written
        self._process = process
        self._database = database
        self._admin = Admin(process.settings.kafka)
        self._known: KnownKafka | None = None

    async def run(self) -> None:
        """Raises Outage unless requests can be written."""
        try:
            await self._check()
        except Fatal as error:
            if not (self._known or isinstance(error, TopicsLost)):
                raise  # this copy was started with the wrong settings
            self.fault = self._process.warnings["kafka"] = str(error)
            raise Outage(self.fault) from None
        self.fault = None
        self._process.warnings.pop("kafka", None)
        self.passed_once.set()

    async def _check(self) -> None:
        admin = self._admin
        try:
            async with self._database.connection() as connection:
                known, found = await check_topics(connection, "ingest", admin, _TOPICS)
                if self._known is None:
                    await ask(lambda: require_safe_settings(admin, found))
                self._known = known
                await add_positions(connection, "processor", known)
                # One partition with no leader must not stop the writes to the others.
                with suppress(Outage):
                    await check_lengths(connection, known, admin, found)
        except Outage:
            if self._known is None or self.fault:
                raise
            # Ingest accepts requests while Postgres is away, so we check against what we last read there.
            require_cluster(self._known, await ask(admin.cluster_id), admin.kafka.prefix)
            require_none_lost(self._known, _TOPICS, await ask(lambda: admin.describe(_TOPICS)))
