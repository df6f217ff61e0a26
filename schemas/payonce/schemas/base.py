"""The model that every record extends, and the field types they share."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

# One line of text. Postgres cannot store NUL, and no provider takes a control character.
PRINTABLE = r"^[^\x00-\x1f\x7f]*$"

Label = Annotated[str, StringConstraints(min_length=1, max_length=140, pattern=PRINTABLE)]
Description = Annotated[str, StringConstraints(max_length=140, pattern=PRINTABLE)]
Remark = Annotated[str, StringConstraints(max_length=1000, pattern=r"^[^\x00]*$")]
# Records call this field `provider`, because a provider's first connector has the provider's name.
StoredConnector = Annotated[Label, Field(alias="provider", description="The connector's name")]
Version = Annotated[int, Field(ge=1, lt=2**31)]


class Model(BaseModel):
    """Immutable; snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,  # errors reach logs, and inputs hold account numbers
    )


class Event(Model):
    """A record on a topic. Readers ignore fields they do not know, so that writers can add some."""

    schema_version: Literal[1] = 1

    @property
    def key(self) -> str:
        """The Kafka key: records with one key stay in order."""
        raise NotImplementedError


@dataclass
class RunningClock:
    """Unix time is `time.monotonic()` plus `offset`. `payonce.runtime.clock` sets it from Postgres."""

    offset: float | None = None


running_clock = RunningClock()


def wall_clock() -> datetime:
    """This machine's own time, which can jump."""
    return datetime.now(UTC)


def utc_now() -> datetime:
    """The time to decide by and to store. It is the wall clock until the process has reached a database."""
    if running_clock.offset is None:
        return wall_clock()
    return datetime.fromtimestamp(time.monotonic() + running_clock.offset, UTC)
