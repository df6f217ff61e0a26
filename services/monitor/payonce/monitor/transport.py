"""Faust's Kafka driver, changed so that an agent receives a whole fetch of evidence as one event.

Faust takes far longer to deliver an event than the monitor takes to count it. `stream.take` does not help,
because it makes its batches after the delivery. This module overrides private methods, so Faust's version
is pinned.
"""

import asyncio
from dataclasses import replace
from typing import Any

from faust.transport.drivers import aiokafka
from faust.types import TP

from payonce.schemas.topics import Topic

_GATHER_SECONDS = 0.5
_BACKLOG_RECORDS = 5000


class _Consumer(aiokafka.Consumer):
    _behind = False

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        """Bundles each partition's evidence into one record, whose value is the list of the real records."""
        if not self._behind:
            await asyncio.sleep(_GATHER_SECONDS)
        fetched = await super()._getmany(active_partitions, timeout)
        self._behind = sum(map(len, fetched.values())) >= _BACKLOG_RECORDS
        return {
            tp: [replace(records[-1], key=None, value=records)]
            if records and tp.topic.endswith(Topic.PROVIDER_RESULT)
            else records
            for tp, records in fetched.items()
        }

    # Faust stops committing at a gap in the offsets, and both bundles and transaction markers leave gaps.
    # Each agent handles its events in order, so it is safe to commit the highest acknowledged offset.

    def _new_offset(self, tp: TP) -> int | None:
        acknowledged = self._acked.pop(tp, None)
        self._acked_index.pop(tp, None)
        return max(acknowledged) + 1 if acknowledged else None

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass


class Transport(aiokafka.Transport):
    Consumer = _Consumer
