"""Decides what the drill breaks, and when. The same seed gives the same plan."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from payonce.local.simulators.behaviours import BEHAVIOURS

SERVICES = ("ingest", "processor", "recovery", "ledger")
LEASE_SECONDS = 5

# The kinds of fault that can stop payments. Each has the least and the most seconds that it lasts.
DISRUPTIONS = {
    "sigkill": (0, 0),
    "sigstop": (LEASE_SECONDS + 1, 12),  # after the longest, the frozen copy has lost its locks too
    "rolling_restart": (0, 0),
    "broker_kill": (0, 1),
    "leader_loss": (4, 8),
    "postgres_kill": (0, 2),
    "read_only": (1, 4),
    "failover": (2, 3),  # how far the promoted replica lags
    "postgres_cut": (0.5, 2),
    "postgres_stall": (2, 7),
    "kafka_cut": (0.5, 2),
    "kafka_stall": (2, 7),
    "provider_cut": (0.2, 1),
    "provider_stall": (2, LEASE_SECONDS + 1),
    "provider_down": (0.5, 2),
}
BAD_RECORDS = ("duplicate_records", "wrong_keys", "conflicting_records", "malformed_records")
MISBEHAVIOUR = "provider_misbehaves"
KINDS = (*DISRUPTIONS, *BAD_RECORDS, MISBEHAVIOUR)

_ROUND_SECONDS = 60
_APART_SECONDS = 15


@dataclass(frozen=True, order=True)
class PlannedFault:
    at: float  # seconds after the traffic starts
    kind: str
    target: str = ""  # a copy, a service, or a behaviour of the simulators
    seconds: float = 0


def plan(seed: int, seconds: float, brokers: int = 1, only: Sequence[str] = ()) -> list[PlannedFault]:
    """Plans every kind of fault in each minute. With `only`, it plans just those kinds, one at a time."""
    chance = Random(seed)
    if only:
        count = max(len(only), int(seconds / _APART_SECONDS))
        return [
            _fault(chance, seconds * (place + 0.2) / count, kind, SERVICES[(1 + place // len(only)) % 4])
            for place, kind in zip(range(count), itertools.cycle(only))
        ]
    rounds = max(1, round(seconds / _ROUND_SECONDS))
    length = seconds / rounds
    return sorted(
        fault for number in range(rounds) for fault in _round(chance, number * length, length, brokers)
    )


def _round(chance: Random, start: float, length: float, brokers: int) -> list[PlannedFault]:
    """Plans one SIGKILL by itself, and then four waves of overlapping faults.

    If the faults were spread evenly, the stack would always be down. No payment would be in progress
    when a fault came, so the fault would test nothing.
    """
    stores = ["broker_kill" if brokers == 1 else "leader_loss", "postgres_kill", "read_only", "failover"]
    others = [kind for kind in DISRUPTIONS if kind not in (*stores, "broker_kill", "leader_loss")]
    chance.shuffle(stores)
    chance.shuffle(others)
    faults = [_fault(chance, start + length * 0.04, "sigkill", "processor")]
    for place, kind in enumerate(stores + others):
        faults.append(
            _fault(chance, start + length * (0.2 + place % 4 * 0.19 + chance.uniform(0, 0.04)), kind)
        )
    for kind in BAD_RECORDS * 2:
        faults.append(PlannedFault(round(start + length * chance.uniform(0.1, 0.95), 2), kind))
    for behaviour in BEHAVIOURS:
        # A behaviour stays armed until its calls come. Queries are rare, so those are armed earlier.
        latest = 0.3 if BEHAVIOURS[behaviour].calls == ("query",) else 0.75
        faults.append(
            PlannedFault(round(start + length * chance.uniform(0, latest), 2), MISBEHAVIOUR, behaviour)
        )
    return faults


def _fault(chance: Random, at: float, kind: str, service: str | None = None) -> PlannedFault:
    # The processor moves the money, so it is chosen twice as often.
    service = service or chance.choice((*SERVICES, "processor"))
    target = ""
    if kind in ("sigkill", "sigstop"):
        target = chance.choice([service, f"{service}-2"])
    elif kind == "rolling_restart":
        target = service
    elif kind == MISBEHAVIOUR:
        target = chance.choice(list(BEHAVIOURS))
    return PlannedFault(round(at, 2), kind, target, round(chance.uniform(*DISRUPTIONS.get(kind, (0, 0))), 2))
