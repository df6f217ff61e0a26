"""What the rules have in common: their settings, and how a payment gets its next version."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Literal, NamedTuple, TypedDict, Unpack

from payonce.schemas.payments import Payment, Status, Step, StepEvent

# What a rule returns: the payment's next version, a line for its history only, or nothing.
Ruling = Payment | Step | None

MOST_DISPUTES = 50  # every other part of a snapshot has a fixed size


@dataclass(frozen=True)
class Policy:
    time_zone: tzinfo
    lease: timedelta
    backoff: timedelta
    collection_expiry: timedelta
    first_check: timedelta


class StepDetails(TypedDict, total=False):
    """The fields of a `Step` that describe its event."""

    attempt: int | None
    outcome: str | None
    reason: str | None
    provider_code: str | None
    detail: str | None
    actor: str | None
    evidence_id: str
    dispute: str


class PaymentChanges(TypedDict, total=False):
    """The fields of a `Payment` that a rule may change, besides its status, reason and timer."""

    provider_reference: str | None
    receipt: str | None
    expires_at: datetime | None
    attempt: int
    tries: int
    open_attempts: tuple[int, ...]
    claimed_by: str
    submission: str | None
    resend_until: datetime
    cancel_requested: bool
    proven: bool
    disputes: tuple[str, ...]


class Transition(NamedTuple):
    """An event that has happened to a payment. A rule ends by calling `note`, `amend` or `to`."""

    payment: Payment
    now: datetime
    event: StepEvent
    details: StepDetails

    def note(self) -> Step:
        """The event changes nothing, and only goes into the history."""
        payment = self.payment
        return Step(
            version=payment.version, at=self.now, event=self.event, status=payment.status, **self.details
        )

    def amend(self, **changes: Unpack[PaymentChanges]) -> Payment:
        """The event changes some fields. The status and its timer stay as they are."""
        return self._next(
            self.payment.status, self.payment.reason, self.payment.due_at, changes, self.details
        )

    def stop_timer(self) -> Payment:
        return self._next(self.payment.status, self.payment.reason, None, {}, self.details)

    def to(
        self,
        status: Status,
        reason: str | None = None,
        due_at: datetime | None = None,
        **changes: Unpack[PaymentChanges],
    ) -> Payment:
        return self._next(status, reason, due_at, changes, {"reason": reason, **self.details})

    def with_details(self, **details: Unpack[StepDetails]) -> "Transition":
        """A `dispute` among the details opens a case that only a person can close."""
        return Transition(self.payment, self.now, self.event, self.details | details)

    def _next(
        self,
        status: Status,
        reason: str | None,
        due_at: datetime | None,
        changes: PaymentChanges,
        details: StepDetails,
    ) -> Payment:
        payment, version = self.payment, self.payment.version + 1
        kept: Literal[True] | None = True if status is payment.status else None
        step = Step(
            version=version, at=self.now, event=self.event, status=status, status_kept=kept, **details
        )
        if len(disputes := changes.get("disputes", payment.disputes)) > MOST_DISPUTES:
            changes["disputes"] = _bounded(disputes)
        has_case = payment.has_case or status is Status.ESCALATED or step.dispute is not None
        state = {"version": version, "status": status, "reason": reason, "due_at": due_at, "step": step}
        return payment.changed({**changes, **state, "has_case": has_case})


def missing_steps(history: Iterable[Step], steps: Iterable[Step]) -> list[Step]:
    """Returns the steps that the history lacks. A step is identified by its evidence, or else its version."""
    known: set[str | int] = {step.evidence_id or step.version for step in history}
    missing = []
    for step in steps:
        if (identity := step.evidence_id or step.version) not in known:
            known.add(identity)
            missing.append(step)
    return missing


def _bounded(disputes: tuple[str, ...]) -> tuple[str, ...]:
    """Keeps the newest disputes and the first of each kind. If a dropped one recurs, it only opens a case."""
    first_of_kind = {dispute.partition(":")[0]: dispute for dispute in reversed(disputes)}
    kept = {*first_of_kind.values(), *disputes[-MOST_DISPUTES:]}
    return tuple(dispute for dispute in disputes if dispute in kept)
