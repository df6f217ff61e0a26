"""Stops calls that use a wrong password, before the provider locks it. This module does no I/O.

Some providers lock a password after a few failures. The password is sent with payouts, refunds and the
queries about them. We learn whether it was right only from the call's result, which may arrive later.

The guard identifies each password by its digest. So while the setting is being changed, copies with the old
password and copies with the new one can run together.
"""

from datetime import datetime, timedelta
from typing import Self

from pydantic import AwareDatetime, Field

from payonce.providers.gate_part import NEVER, GatePart, plausible
from payonce.schemas.evidence import PasswordResult

# How long we wait for the result of a test call. If no result comes, another test call may start.
TEST_SECONDS = 60
_NOTE_EVERY_SECONDS = 2
_IN_USE_SECONDS = 10
_MOST_ACCEPTED = 3


class PasswordGuard(GatePart):
    # The digest of each refused password, with the last time that a copy wanted to use it.
    refused: dict[str, AwareDatetime] = Field(default_factory=dict)
    resumed_at: AwareDatetime = NEVER
    accepted: tuple[str, ...] = ()  # the digests of the last few passwords that worked

    # After a refusal or a change of password, calls start one at a time until the provider accepts one.
    # Otherwise the whole backlog could be sent with a wrong password, after a typo or after an operator
    # resumed too early.
    testing: bool = False
    next_test_at: AwareDatetime = NEVER
    recovered_at: AwareDatetime = NEVER  # when the last test passed

    def allowed_calls(self, calls: int, digest: str, now: datetime) -> int:
        if digest in self.refused:
            return 0
        return min(calls, int(now >= self.next_test_at)) if self.testing else calls

    def after_call_started(self, now: datetime) -> Self:
        return self._with(next_test_at=now + timedelta(seconds=TEST_SECONDS)) if self.testing else self

    def after_result(self, result: PasswordResult, now: datetime) -> Self:
        """Records a result, however old it is. It is ignored if an operator resumed after its call."""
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
            # The operator cannot have seen a refusal yet. Leave `resumed_at` alone, so that a refusal which
            # is still on its way counts.
            return self._with(next_test_at=NEVER)
        return self._with(refused={}, resumed_at=now, testing=True, next_test_at=NEVER)

    def wanted(self, digest: str, now: datetime) -> Self:
        """Records that a copy wants to use this password.

        A new password starts a test. For a refused password, this updates the time that `stops_calls` reads.
        """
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

    def with_plausible_times(self, now: datetime) -> Self:
        return self._with(
            refused={digest: plausible(wanted_at, now) for digest, wanted_at in self.refused.items()},
            resumed_at=plausible(self.resumed_at, now),
            next_test_at=plausible(self.next_test_at, now, TEST_SECONDS),
            recovered_at=plausible(self.recovered_at, now),
        )
