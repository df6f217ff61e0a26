"""The model that every record extends, and the field types they share."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

# One line of text. Postgres cannot store NUL, and providers do not accept control characters.
PRINTABLE = r"^[^\x00-\x1f\x7f]*$"

Label = Annotated[str, StringConstraints(min_length=1, max_length=140, pattern=PRINTABLE)]
Description = Annotated[str, StringConstraints(max_length=140, pattern=PRINTABLE)]
Remark = Annotated[str, StringConstraints(max_length=1000, pattern=r"^[^\x00]*$")]
# Records call this field `provider`, because a provider's first connector has the provider's name.
StoredConnector = Annotated[Label, Field(alias="provider", description="The connector's name")]
Version = Annotated[int, Field(ge=1, lt=2**31)]


class Model(BaseModel):
    """An immutable model. Its fields are snake_case in Python and camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,  # errors are logged, and the input may hold account numbers
    )

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Returns a copy with these fields changed. Unlike `model_copy`, it validates the new values."""
        valid = _changes_validator(type(self)).validate_python(changes, extra="forbid")
        # We make the copy as unpickling does, because `model_copy` takes twice as long.
        copy = object.__new__(type(self))
        copy.__setstate__(
            {
                "__dict__": vars(self) | valid,
                "__pydantic_fields_set__": self.model_fields_set,
                "__pydantic_extra__": None,
                "__pydantic_private__": None,
            }
        )
        return copy


@cache
def _changes_validator(model: type[Model]) -> TypeAdapter[dict[str, object]]:
    """Validating only the changed fields takes a fraction of the time that the whole model does."""
    fields = {name: field.rebuild_annotation() for name, field in model.model_fields.items()}
    changes: Any = TypedDict("changes", fields, total=False)  # type: ignore[misc]
    # pydantic takes this setting only from the outermost type, and refuses it if that is a TypedDict.
    return TypeAdapter(cast(Any, changes) | None, config=ConfigDict(hide_input_in_errors=True))


class Event(Model):
    """A record on a topic. Readers ignore fields they do not know, so that writers can add some."""

    schema_version: Literal[1] = 1

    @property
    def key(self) -> str:
        """The Kafka key. Records that have the same key stay in order."""
        raise NotImplementedError

    @property
    def header(self) -> str | None:
        """The name of a Kafka header, with no value, that lets a reader skip this record unparsed."""
        return None


@dataclass
class RunningClock:
    """A clock that does not jump: the Unix time is `time.monotonic()` plus `offset`.

    `payonce.runtime.clock` sets the offset from Postgres's clock.
    """

    offset: float | None = None


running_clock = RunningClock()


def wall_clock() -> datetime:
    """This machine's own time, which can jump."""
    return datetime.now(UTC)


def utc_now() -> datetime:
    """The current time. Use it for every decision and for every time that is stored.

    Until the process has connected to a database, this is the wall clock.
    """
    if running_clock.offset is None:
        return wall_clock()
    return datetime.fromtimestamp(time.monotonic() + running_clock.offset, UTC)
