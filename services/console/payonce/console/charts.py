"""Pure functions that lay out a connector's chart. A template draws it as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from payonce.schemas.health import WINDOW_SECONDS, ProviderHealth

# The monitor stops reporting an idle connector, so a window older than this no longer describes the present.
_CURRENT_FOR = timedelta(seconds=6 * WINDOW_SECONDS)


@dataclass(frozen=True)
class Column:
    """One window. Lengths are percentages of the plot."""

    window: ProviderHealth
    left: float
    calls: float
    unanswered: float
    latency: float


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    width: float
    ticks: list[datetime]
    most_calls: int
    slowest_ms: int
    current: ProviderHealth | None
    # The rest describe the whole chart, because a single window is often empty.
    submits: int
    unknown_rate: float | None
    last_failure_rate: float | None
    latency_ms: float | None


def chart(windows: Sequence[ProviderHealth], now: datetime, span: timedelta) -> Chart:
    start = now - span
    shown = [window for window in windows if start <= window.window_start <= now]
    most_calls = max((window.calls for window in shown), default=0)
    slowest_ms = max((window.latency_mean_ms or 0 for window in shown), default=0)
    columns = [
        Column(
            window,
            left=round(100 * ((window.window_start - start) / span), 2),
            calls=_height(window.calls, most_calls),
            unanswered=_height(window.unanswered, most_calls),
            latency=_height(window.latency_mean_ms or 0, slowest_ms),
        )
        for window in shown
    ]
    return Chart(
        columns,
        width=round(100 * WINDOW_SECONDS / span.total_seconds(), 3),
        ticks=[start, now - span / 2, now],
        most_calls=most_calls,
        slowest_ms=slowest_ms,
        current=shown[-1] if shown and now - shown[-1].window_end < _CURRENT_FOR else None,
        submits=sum(window.submits for window in shown),
        unknown_rate=_mean([(window.unknown_rate, window.submits) for window in shown]),
        # A window does not say how many outcomes its rate covers, so these cannot be averaged.
        last_failure_rate=next(
            (one.failure_rate for one in shown[::-1] if one.failure_rate is not None), None
        ),
        latency_ms=_mean([(window.latency_mean_ms, window.calls) for window in shown]),
    )


def _height(value: int, most: int) -> float:
    """A bar is at least 2% high, so that one call among thousands is still visible."""
    return round(max(2, 100 * value / most), 1) if value and most else 0


def _mean(weighted: Sequence[tuple[float | None, int]]) -> float | None:
    known = [(value, weight) for value, weight in weighted if value is not None and weight]
    return sum(value * weight for value, weight in known) / sum(w for _, w in known) if known else None
