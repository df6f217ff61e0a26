"""How long payments took to flow again after each kind of fault. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from payonce.local.drill.plan import DISRUPTIONS
from payonce.local.drill.verdict import Movement
from payonce.schemas.base import Model

# More than three partitions of four can supply, and few enough to pass over a payment that is slow.
_SHARE = 0.9


class Strike(NamedTuple):
    kind: str
    began: float
    ended: float  # for a kill, when the process was started again, not when it was ready


class Probe(NamedTuple):
    """A batch that shows whether payments flow."""

    sent_at: float
    payment_ids: Sequence[str]


class Recovery(Model):
    kind: str
    seconds: float | None  # None if payments never flowed again
    alone: bool  # no other fault was at work meanwhile


def recoveries(
    strikes: Iterable[Strike], probes: Iterable[Probe], movements: Iterable[Movement]
) -> list[Recovery]:
    """From a fault's end until nine tenths of some batch that was sent after it had been paid."""
    paid_at = {movement.payment_id: movement.at for movement in movements}
    flows = []
    for probe in probes:
        if times := sorted(paid_at[id_] for id_ in probe.payment_ids if id_ in paid_at):
            flows.append((probe.sent_at, times[int(_SHARE * len(times))]))
    spans = [
        (strike, min((flowed for sent, flowed in flows if sent >= strike.ended), default=float("inf")))
        for strike in strikes
        if strike.kind in DISRUPTIONS
    ]
    return [
        Recovery(
            kind=strike.kind,
            seconds=None if over == float("inf") else round(over - strike.ended, 1),
            alone=not any(
                other is not strike and other.began < over and strike.began < its_over
                for other, its_over in spans
            ),
        )
        for strike, over in spans
    ]


def by_kind(found: Iterable[Recovery]) -> list[dict[str, object]]:
    """A row for each kind: how many, the median and longest seconds, and the longest of those alone."""
    kinds = defaultdict(list)
    for recovery in found:
        kinds[recovery.kind].append(recovery)
    rows: list[dict[str, object]] = []
    for kind in filter(kinds.__contains__, DISRUPTIONS):
        seconds = [float("inf") if one.seconds is None else one.seconds for one in kinds[kind]]
        alone = [taken for taken, one in zip(seconds, kinds[kind], strict=True) if one.alone]
        figures = {"median": round(median(seconds), 1), "longest": max(seconds)}
        rows.append({"kind": kind, "faults": len(seconds), **figures, "alone": max(alone, default=None)})
    return rows
