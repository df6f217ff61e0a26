"""Parses a topic's records into events. An unreadable record is refused, or it stops the service."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from confluent_kafka import Message
from prometheus_client import Counter
from pydantic import TypeAdapter, ValidationError

from payonce.runtime.errors import Fatal
from payonce.runtime.outbox import Change
from payonce.runtime.settings import KafkaSettings
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.dead_letters import DeadLetter, Origin, excerpt_of
from payonce.schemas.formats import FORMAT, Upgraded
from payonce.schemas.masking import mask_numbers
from payonce.schemas.topics import Topic

T = TypeVar("T")

INVALID_RECORD = "invalid_record"

_DEAD_LETTERS = Counter("payonce_dead_letters_total", "Records refused", ["topic"])
# Almost every record that Payonce writes contains a UUID. The few others are recognised by their type.
_LOOKS_LIKE_OURS = re.compile(
    rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    rb'|"(?:ledger|record|payonce)\.\w+"'
)


class Record(NamedTuple, Generic[T]):
    event: T
    message: Message
    topic: Topic

    @property
    def value(self) -> bytes:
        return self.message.value() or b""

    @property
    def origin(self) -> Origin:
        return origin_of(self.topic, self.message)

    def has_header(self, name: str) -> bool:
        return name in dict(self.message.headers() or ())

    def written_at(self, now: datetime) -> datetime:
        """When the record was written, by its producer's clock. A missing or future time becomes `now`."""
        milliseconds = self.message.timestamp()[1]
        return (
            datetime.fromtimestamp(milliseconds / 1000, UTC)
            if 0 < milliseconds < now.timestamp() * 1000
            else now
        )


@dataclass(frozen=True)
class ForeignRecord:
    """Takes the place of the event when a record was not written by Payonce."""

    cause: str


# Parses one message. It returns None for a record that the service does not need.
Read = Callable[[Message], T | ForeignRecord | None]


def describe(error: ValidationError) -> str:
    causes = []
    for item in error.errors(include_url=False)[:5]:
        problem = "unknown field" if item["type"] == "extra_forbidden" else item["msg"]
        causes.append(f"{'.'.join(map(str, item['loc'])) or 'record'}: {problem}")
    return "; ".join(causes)


def changelog_reader(
    kafka: KafkaSettings,
    topic: Topic,
    events: TypeAdapter[T],
    *,
    forbid_unknown: bool = False,
    wanted: Callable[[T], bool] = lambda _: True,
    skip_headers: Iterable[str] = (),
) -> Read[T]:
    """Returns the parser for a changelog.

    If it cannot read a record, the parser raises Fatal, because skipping a decision could pay twice. It
    returns ForeignRecord only if the record is clearly not from Payonce, or is listed in `skip_records`.

    Set `forbid_unknown` if the service stores the event and later writes it again. That would silently drop
    any unknown field. A record that has one of `skip_headers` is not wanted, and is not even parsed.
    """
    skipped = {(name, b"") for name in skip_headers}

    def read(message: Message) -> T | ForeignRecord | None:
        if skipped and not skipped.isdisjoint(message.headers() or ()):
            return None
        value = message.value() or b""
        try:
            event = events.validate_json(value, extra="forbid" if forbid_unknown else None)
        except ValidationError as error:
            cause = describe(error)
        else:
            return event if wanted(event) else None
        with suppress(ValidationError):
            if Upgraded.model_validate_json(value).schema_version <= FORMAT:
                return None
        origin = str(origin_of(topic, message))
        # The directory will gain types of record, and many of its records hold no UUID.
        ours = topic is Topic.DIRECTORY and b'"schemaVersion"' in value
        ours = ours or bool(_LOOKS_LIKE_OURS.search((message.key() or b"") + b" " + value))
        if origin in kafka.skip_records or not ours:
            return ForeignRecord(cause)
        raise Fatal(
            f"The record at {origin} cannot be read ({cause}). It is probably from a newer release, so "
            "upgrade this service. If you are sure that Payonce did not write it, list it in "
            "PAYONCE_KAFKA__SKIP_RECORDS."
        )

    return read


def refuse(change: Change, record: Record[Any], code: str, cause: str) -> DeadLetter:
    """Reports a refused record on `dead-letter`. The records after it are handled as usual."""
    letter = DeadLetter(
        service=change.service,
        origin=record.origin,
        code=code,
        cause=mask_numbers(cause[:2000])[:1000],
        excerpt=excerpt_of(record.value),
        at=utc_now(),
        payment_id=getattr(record.event, "payment_id", None),
        merchant_id=getattr(record.event, "merchant_id", None),
    )
    change.emit(Topic.DEAD_LETTER, [letter])
    _DEAD_LETTERS.labels(record.topic).inc()
    log.warning("refused a record", origin=str(letter.origin), code=code, paymentId=letter.payment_id)
    return letter


def origin_of(topic: Topic, message: Message) -> Origin:
    return Origin(topic=topic, partition=message.partition() or 0, offset=message.offset() or 0)
