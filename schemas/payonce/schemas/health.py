"""Records on `provider-health`: how each connector behaved during one short window of time.

These records are only for information. No payment waits for them.
"""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event, StoredConnector

WINDOW_SECONDS = 10

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class ProviderHealth(Event):
    """The figures for one connector and one window.

    A window is published again when late evidence changes it, so keep the last record for each window. A rate
    or a latency is left out if the window had no data for it.
    """

    type: Literal["provider.health"] = "provider.health"
    connector: StoredConnector
    window_start: AwareDatetime
    window_end: AwareDatetime

    submits: Count  # attempts to send a payment
    calls: Count  # submits and queries
    unanswered: Count  # calls that got no usable answer
    callbacks: Count
    failure_rate: Share | None = None  # the share of the final outcomes that were failures
    unknown_rate: Share | None = None  # the share of the submits whose outcome was unknown
    latency_mean_ms: Count | None = None
    latency_max_ms: Count | None = None
    # How long acknowledged submits have been waiting while no callback at all has arrived.
    callback_silence_seconds: Count = 0
    outage: bool

    @property
    def key(self) -> str:
        return self.connector
