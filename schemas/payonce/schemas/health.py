"""`provider-health`: how each provider behaved in one short window. Advice only; no payment waits on it."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event, StoredConnector

WINDOW_SECONDS = 10

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class ProviderHealth(Event):
    """A window comes again when late evidence changes it, so keep the last record for each window.

    A rate or a latency is left out when the window had nothing to measure it by.
    """

    type: Literal["provider.health"] = "provider.health"
    connector: StoredConnector
    window_start: AwareDatetime
    window_end: AwareDatetime

    submits: Count  # the volume: attempts to pay
    calls: Count  # submits and queries
    unanswered: Count  # calls that got no usable answer
    callbacks: Count
    failure_rate: Share | None = None  # of the final outcomes heard, the failures
    unknown_rate: Share | None = None  # of the submits, those that may or may not have acted
    latency_mean_ms: Count | None = None
    latency_max_ms: Count | None = None
    # How long acknowledged submits have gone without any callback at all.
    callback_silence_seconds: Count = 0
    outage: bool

    @property
    def key(self) -> str:
        return self.connector
