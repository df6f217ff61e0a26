"""What the stored parts of a gate have in common."""

from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import ConfigDict

from payonce.schemas.base import Model

NEVER = datetime(1970, 1, 1, tzinfo=UTC)
# A difference this small between the clocks of two copies is normal.
_CLOCK_SKEW_SECONDS = 5


class GatePart(Model):
    # Keep unknown fields. During an upgrade, an older copy rewrites the gate and must not drop what a newer
    # copy stored.
    model_config = ConfigDict(extra="allow")

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def plausible(stored: datetime, now: datetime, most_seconds_ahead: float = 0) -> datetime:
    """Returns the stored time, or `now` if only a wrong clock could have written a time so far ahead."""
    furthest = now + timedelta(seconds=most_seconds_ahead + _CLOCK_SKEW_SECONDS)
    return stored if stored <= furthest else now
