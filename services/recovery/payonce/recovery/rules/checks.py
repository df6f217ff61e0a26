"""Decides what to do next about a payment that has no outcome: wait, query or escalate.

Recovery never sends a payment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from payonce.schemas.payments import AWAITING_OUTCOME, FINAL, Payment, Status

_MIN_GIVE_UP_SECONDS = 3600
_CLOCK_SKEW_SECONDS = 60


@dataclass(frozen=True)
class Check:
    attempt: int
    done: int  # how many checks of the schedule are done
    due_at: datetime | None
    prompted_at: datetime | None = None


@dataclass(frozen=True)
class CheckPlan:
    """What to do now, and the state of the schedule afterwards. If `due_at` is None, the schedule ends."""

    ask: bool = False
    escalate: str | None = None
    done: int = 0
    due_at: datetime | None = None


def plan(
    check: Check, payment: Payment, can_ask: bool, schedule: Sequence[float], now: datetime
) -> CheckPlan:
    """Plans the next step. When a check is first due, the schedule's first wait has already passed."""
    extra = check.prompted_at is not None and can_ask
    if payment.status not in AWAITING_OUTCOME:
        # If only an operator settled the payment, the provider can still contradict that decision. So an
        # extra query is still useful.
        return CheckPlan(
            ask=extra and payment.status in FINAL and bool(payment.open_attempts) and not payment.proven
        )
    # The schedule has ended, or it belongs to an earlier attempt. A later attempt has its own timer, and will
    # get its own schedule.
    if check.due_at is None or check.attempt != payment.attempt:
        return CheckPlan(ask=extra)
    if now < check.due_at:
        return CheckPlan(ask=extra, done=check.done, due_at=check.due_at)

    if can_ask and check.done < len(schedule):
        # After the last query, we use the first wait again, because the answer to a query may arrive by
        # callback.
        wait = schedule[(check.done + 1) % len(schedule)]
        return CheckPlan(ask=True, done=check.done + 1, due_at=now + timedelta(seconds=wait))
    if not can_ask and check.done == 0:
        # We cannot query this payment, for example because the provider never gave us a reference. Wait for a
        # callback and then escalate. The first three waits together are long enough for a prompt and a slow
        # callback.
        return CheckPlan(done=1, due_at=now + timedelta(seconds=sum(schedule[1:3])))
    if payment.status is Status.ESCALATED:
        return CheckPlan(ask=extra)
    return CheckPlan(ask=extra, escalate="checks_exhausted" if can_ask else "nothing_to_ask_by")


def longest_wait(schedule: Sequence[float], lease_seconds: float) -> timedelta:
    """The longest time until a check's next step. Only a wrong clock can have written a later time."""
    return timedelta(seconds=max(*schedule, sum(schedule[1:3]), lease_seconds) + _CLOCK_SKEW_SECONDS)


def plan_if_overdue(
    check: Check, payment: Payment, schedule: Sequence[float], now: datetime
) -> CheckPlan | None:
    """Decides whether to give up after a query that got no answer.

    Usually it returns None: the query does not use up a check, and is made again. But a person must see the
    payment in the end, even if its query is never answered. So after a long time, it returns a plan that
    drops the query. If the query was a scheduled one, the plan also ends the schedule and escalates.
    """
    too_old = now - timedelta(seconds=max(sum(schedule), _MIN_GIVE_UP_SECONDS))
    due_at = check.due_at if check.due_at and check.due_at <= now else None
    if (due_at or check.prompted_at or now) >= too_old:
        return None
    done = len(schedule) if due_at else check.done
    return plan(replace(check, done=done, prompted_at=None), payment, True, schedule, now)
