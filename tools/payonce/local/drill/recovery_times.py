"""Works out how long payments took to flow again after each kind of fault."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from payonce.local.drill.plan import DISRUPTIONS
from payonce.local.drill.verdict import Movement
from payonce.schemas.base import Model

# This share of a batch must be paid. It is over 3/4, so all four partitions must be working.
# It is under 1, so a single slow payment does not count.
_SHARE = 0.9


class AppliedFault(NamedTuple):
    kind: str
    began: float
    ended: float  # after a kill, this is when the process was started again, not when it was ready


class TimedBatch(NamedTuple):
    """A batch that shows whether payments flow."""

    sent_at: float
    payment_ids: Sequence[str]


class RecoveryTime(Model):
    kind: str
    seconds: float | None  # None if payments never flowed again
    alone: bool  # whether no other fault overlapped this one


def recoveries(
    faults: Iterable[AppliedFault], batches: Iterable[TimedBatch], movements: Iterable[Movement]
) -> list[RecoveryTime]:
    """Each time runs from the fault's end until nine tenths of a batch sent after that are paid."""
    paid_at = {movement.payment_id: movement.at for movement in movements}
    flows = []
    for batch in batches:
        if times := sorted(paid_at[id_] for id_ in batch.payment_ids if id_ in paid_at):
            flows.append((batch.sent_at, times[int(_SHARE * len(times))]))
    spans = [
        (fault, min((flowed for sent, flowed in flows if sent >= fault.ended), default=float("inf")))
        for fault in faults
        if fault.kind in DISRUPTIONS
    ]
    return [
        RecoveryTime(
            kind=fault.kind,
            seconds=None if recovered_at == float("inf") else round(recovered_at - fault.ended, 1),
            alone=not any(
                other is not fault and other.began < recovered_at and fault.began < other_recovered_at
                for other, other_recovered_at in spans
            ),
        )
        for fault, recovered_at in spans
    ]


def by_kind(found: Iterable[RecoveryTime]) -> list[dict[str, object]]:
    """Returns for each kind the count, the median and longest times, and the longest with no overlap."""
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
