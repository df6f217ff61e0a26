"""Whether a provider may be called now: its rate limit, its breakers and its pauses. Pure."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Self, TypeVar

from pydantic import AwareDatetime

from payonce.schemas.base import Model

M = TypeVar("M", bound=Model)

FAILURES_TO_TRIP = 5
LONGEST_COOLDOWN_SECONDS = 15
_BURST_SECONDS = 0.25
# Queries go first, up to this share of the rate, so neither they nor submits can starve the other.
_QUERY_SHARE = 0.5
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)


class Breaker(Model):
    failures: int = 0  # calls in a row that got no usable answer
    probes: int = 0
    next_probe_at: AwareDatetime = _NEVER
    recovered_at: AwareDatetime = _NEVER  # when it last closed
    paused_until: AwareDatetime = _NEVER  # by a throttle or a fault of ours

    @property
    def tripped(self) -> bool:
        return self.failures >= FAILURES_TO_TRIP

    def failing(self, now: datetime) -> bool:
        """Tripped, and not merely for want of a call to probe with."""
        return self.tripped and now < max(self.next_probe_at, self.paused_until) + timedelta(minutes=1)

    def lets_through(self, calls: int, now: datetime) -> int:
        """Once tripped, one at a time, as a probe."""
        if now < self.paused_until:
            return 0
        return min(calls, int(now >= self.next_probe_at)) if self.tripped else calls

    def passed(self, now: datetime) -> Self:
        if not self.tripped:
            return self
        cooldown = timedelta(seconds=min(2 ** min(self.probes, 10), LONGEST_COOLDOWN_SECONDS))
        return _with(self, probes=self.probes + 1, next_probe_at=now + cooldown)

    def after_calls(self, answered: Iterable[bool], now: datetime) -> Self:
        # These calls began before the pause, so they cannot say that its cause is gone.
        if now < self.paused_until:
            return self
        failures = self.failures
        for got_answer in answered:
            failures = 0 if got_answer else min(failures + 1, FAILURES_TO_TRIP)
        after = _with(self, failures=failures)
        if after.tripped and not self.tripped:
            return _with(after, probes=0, next_probe_at=now + timedelta(seconds=1))
        return _with(after, recovered_at=now) if self.tripped and not after.tripped else after

    def pause(self, until: datetime) -> Self:
        """Trips it too, so that one call, not a backlog, finds out whether the cause is gone."""
        if until <= self.paused_until:
            return self
        return _with(self, paused_until=until, failures=FAILURES_TO_TRIP, probes=0)

    def resume(self) -> Self:
        return _with(self, paused_until=_NEVER, next_probe_at=_NEVER)


class Gate(Model):
    tokens: float = 0
    query_tokens: float = 0
    refilled_at: AwareDatetime = _NEVER

    # One each, since either API can fail alone. A failing status API must not hold up payments,
    # and a working one must not let them through to a dead submit API, where each becomes a question.
    submits: Breaker = Breaker()
    queries: Breaker = Breaker()

    outgoing_paused_until: AwareDatetime = _NEVER  # by a fault that spares collections and queries
    pause_reason: str | None = None
    held_by: str | None = None  # the operator who paused it, until someone resumes it

    @property
    def pauses_end(self) -> datetime:
        return max(self.submits.paused_until, self.outgoing_paused_until)

    @property
    def recovered_at(self) -> datetime:
        return max(self.submits.recovered_at, self.queries.recovered_at)

    def condition(self, now: datetime) -> str:
        """For submits: `held`, `paused`, `tripped` or `ok`."""
        if self.held_by:
            return "held"
        return "paused" if now < self.pauses_end else "tripped" if self.submits.failing(now) else "ok"

    def allowance(self, now: datetime, rate: float, *, queries: bool = False) -> int:
        """How many calls may start now."""
        # An operator's pause stops money moving; asking about what has moved goes on.
        if now < self.submits.paused_until or (self.held_by and not queries):
            return 0
        full = self._refilled(now, rate)
        allowed = max(0, int(full.query_tokens if queries else full.tokens))
        return (self.queries if queries else self.submits).lets_through(allowed, now)

    def spend(self, calls: int, now: datetime, rate: float, *, queries: bool = False) -> Self:
        full = self._refilled(now, rate)
        spent = _with(full, tokens=full.tokens - calls, query_tokens=full.query_tokens - calls * queries)
        return spent._switch(queries, lambda breaker: breaker.passed(now))

    def after_calls(self, answered: Iterable[bool], now: datetime, *, queries: bool = False) -> Self:
        return self._switch(queries, lambda breaker: breaker.after_calls(answered, now))

    def pause(self, until: datetime, reason: str | None, *, queries: bool = False) -> Self:
        """What a submit met stops queries too. What a query met stops only queries."""
        gate = self if queries else self._explained(until, reason)
        return gate._switch(queries, lambda breaker: breaker.pause(until))

    def pause_outgoing(self, until: datetime, reason: str | None) -> Self:
        latest = max(until, self.outgoing_paused_until)
        return _with(self._explained(until, reason), outgoing_paused_until=latest)

    def hold(self, operator: str) -> Self:
        return _with(self, held_by=operator)

    def resume(self) -> Self:
        return _with(
            self,
            held_by=None,
            submits=self.submits.resume(),
            queries=self.queries.resume(),
            outgoing_paused_until=_NEVER,
            pause_reason=None,
        )

    def _explained(self, until: datetime, reason: str | None) -> Self:
        """Of two pauses, the one that ends later gives the reason."""
        return _with(self, pause_reason=reason) if until > self.pauses_end else self

    def _refilled(self, now: datetime, rate: float) -> Self:
        earned = max(0.0, (now - self.refilled_at).total_seconds()) * rate
        burst = max(1.0, rate * _BURST_SECONDS)
        return _with(
            self,
            tokens=min(burst, self.tokens + earned),
            query_tokens=min(max(1.0, burst * _QUERY_SHARE), self.query_tokens + earned * _QUERY_SHARE),
            refilled_at=max(now, self.refilled_at),
        )

    def _switch(self, queries: bool, change: Callable[[Breaker], Breaker]) -> Self:
        if queries:
            return _with(self, queries=change(self.queries))
        return _with(self, submits=change(self.submits))


def _with(model: M, **changes: object) -> M:
    return model.model_copy(update=changes)
