"""The options `--from` and `--to`, for the commands that read Kafka or Postgres directly."""

from datetime import UTC, datetime, tzinfo
from typing import Annotated

import typer

from payonce.runtime.errors import Fatal

_TIME = "A date or an ISO 8601 time. It is in PAYONCE_TIME_ZONE unless it has an offset."
Since = Annotated[str | None, typer.Option("--from", help=f"From this moment. {_TIME}")]
Until = Annotated[str | None, typer.Option("--to", help="Up to, and not including, this moment.")]


def moment(text: str | None, option: str, zone: tzinfo) -> datetime | None:
    if text is None:
        return None
    try:
        given = datetime.fromisoformat(text.strip())
        if not 2000 <= given.year < 3000:
            raise ValueError
    except ValueError:
        raise Fatal(f"Write {option} like 2026-08-31 or 2026-08-31T18:00:00Z.") from None
    return (given if given.tzinfo else given.replace(tzinfo=zone)).astimezone(UTC)
