"""From evidence to tallies, and from tallies to a provider's health. Pure."""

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

# Older evidence is forgotten, so an outage or a silence is followed back this far and no further.
HORIZON_SECONDS = 600
_CLOCK_SKEW_SECONDS = 60

# A throttle, a decline and "still in progress" are all answers.
_NO_ANSWER = frozenset(
    {
        *(Reason.UNREACHABLE, Reason.TIMEOUT, Reason.CONNECTION_LOST, Reason.PROVIDER_ERROR),
        *(Reason.UNREADABLE, Reason.NO_TOKEN, Reason.BAD_CREDENTIALS, Reason.MISCONFIGURED),
    }
)


class _Heard(TypedDict):
    """Only the fields that are counted. Validating a whole record costs several times as much."""

    type: str
    provider: Label
    at: AwareDatetime
    source: NotRequired[str]
    outcome: NotRequired[str]
    reason: NotRequired[str | None]
    latencyMs: NotRequired[Annotated[int, Field(ge=0, lt=2**31)] | None]


_read = TypeAdapter(_Heard).validate_json


@dataclass
class Tally:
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


_SUMMED = [name for name in vars(Tally()) if name != "latency_max_ms"]


@dataclass(frozen=True)
class Part:
    """What one run of records from one partition adds to one provider's window."""

    provider: str
    start: int
    partition: int
    first_offset: int
    last_offset: int
    tally: Tally


@dataclass(frozen=True)
class Window:
    tally: Tally = field(default_factory=Tally)
    counted: dict[int, int] = field(default_factory=dict)  # by partition, the last offset in the tally

    def add(self, part: Part) -> "Window":
        """Faust repeats records after a crash, so a part that overlaps what is counted adds nothing."""
        if part.first_offset <= self.counted.get(part.partition, -1):
            return self
        sums = {name: getattr(self.tally, name) + getattr(part.tally, name) for name in _SUMMED}
        slowest = max(self.tally.latency_max_ms, part.tally.latency_max_ms)
        return Window(
            tally=Tally(**sums, latency_max_ms=slowest),
            counted=self.counted | {part.partition: part.last_offset},
        )


def window_start(timestamp: float) -> int:
    return int(timestamp // WINDOW_SECONDS) * WINDOW_SECONDS


class _Fetched(Protocol):
    offset: int
    timestamp: int  # Kafka's, in milliseconds
    value: bytes | None


def runs_of(records: Iterable[_Fetched], now: float) -> list[list[tuple[int, bytes]]]:
    """Cuts a fetch into runs of a second, sparing a long backlog from being parsed.

    After a crash, the part that straddles what was counted is dropped whole. This keeps it small.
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


def parts_of(partition: int, records: Iterable[tuple[int, bytes]], now: float) -> list[Part]:
    """Counts each (offset, value) in the window of its own `at`. What is unreadable or old is passed over."""
    tallies: defaultdict[tuple[str, int], Tally] = defaultdict(Tally)
    first: dict[tuple[str, int], int] = {}
    last: dict[tuple[str, int], int] = {}
    for offset, value in records:
        try:
            heard = _read(value)
        except ValidationError:
            continue  # an operator's decision, or a record that the processor dead-letters
        at = heard["at"].timestamp()
        if now - HORIZON_SECONDS < at < now + _CLOCK_SKEW_SECONDS:
            key = heard["provider"], window_start(at)
            _count(tallies[key], heard)
            first.setdefault(key, offset)
            last[key] = offset
    return [Part(*key, partition, first[key], last[key], tally) for key, tally in tallies.items()]


def _count(tally: Tally, heard: _Heard) -> None:
    source, outcome, latency_ms = heard.get("source"), heard.get("outcome"), heard.get("latencyMs")
    if source == "statement":
        return
    tally.succeeded += outcome == "succeeded"
    tally.failed += outcome == "failed"
    if latency_ms is None:
        # No call was made. M-Pesa's answer to a status query comes unasked too, as a callback does.
        tally.callbacks += source in ("callback", "query") or heard["type"] == "provider.notice"
        return
    tally.calls += 1
    tally.unanswered += heard.get("reason") in _NO_ANSWER
    tally.latency_total_ms += latency_ms
    tally.latency_max_ms = max(tally.latency_max_ms, latency_ms)
    if source == "reply":
        tally.submits += 1
        tally.acknowledged += outcome == "acknowledged"
        tally.unknown += outcome == "unknown"


def health(provider: str, start: int, tallies: Mapping[int, Tally]) -> ProviderHealth:
    """The window that begins at `start`, given the provider's tallies by their starts."""
    tally, end = tallies.get(start, Tally()), start + WINDOW_SECONDS
    backwards = [(at, tallies[at]) for at in sorted(tallies, reverse=True) if at <= start]
    finals = tally.succeeded + tally.failed
    return ProviderHealth(
        connector=provider,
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
        callback_silence_seconds=start - _silent_since(start, backwards),
        outage=_is_outage(tally for _, tally in backwards),
    )


def _silent_since(start: int, backwards: Iterable[tuple[int, Tally]]) -> int:
    """The earliest window with an acknowledged submit that no callback of any kind has followed."""
    for at, tally in backwards:
        if tally.callbacks:
            break
        if tally.acknowledged:
            start = at
    return start


def _is_outage(backwards: Iterable[Tally]) -> bool:
    """Enough calls have gone unanswered since the last window in which most were answered.

    A window with no calls ends nothing: a tripped breaker lets only a probe through now and then.
    """
    unanswered = 0
    for tally in backwards:
        if 2 * tally.unanswered < tally.calls:
            # The calls that tripped the breaker may be the last few of an otherwise good window.
            return unanswered > 0 and unanswered + tally.unanswered >= FAILURES_TO_TRIP
        unanswered += tally.unanswered
    return unanswered >= FAILURES_TO_TRIP
