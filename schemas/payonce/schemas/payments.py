"""`payment-status` and `needs-recovery`: a payment's whole state after each change."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime

from payonce.schemas.base import Event, Label, Model, Remark, StoredConnector, Version
from payonce.schemas.evidence import Attempt, Verdict
from payonce.schemas.ids import MAIN_POOL, Slug, Uuid
from payonce.schemas.requests import Terms


class Status(StrEnum):
    SCHEDULED = "scheduled"
    FUNDING = "funding"
    READY = "ready"
    SUBMITTING = "submitting"
    PENDING = "pending"
    UNKNOWN = "unknown"
    ESCALATED = "escalated"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


WAITING = frozenset({Status.SCHEDULED, Status.FUNDING, Status.READY})
QUIET = frozenset({Status.PENDING, Status.UNKNOWN, Status.ESCALATED})
FINAL = frozenset({Status.SUCCEEDED, Status.FAILED, Status.CANCELLED})

# The reason of a payment that `payonce hold-unsent` handed to a person.
HELD_AFTER_RESTORE = "held_after_restore"


class StepEvent(StrEnum):
    """What happened to a payment."""

    REQUESTED = "requested"
    DUE = "due"
    FUNDED = "funded"
    FUNDS_REFUSED = "funds_refused"
    CLAIMED = "claimed"
    CLAIM_DROPPED = "claim_dropped"
    LEASE_EXPIRED = "lease_expired"
    WENT_QUIET = "went_quiet"
    CANCEL = "cancel"
    EXPIRED = "expired"
    HELD = "held"
    ESCALATION = "escalation"
    DECISION = "decision"
    RECEIPT_LOST = "receipt_lost"
    # Evidence, by its source
    REPLY = "reply"
    CALLBACK = "callback"
    QUERY = "query"
    STATEMENT = "statement"


class Step(Model):
    """One line of a payment's history. A step that changed nothing repeats the version before it."""

    version: int
    at: AwareDatetime
    event: StepEvent
    status: Status
    status_kept: Literal[True] | None = None  # a new version, with the status of the one before
    attempt: int | None = None
    outcome: Label | None = None
    reason: Label | None = None
    provider_code: Label | None = None
    detail: Remark | None = None
    actor: Remark | None = None
    evidence_id: Label | None = None
    # Set when this step contradicts what was known: why a person must look.
    dispute: Label | None = None


class Payment(Terms):
    type: Literal["payment.status"] = "payment.status"
    version: Version
    status: Status
    reason: Label | None = None
    connector: StoredConnector  # chosen at admission, and never changed
    # A digest of the provider's address and our account there. No other account may send it or be asked.
    provider_account: Label | None = None
    pool: Slug = MAIN_POOL  # the connector's, which must be the wallet's too
    receipt_scope: Label | None = None  # where its receipt is unique, if not the connector's name
    provider_reference: Label | None = None
    receipt: Label | None = None
    created_at: AwareDatetime
    # When this status runs out: the settlement date, the backoff, the lease or the wait for a callback.
    due_at: AwareDatetime | None = None
    expires_at: AwareDatetime | None = None

    attempt: int = 0  # the latest claim's number
    tries: int = 0  # the attempts that count towards the limit
    open_attempts: tuple[int, ...] = ()  # the attempts not proven to have done nothing
    claimed_by: Label | None = None
    # With an idempotent provider: the exact bytes that every attempt sends, and until when it may.
    submission: Remark | None = None
    resend_until: AwareDatetime | None = None
    original_receipt: Label | None = None  # what a refund reverses

    cancel_requested: bool = False
    proven: bool = False  # the provider, not a person, says that it succeeded
    disputes: tuple[str, ...] = ()  # contradictions already raised, so that a repeat raises nothing
    has_case: bool = False  # it has, or once had, a case
    step: Step  # what made this version

    @property
    def unsent(self) -> bool:
        """Every attempt provably did nothing, and nothing says otherwise."""
        return not self.open_attempts and not self.disputes

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        """What an operator may decide. Never against a proven success, or under a call in flight."""
        if self.proven:
            return (Verdict.SUCCEEDED,)
        # The open attempt of a held payment is only a possibility, which a person can rule out.
        held = self.reason == HELD_AFTER_RESTORE and not self.disputes
        if self.status is Status.ESCALATED and (self.unsent or held):
            return (Verdict.SUCCEEDED, Verdict.FAILED, Verdict.RESEND)
        if self.status is Status.ESCALATED or self.status in FINAL:
            return (Verdict.SUCCEEDED, Verdict.FAILED)
        return ()


# The reason that asks for one extra query now, and leaves the schedule as it is.
NOTICE = "provider_notice"


class RecoveryNeeded(Event):
    type: Literal["recovery.needed"] = "recovery.needed"
    payment_id: Uuid
    connector: StoredConnector
    version: Version
    attempt: Attempt
    reason: Label
    ask_at: AwareDatetime

    @property
    def key(self) -> str:
        return self.payment_id
