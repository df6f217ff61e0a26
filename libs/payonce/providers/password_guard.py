"""Keeps a wrong password from being tried until the provider locks it. Pure.

M-Pesa's initiator has such a password. Payouts, refunds and the queries about them carry it, and
only a call's result, which comes later, says whether it was right. A password is known here only by
its digest, so that copies with the old and the new setting can run together.
"""

from datetime import datetime, timedelta
from typing import Self

from pydantic import AwareDatetime, Field

from payonce.providers.gate_part import NEVER, GatePart, plausible
from payonce.schemas.evidence import PasswordResult

# How long a test call's result is awaited. If it is lost, another test call goes.
TEST_SECONDS = 60
_NOTE_EVERY_SECONDS = 2
_IN_USE_SECONDS = 10
_MOST_ACCEPTED = 3


class PasswordGuard(GatePart):
    # The digest of each refused password, with the last time that a copy wanted to use it.
    refused: dict[str, AwareDatetime] = Field(default_factory=dict)
    resumed_at: AwareDatetime = NEVER
    accepted: tuple[str, ...] = ()  # the digests of the last few passwords that worked

    # After a refusal or a change of password, calls go one at a time until the provider accepts one.
    # Otherwise a typo, or a resume that came too early, would send the whole backlog with a wrong one.
    testing: bool = False
    next_test_at: AwareDatetime = NEVER
    recovered_at: AwareDatetime = NEVER  # when the last test passed

    def lets_through(self, calls: int, digest: str, now: datetime) -> int:
        if digest in self.refused:
            return 0
        return min(calls, int(now >= self.next_test_at)) if self.testing else calls

    def passed(self, now: datetime) -> Self:
        return self._with(next_test_at=now + timedelta(seconds=TEST_SECONDS)) if self.testing else self

    def after_result(self, result: PasswordResult, now: datetime) -> Self:
        """A result counts however late it is read, unless a person has resumed since its call was made."""
        if result.called_at < self.resumed_at or result.digest in self.refused:
            return self
        if not result.accepted:
            return self._with(refused=self.refused | {result.digest: now}, testing=True, next_test_at=NEVER)
        guard = self._with(testing=False, next_test_at=NEVER, recovered_at=now) if self.testing else self
        if result.digest in self.accepted:
            return guard
        return guard._with(accepted=(*self.accepted, result.digest)[-_MOST_ACCEPTED:])

    def resume(self, now: datetime) -> Self:
        if not self.refused:
            # The person has seen no refusal, so one that is still on its way must count.
            return self._with(next_test_at=NEVER)
        return self._with(refused={}, resumed_at=now, testing=True, next_test_at=NEVER)

    def wanted(self, digest: str, now: datetime) -> Self:
        """Notes that a copy which has work to do has this password, if it is a new or a refused one."""
        if self.accepted and not self.testing and digest not in (*self.accepted, *self.refused):
            return self._with(testing=True)
        if digest not in self.refused or now - self.refused[digest] < timedelta(seconds=_NOTE_EVERY_SECONDS):
            return self
        return self._with(refused=self.refused | {digest: now})

    def stops_calls(self, now: datetime) -> bool:
        """Whether some copy still has a refused password. Each such copy calls `wanted` every few seconds."""
        return any(
            now - wanted_at < timedelta(seconds=_IN_USE_SECONDS) for wanted_at in self.refused.values()
        )

    def healed(self, now: datetime) -> Self:
        return self._with(
            refused={digest: plausible(wanted_at, now) for digest, wanted_at in self.refused.items()},
            resumed_at=plausible(self.resumed_at, now),
            next_test_at=plausible(self.next_test_at, now, TEST_SECONDS),
            recovered_at=plausible(self.recovered_at, now),
        )
