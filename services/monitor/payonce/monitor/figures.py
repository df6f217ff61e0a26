"""Pure functions that count evidence, and work out a connector's health from the counts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, NotRequired, Protocol

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from payonce.providers.findings import Reason
from payonce.providers.gate import FAILURES_TO_TRIP
from payonce.schemas.base import Label
from payonce.schemas.health import WINDOW_SECONDS, ProviderHealth

# The monitor forgets older evidence, so it never reports an outage or a silence as longer than this.
HORIZON_SECONDS = 600
_CLOCK_SKEW_SECONDS = 60

# A throttle, a decline and "still in progress" are not listed, because the provider did answer.
_NO_ANSWER = frozenset(
    {
        *(Reason.UNREACHABLE, Reason.TIMEOUT, Reason.CONNECTION_LOST, Reason.PROVIDER_ERROR),
        *(Reason.UNREADABLE, Reason.NO_TOKEN, Reason.BAD_CREDENTIALS, Reason.MISCONFIGURED),
    }
)


class _CountedFields(TypedDict):
    """The fields of a record that the monitor counts. Validating the whole record is several times slower."""

    type: str
    provider: Label  # the connector's name
    at: AwareDatetime
    source: NotRequired[str]
    outcome: NotRequired[str]
    reason: NotRequired[str | None]
    latencyMs: NotRequired[Annotated[int, Field(ge=0, lt=2**31)] | None]


_read = TypeAdapter(_CountedFields).validate_json


@dataclass
class CallCounts:
    submits: int = 0
    acknowledged: int = 0
    unknown: int = 0
    calls: int = 0
    unanswered: int = 0
    latency_total_ms: int = 0
    latency_max_ms: int = 0
    callbacks: int = 0
    succeeded: int = 0
    failed: int = 0


_SUMMED = [name for name in vars(CallCounts()) if name != "latency_max_ms"]


@dataclass(frozen=True)
class Subtotal:
    """What some consecutive records of one partition add to one connector's window."""

    connector: str
    start: int
    partition: int
    first_offset: int
    last_offset: int
    tally: CallCounts


@dataclass(frozen=True)
class Window:
    tally: CallCounts = field(default_factory=CallCounts)
    counted: dict[int, int] = field(default_factory=dict)  # by partition, the last offset in the tally

    def add(self, subtotal: Subtotal) -> "Window":
        """Ignores a subtotal that overlaps what is already counted. Faust repeats records after a crash."""
        if subtotal.first_offset <= self.counted.get(subtotal.partition, -1):
            return self
        sums = {name: getattr(self.tally, name) + getattr(subtotal.tally, name) for name in _SUMMED}
        slowest = max(self.tally.latency_max_ms, subtotal.tally.latency_max_ms)
        return Window(
            tally=CallCounts(**sums, latency_max_ms=slowest),
            counted=self.counted | {subtotal.partition: subtotal.last_offset},
        )


def window_start(timestamp: float) -> int:
    return int(timestamp // WINDOW_SECONDS) * WINDOW_SECONDS


class _KafkaRecord(Protocol):
    offset: int
    timestamp: int  # Kafka's, in milliseconds
    value: bytes | None


def split_by_second(records: Iterable[_KafkaRecord], now: float) -> list[list[tuple[int, bytes]]]:
    """Splits a fetch into runs of one second. It drops old records, so that a backlog is not parsed.

    After a crash, a subtotal that was partly counted is ignored as a whole. Short runs keep that loss small.
    """
    runs: list[list[tuple[int, bytes]]] = []
    oldest_ms, run_ends_ms = (now - HORIZON_SECONDS) * 1000, 0
    for record in records:
        if record.timestamp > oldest_ms:
            if record.timestamp >= run_ends_ms:
                runs.append([])
                run_ends_ms = record.timestamp + 1000
            runs[-1].append((record.offset, record.value or b""))
    return runs


def count_evidence(partition: int, records: Iterable[tuple[int, bytes]], now: float) -> list[Subtotal]:
    """Counts each (offset, value) in the window that contains its `at`. Skips old and unreadable records."""
    tallies: defaultdict[tuple[str, int], CallCounts] = defaultdict(CallCounts)
    first: dict[tuple[str, int], int] = {}
    last: dict[tuple[str, int], int] = {}
    for offset, value in records:
        try:
            record = _read(value)
        except ValidationError:
            continue  # an operator's decision, or a record that the processor dead-letters
        at = record["at"].timestamp()
        if now - HORIZON_SECONDS < at < now + _CLOCK_SKEW_SECONDS:
            key = record["provider"], window_start(at)
            _count(tallies[key], record)
            first.setdefault(key, offset)
            last[key] = offset
    return [Subtotal(*key, partition, first[key], last[key], tally) for key, tally in tallies.items()]


def _count(tally: CallCounts, record: _CountedFields) -> None:
    source, outcome, latency_ms = record.get("source"), record.get("outcome"), record.get("latencyMs")
    if source == "statement":
        return
    tally.succeeded += outcome == "succeeded"
    tally.failed += outcome == "failed"
    if latency_ms is None:
        # We made no call, so the provider called us. Some providers answer a query by callback too.
        tally.callbacks += source in ("callback", "query") or record["type"] == "provider.notice"
        return
    tally.calls += 1
    tally.unanswered += record.get("reason") in _NO_ANSWER
    tally.latency_total_ms += latency_ms
    tally.latency_max_ms = max(tally.latency_max_ms, latency_ms)
    if source == "reply":
        tally.submits += 1
        tally.acknowledged += outcome == "acknowledged"
        tally.unknown += outcome == "unknown"


def health(connector: str, start: int, tallies: Mapping[int, CallCounts]) -> ProviderHealth:
    """The health in the window that begins at `start`. `tallies` has each window's tally by its start."""
    tally, end = tallies.get(start, CallCounts()), start + WINDOW_SECONDS
    newest_first = [(at, tallies[at]) for at in sorted(tallies, reverse=True) if at <= start]
    finals = tally.succeeded + tally.failed
    return ProviderHealth(
        connector=connector,
        window_start=datetime.fromtimestamp(start, UTC),
        window_end=datetime.fromtimestamp(end, UTC),
        submits=tally.submits,
        calls=tally.calls,
        unanswered=tally.unanswered,
        callbacks=tally.callbacks,
        failure_rate=tally.failed / finals if finals else None,
        unknown_rate=tally.unknown / tally.submits if tally.submits else None,
        latency_mean_ms=round(tally.latency_total_ms / tally.calls) if tally.calls else None,
        latency_max_ms=tally.latency_max_ms if tally.calls else None,
        callback_silence_seconds=start - _silent_since(start, newest_first),
        outage=_is_outage(tally for _, tally in newest_first),
    )


def _silent_since(start: int, newest_first: Iterable[tuple[int, CallCounts]]) -> int:
    """The start of the earliest window that has an acknowledged submit and no callback since."""
    for at, tally in newest_first:
        if tally.callbacks:
            break
        if tally.acknowledged:
            start = at
    return start


def _is_outage(newest_first: Iterable[CallCounts]) -> bool:
    """Whether enough calls have gone unanswered since the last window in which most calls were answered.

    A window with no calls does not end an outage, because a tripped breaker lets very few calls through.
    """
    unanswered = 0
    for tally in newest_first:
        if 2 * tally.unanswered < tally.calls:
            # The calls that tripped the breaker may be the last few of an otherwise good window.
            return unanswered > 0 and unanswered + tally.unanswered >= FAILURES_TO_TRIP
        unanswered += tally.unanswered
    return unanswered >= FAILURES_TO_TRIP
