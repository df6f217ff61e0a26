"""A connector's gate, which decides whether a call may start now.

The gate holds the rate limit, the breakers and the pauses. This module does no I/O.
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from pydantic import AwareDatetime, model_validator

from payonce.providers.findings import FAULT_PAUSE_SECONDS
from payonce.providers.gate_part import NEVER, GatePart, plausible
from payonce.providers.password_guard import PasswordGuard
from payonce.schemas.evidence import PasswordResult
from payonce.schemas.requests import Kind

FAILURES_TO_TRIP = 5
LONGEST_COOLDOWN_SECONDS = 15
_BURST_SECONDS = 0.25
# Queries have priority, but may use only this share of the rate limit. So queries cannot starve submits, and
# submits cannot starve queries.
_QUERY_SHARE = 0.5

# A provider may use different credentials, products and balances for collections than for outgoing payments
# (payouts and refunds). So one direction can fail while the other works.
Direction = Literal["collections", "outgoing"]
BreakerName = Literal["submits", "queries"] | Direction
DIRECTIONS: tuple[Direction, ...] = ("collections", "outgoing")
_BREAKERS: tuple[BreakerName, ...] = ("submits", "queries", *DIRECTIONS)


def direction_of(kind: Kind) -> Direction:
    return "collections" if kind is Kind.COLLECTION else "outgoing"


class Breaker(GatePart):
    failures: int = 0  # calls in a row that got no usable answer
    probes: int = 0
    next_probe_at: AwareDatetime = NEVER
    recovered_at: AwareDatetime = NEVER  # when it last closed
    paused_until: AwareDatetime = NEVER  # the end of an automatic pause
    # The length of that pause. A real throttle can last an hour, so we need the length to tell whether a
    # distant `paused_until` was written by a wrong clock.
    pause_seconds: float = FAULT_PAUSE_SECONDS

    @property
    def tripped(self) -> bool:
        return self.failures >= FAILURES_TO_TRIP

    def failing(self, now: datetime) -> bool:
        """Whether the breaker is tripped and was probed recently.

        A breaker also stays tripped when there is no call to probe with. After a minute, that no longer
        counts as failing.
        """
        return self.tripped and now < max(self.next_probe_at, self.paused_until) + timedelta(minutes=1)

    def allowed_calls(self, calls: int, now: datetime) -> int:
        """Returns how many of `calls` may start. A tripped breaker allows one at a time, as a probe."""
        if now < self.paused_until:
            return 0
        return min(calls, int(now >= self.next_probe_at)) if self.tripped else calls

    def after_call_started(self, now: datetime) -> Self:
        if not self.tripped:
            return self
        cooldown = timedelta(seconds=min(2 ** min(self.probes, 10), LONGEST_COOLDOWN_SECONDS))
        return self._with(probes=self.probes + 1, next_probe_at=now + cooldown)

    def after_calls(self, answered: Iterable[bool], now: datetime) -> Self:
        # These calls started before the pause, so they do not show that its cause is gone.
        if now < self.paused_until:
            return self
        failures = self.failures
        for got_answer in answered:
            failures = 0 if got_answer else min(failures + 1, FAILURES_TO_TRIP)
        after = self._with(failures=failures)
        if after.tripped and not self.tripped:
            return after._with(probes=0, next_probe_at=now + timedelta(seconds=1))
        return after._with(recovered_at=now) if self.tripped and not after.tripped else after

    def pause(self, until: datetime, seconds: float) -> Self:
        """Pauses the breaker and also trips it.

        When the pause ends, a single probe then tests whether the cause is gone, and not the whole backlog.
        """
        if until <= self.paused_until:
            return self
        return self._with(paused_until=until, pause_seconds=seconds, failures=FAILURES_TO_TRIP, probes=0)

    def resume(self) -> Self:
        return self._with(paused_until=NEVER, next_probe_at=NEVER)

    def with_plausible_times(self, now: datetime) -> Self:
        return self._with(
            next_probe_at=plausible(self.next_probe_at, now, LONGEST_COOLDOWN_SECONDS),
            recovered_at=plausible(self.recovered_at, now),
            paused_until=plausible(self.paused_until, now, self.pause_seconds),
        )


class Gate(GatePart):
    tokens: float = 0
    query_tokens: float = 0
    refilled_at: AwareDatetime = NEVER

    # Submits and queries each have a breaker, because either API can fail alone. A failing status API must
    # not delay payments. A working status API must not let payments through to a failing submit API, where
    # each one would end with an unknown outcome.
    submits: Breaker = Breaker()
    queries: Breaker = Breaker()
    # A fault of ours, such as an empty float, trips only one of these two breakers. It stops only the submits
    # in that direction.
    collections: Breaker = Breaker()
    outgoing: Breaker = Breaker()

    password: PasswordGuard = PasswordGuard()
    last_merchant: str = ""  # whose payment was claimed last. The next turn starts after this merchant.
    pause_reason: str | None = None
    held_by: str | None = None  # the operator who paused it, until someone resumes it

    @model_validator(mode="before")
    @classmethod
    def _read_older_format(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Format 1 has no `outgoing` breaker. It stores only the time at which the outgoing pause ends."""
        state = dict(state)
        if until := state.pop("outgoingPausedUntil", None):
            state.setdefault("outgoing", {"pausedUntil": until})
        return state

    @property
    def pauses_end(self) -> datetime:
        return max(self.paused_until(direction) for direction in DIRECTIONS)

    @property
    def recovered_at(self) -> datetime:
        return max(self.password.recovered_at, *(self._breaker(name).recovered_at for name in _BREAKERS))

    def paused_until(self, direction: Direction) -> datetime:
        """When submits in this direction can go again."""
        password_test = self.password.next_test_at if direction == "outgoing" else NEVER
        return max(self.submits.paused_until, self._breaker(direction).paused_until, password_test)

    def holds_back(self, direction: Direction, now: datetime) -> bool:
        """Whether submits in this direction are paused, or go only as probes."""
        probing = self.submits.failing(now) or self._breaker(direction).failing(now)
        return probing or bool(self.held_by) or now < self.paused_until(direction)

    def condition(self, now: datetime) -> str:
        """The state of submits: `held`, `stopped` (by a refused password), `paused`, `tripped` or `ok`."""
        if self.held_by:
            return "held"
        if self.password.stops_calls(now):
            return "stopped"
        if now < self.pauses_end:
            return "paused"
        return "tripped" if any(self.holds_back(direction, now) for direction in DIRECTIONS) else "ok"

    def allowance(self, now: datetime, rate: float, *, queries: bool = False) -> int:
        """How many calls may start now, in both directions together. A `Turn` divides them."""
        # An operator's pause stops only submits. Queries move no money, so they continue.
        if now < self.submits.paused_until or (self.held_by and not queries):
            return 0
        full = self._refilled(now, rate)
        allowed = max(0, int(full.query_tokens if queries else full.tokens))
        return (self.queries if queries else self.submits).allowed_calls(allowed, now)

    def share(
        self, direction: Direction, calls: int, now: datetime, password_digest: str | None, *, queries: bool
    ) -> int:
        """How many of the allowed calls may be for payments in this direction."""
        if direction == "outgoing" and password_digest:
            calls = self.password.allowed_calls(calls, password_digest, now)
        return calls if queries else self._breaker(direction).allowed_calls(calls, now)

    def spend(self, calls: int, now: datetime, rate: float, *, queries: bool = False) -> Self:
        full = self._refilled(now, rate)
        spent = full._with(tokens=full.tokens - calls, query_tokens=full.query_tokens - calls * queries)
        return spent._change_breaker(
            "queries" if queries else "submits", lambda breaker: breaker.after_call_started(now)
        )

    def spend_share(self, direction: Direction, now: datetime, *, queries: bool) -> Self:
        """Records that calls started in this direction, so its next probe or password test must wait."""
        gate = self._with(password=self.password.after_call_started(now)) if direction == "outgoing" else self
        return (
            gate
            if queries
            else gate._change_breaker(direction, lambda breaker: breaker.after_call_started(now))
        )

    def after_calls(self, answered: Iterable[bool], now: datetime, *, queries: bool = False) -> Self:
        name: BreakerName = "queries" if queries else "submits"
        return self._change_breaker(name, lambda breaker: breaker.after_calls(answered, now))

    def after_accepted(self, direction: Direction, now: datetime) -> Self:
        """The provider accepted a submit in this direction, so the fault that paused it is gone."""
        return self._change_breaker(direction, lambda breaker: breaker.after_calls([True], now))

    def after_password(self, result: PasswordResult, now: datetime) -> Self:
        guard = self.password.after_result(result, now)
        return self if guard is self.password else self._with(password=guard)

    def note_password_in_use(self, digest: str | None, now: datetime) -> Self:
        guard = self.password.wanted(digest, now) if digest else self.password
        return self if guard is self.password else self._with(password=guard)

    def pause(self, name: BreakerName, start: datetime, seconds: float, reason: str | None) -> Self:
        """Starts an automatic pause. Pausing `submits` also stops queries.

        If two pauses overlap, the gate shows the reason of the one that ends later.
        """
        until = start + timedelta(seconds=seconds)
        others_end = max(self.submits.paused_until, self.collections.paused_until, self.outgoing.paused_until)
        gate = self._with(pause_reason=reason) if name != "queries" and until > others_end else self
        return gate._change_breaker(name, lambda breaker: breaker.pause(until, seconds))

    def served(self, merchant_id: str) -> Self:
        return self._with(last_merchant=merchant_id)

    def pause_by_operator(self, operator: str) -> Self:
        return self._with(held_by=operator)

    def resume(self, now: datetime) -> Self:
        breakers: dict[str, Breaker] = {name: self._breaker(name).resume() for name in _BREAKERS}
        return self._with(held_by=None, pause_reason=None, password=self.password.resume(now), **breakers)

    def with_plausible_times(self, now: datetime) -> Self:
        """Replaces each stored time that is impossibly far in the future with `now`.

        Otherwise, one reading from a clock that is an hour fast would stop the connector for an hour.
        """
        breakers: dict[str, Breaker] = {
            name: self._breaker(name).with_plausible_times(now) for name in _BREAKERS
        }
        refilled_at = plausible(self.refilled_at, now)
        return self._with(
            refilled_at=refilled_at, password=self.password.with_plausible_times(now), **breakers
        )

    def _refilled(self, now: datetime, rate: float) -> Self:
        earned = max(0.0, (now - self.refilled_at).total_seconds()) * rate
        burst = max(1.0, rate * _BURST_SECONDS)
        return self._with(
            tokens=min(burst, self.tokens + earned),
            query_tokens=min(max(1.0, burst * _QUERY_SHARE), self.query_tokens + earned * _QUERY_SHARE),
            refilled_at=max(now, self.refilled_at),
        )

    def _breaker(self, name: BreakerName) -> Breaker:
        breaker: Breaker = getattr(self, name)
        return breaker

    def _change_breaker(self, name: BreakerName, change: Callable[[Breaker], Breaker]) -> Self:
        return self._with(**{name: change(self._breaker(name))})
