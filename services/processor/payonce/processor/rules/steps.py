"""What the rules have in common: their settings, and how a payment gets its next version."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any, Literal

from payonce.schemas.payments import Payment, Status, Step

# What a rule makes of an event: the next snapshot, a line for the history alone, or nothing.
Ruling = Payment | Step | None

MOST_DISPUTES = 50  # every other part of a snapshot has a fixed size


@dataclass(frozen=True)
class Policy:
    time_zone: tzinfo
    lease: timedelta
    backoff: timedelta
    collection_expiry: timedelta
    first_check: timedelta


@dataclass(frozen=True)
class Transition:
    """One event meeting one payment. `told` is what the event's line in the history will say."""

    payment: Payment
    now: datetime
    told: dict[str, Any]

    def note(self, **more: Any) -> Step:
        """The event changes nothing."""
        return Step(version=self.payment.version, at=self.now, status=self.payment.status, **self.told | more)

    def amend(self, **changes: Any) -> Payment:
        """The event teaches something, and the status and its timer stay."""
        return self._next(changes, self.told)

    def to(
        self, status: Status, reason: str | None = None, due_at: datetime | None = None, **changes: Any
    ) -> Payment:
        changes |= {"status": status, "reason": reason, "due_at": due_at}
        return self._next(changes, {"reason": reason} | self.told)

    def disputing(self, dispute: str) -> "Transition":
        """The same transition, marked so that it opens a case which only a person closes."""
        return Transition(self.payment, self.now, self.told | {"dispute": dispute})

    def _next(self, changes: dict[str, Any], told: dict[str, Any]) -> Payment:
        payment = self.payment
        version, status = payment.version + 1, changes.get("status", payment.status)
        changes["version"] = version
        kept: Literal[True] | None = True if status is payment.status else None
        changes["step"] = Step(version=version, at=self.now, status=status, status_kept=kept, **told)
        changes["has_case"] = payment.has_case or status is Status.ESCALATED or "dispute" in told
        if len(disputes := changes.get("disputes", payment.disputes)) > MOST_DISPUTES:
            changes["disputes"] = _bounded(disputes)
        return payment.model_copy(update=changes)


def missing_steps(history: Iterable[Step], steps: Iterable[Step]) -> list[Step]:
    """Those of `steps` that the history lacks. A step is known by its evidence, or else by its version."""
    known: set[str | int] = {step.evidence_id or step.version for step in history}
    missing = []
    for step in steps:
        if (identity := step.evidence_id or step.version) not in known:
            known.add(identity)
            missing.append(step)
    return missing


def _bounded(disputes: tuple[str, ...]) -> tuple[str, ...]:
    """Keeps the newest, and the first of each kind. A repeat of a dropped one only raises its case again."""
    first_of_kind = {dispute.partition(":")[0]: dispute for dispute in reversed(disputes)}
    kept = {*first_of_kind.values(), *disputes[-MOST_DISPUTES:]}
    return tuple(dispute for dispute in disputes if dispute in kept)
