"""Faust's Kafka driver, changed to hand over evidence a fetch at a time.

Faust spends far more on carrying an event to an agent than the monitor does on counting it, and
`stream.take` batches only after that cost is paid. This overrides private methods, so Faust is pinned.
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
        """Each partition's evidence becomes one record, whose value is the list of them all."""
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

    # Faust commits only unbroken runs of offsets, which bundles and transaction markers both break.
    # Each agent takes its events in order, so the highest one acknowledged speaks for the rest.

    def _new_offset(self, tp: TP) -> int | None:
        acknowledged = self._acked.pop(tp, None)
        self._acked_index.pop(tp, None)
        return max(acknowledged) + 1 if acknowledged else None

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        pass


class Transport(aiokafka.Transport):
    Consumer = _Consumer
