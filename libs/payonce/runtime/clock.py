"""Keeps `utc_now` correct even if one machine's clock is wrong.

Copies share times through Postgres, such as settlement dates, leases, expiries and rate limits. So each
process takes its starting time from Postgres, and counts from there with the monotonic clock, which never
jumps. We call the result the running clock.

Every few seconds, the process sets the running clock to the median of three clocks: the running clock itself,
this machine's wall clock and Postgres's clock. If only one clock jumps, the other two outvote it. This also
corrects the running clock when it is the wrong one, for example after the machine was suspended.

The code represents each clock as an offset: its Unix time minus `time.monotonic()`.
"""

import time
from statistics import median
from typing import Any

import psycopg
from prometheus_client import Gauge
from psycopg.rows import tuple_row

from payonce.runtime.errors import Fatal
from payonce.runtime.telemetry import log
from payonce.schemas.base import running_clock, wall_clock

RENEW_EVERY_SECONDS = 5
_REFUSE_BEYOND_SECONDS = 60
_WARN_BEYOND_SECONDS = 5

_DIFFERENCE = Gauge("payonce_clock_difference_seconds", "How far this machine's clock is ahead of Postgres's")


class ClockKeeper:
    def __init__(self) -> None:
        self._warned = False

    async def start(self, connection: psycopg.AsyncConnection[Any]) -> None:
        """Sets the running clock, unless this process has done so already."""
        if running_clock.offset is None:
            await self.renew(connection)

    async def renew(self, connection: psycopg.AsyncConnection[Any]) -> None:
        cursor = connection.cursor(row_factory=tuple_row)
        asked = time.monotonic()
        await cursor.execute("select extract(epoch from clock_timestamp())::float8")
        answered = time.monotonic()
        [(postgres,)] = await cursor.fetchall()
        wall = wall_clock().timestamp() - time.monotonic()
        running_clock.offset, difference = vote(
            running_clock.offset, wall, (postgres - answered, postgres - asked)
        )
        self._report(difference)

    def _report(self, difference: float) -> None:
        _DIFFERENCE.set(difference)
        differs = abs(difference) > _WARN_BEYOND_SECONDS
        if differs and not self._warned:
            log.warning("this machine's clock differs from Postgres's", secondsAhead=round(difference))
        elif self._warned and not differs:
            log.info("this machine's clock agrees with Postgres's again")
        self._warned = differs


def vote(running: float | None, wall: float, postgres: tuple[float, float]) -> tuple[float, float]:
    """Returns the running clock's new offset, and how far the wall clock is ahead of Postgres's.

    Postgres read its clock at some moment between our query and its answer, so we know only a range for its
    offset. Each comparison uses the nearest point of that range, so a slow answer does not move the running
    clock.
    """
    nearest_to_wall = median([wall, *postgres])
    difference = wall - nearest_to_wall
    if running is not None:
        return median([running, wall, median([running, *postgres])]), difference
    # With only two clocks, there is no way to tell which one is wrong.
    if abs(difference) > _REFUSE_BEYOND_SECONDS:
        raise Fatal(
            f"This machine's clock is {abs(difference):,.0f} seconds "
            f"{'ahead of' if difference > 0 else 'behind'} the Postgres server's clock. "
            "Correct the one that is wrong, for example by turning on NTP, and start again."
        )
    return nearest_to_wall, difference
