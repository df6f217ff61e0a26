"""The period that a statement covers, and how reports write its times. No I/O."""

from collections.abc import Collection
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from payonce.providers.statements import Period, Statement

_ALMOST_A_DAY = timedelta(days=1, microseconds=-1)


def covered_period(statement: Statement, now: datetime) -> Period | None:
    """The period that the statement says it covers, or else the period of its rows.

    Today's statement may say that it runs to midnight. It then ends at its newest row.
    """
    if not statement.stated_period:
        return statement.row_period
    start, end = statement.stated_period
    return (start, end) if end <= now else statement.row_period and (start, statement.row_period[1])


def describe_period(statement: Statement, zone: ZoneInfo, now: datetime) -> str:
    if not (period := covered_period(statement, now)):
        return "no period"
    return f"{period[0].astimezone(zone):%Y-%m-%d %H:%M:%S} to {describe_time(period[1], zone)}"


def describe_time(moment: datetime, zone: ZoneInfo) -> str:
    """For example, `2026-04-03 18:00:00 in New York`."""
    place = zone.key.rpartition("/")[2].replace("_", " ")
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S} in {place}"


def widen_to_whole_days(
    since: datetime | None, until: datetime | None, zones: Collection[ZoneInfo]
) -> tuple[datetime | None, datetime | None]:
    """A range that began at another zone's midnight would miss some hours of a provider's day."""

    def midnights(moment: datetime) -> list[datetime]:
        return [datetime.combine(moment.astimezone(zone), time.min, zone) for zone in zones]

    return since and min(midnights(since)), until and max(midnights(until + _ALMOST_A_DAY))
