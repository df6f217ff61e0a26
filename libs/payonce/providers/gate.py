"""Whether a provider may be called now: its rate limit, its breaker and its pauses. Pure."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import AwareDatetime

from payonce.schemas.base import Model

FAILURES_TO_TRIP = 5
LONGEST_COOLDOWN_SECONDS = 15
_BURST_SECONDS = 0.25
# Queries go first, up to this share of the rate, so neither they nor submits can starve the other.
_QUERY_SHARE = 0.5
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)


class Gate(Model):
    tokens: float = 0
    query_tokens: float = 0
    refilled_at: AwareDatetime = _NEVER

    failures: int = 0  # calls in a row that got no usable answer
    probes: int = 0
    next_probe_at: AwareDatetime = _NEVER
    recovered_at: AwareDatetime = _NEVER  # when the breaker last closed

    paused_until: AwareDatetime = _NEVER  # by a throttle or a fault of ours
    outgoing_paused_until: AwareDatetime = _NEVER  # by a fault that spares collections and queries
    pause_reason: str | None = None
    held_by: str | None = None  # the operator who paused it, until someone resumes it

    @property
    def tripped(self) -> bool:
        return self.failures >= FAILURES_TO_TRIP

    @property
    def pauses_end(self) -> datetime:
        return max(self.paused_until, self.outgoing_paused_until)

    def condition(self, now: datetime) -> str:
        """`held`, `paused`, `tripped` or `ok`."""
        if self.held_by:
            return "held"
        return "paused" if now < self.pauses_end else "tripped" if self.tripped else "ok"

    def allowance(self, now: datetime, rate: float, *, queries: bool = False) -> int:
        """How many calls may start now. A tripped breaker lets one through at a time, as a probe."""
        # An operator's pause stops money moving; asking about what has moved goes on.
        if now < self.paused_until or (self.held_by and not queries):
            return 0
        full = self._refilled(now, rate)
        allowed = max(0, int(full.query_tokens if queries else full.tokens))
        return min(allowed, int(now >= self.next_probe_at)) if self.tripped else allowed

    def spend(self, calls: int, now: datetime, rate: float, *, queries: bool = False) -> Self:
        full = self._refilled(now, rate)
        spent = full._with(tokens=full.tokens - calls, query_tokens=full.query_tokens - calls * queries)
        if not self.tripped:
            return spent
        cooldown = timedelta(seconds=min(2 ** min(self.probes, 10), LONGEST_COOLDOWN_SECONDS))
        return spent._with(probes=self.probes + 1, next_probe_at=now + cooldown)

    def after_calls(self, answered: Iterable[bool], now: datetime) -> Self:
        # These calls began before the pause, so they cannot say that its cause is gone.
        if now < self.paused_until:
            return self
        failures = self.failures
        for got_answer in answered:
            failures = 0 if got_answer else min(failures + 1, FAILURES_TO_TRIP)
        gate = self._with(failures=failures)
        if gate.tripped and not self.tripped:
            return gate._with(probes=0, next_probe_at=now + timedelta(seconds=1))
        return gate._with(recovered_at=now) if self.tripped and not gate.tripped else gate

    def pause(self, until: datetime, reason: str | None) -> Self:
        """Trips the breaker too, so that one call, not a backlog, finds out whether the cause is gone."""
        if until <= self.paused_until:
            return self
        return self._explained(until, reason)._with(paused_until=until, failures=FAILURES_TO_TRIP, probes=0)

    def pause_outgoing(self, until: datetime, reason: str | None) -> Self:
        latest = max(until, self.outgoing_paused_until)
        return self._explained(until, reason)._with(outgoing_paused_until=latest)

    def hold(self, operator: str) -> Self:
        return self._with(held_by=operator)

    def resume(self) -> Self:
        return self._with(
            held_by=None,
            paused_until=_NEVER,
            outgoing_paused_until=_NEVER,
            pause_reason=None,
            next_probe_at=_NEVER,
        )

    def _explained(self, until: datetime, reason: str | None) -> Self:
        """Of two pauses, the one that ends later gives the reason."""
        return self._with(pause_reason=reason) if until > self.pauses_end else self

    def _refilled(self, now: datetime, rate: float) -> Self:
        earned = max(0.0, (now - self.refilled_at).total_seconds()) * rate
        burst = max(1.0, rate * _BURST_SECONDS)
        return self._with(
            tokens=min(burst, self.tokens + earned),
            query_tokens=min(max(1.0, burst * _QUERY_SHARE), self.query_tokens + earned * _QUERY_SHARE),
            refilled_at=max(now, self.refilled_at),
        )

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)
