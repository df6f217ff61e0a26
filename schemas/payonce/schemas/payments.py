"""Records on `payment-status` (a payment's whole state after each change) and on `needs-recovery`."""

from collections.abc import Container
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
AWAITING_OUTCOME = frozenset({Status.PENDING, Status.UNKNOWN, Status.ESCALATED})
FINAL = frozenset({Status.SUCCEEDED, Status.FAILED, Status.CANCELLED})

# The reason that a payment gets when `payonce hold-unsent` turns it into a case.
HELD_AFTER_RESTORE = "held_after_restore"

# A snapshot has its status as a Kafka header, unless its payment has or had a case. Three services read every
# snapshot and act on few of them, so this saves them from parsing the rest.
STATUS_HEADERS = {status: f"payonce-status-{status}" for status in Status}


def headers_except(wanted: Container[Status]) -> list[str]:
    """The headers that a reader can skip if it acts only on these statuses and on cases."""
    return [header for status, header in STATUS_HEADERS.items() if status not in wanted]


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
    """One line of a payment's history. If it changed nothing, it has the previous step's version."""

    version: int
    at: AwareDatetime
    event: StepEvent
    status: Status
    status_kept: Literal[True] | None = None  # set if the version changed but the status did not
    attempt: int | None = None
    outcome: Label | None = None
    reason: Label | None = None
    provider_code: Label | None = None
    detail: Remark | None = None
    actor: Remark | None = None
    evidence_id: Label | None = None
    # Set when this step contradicts what was known. It says why a person must look at the payment.
    dispute: Label | None = None


class Payment(Terms):
    type: Literal["payment.status"] = "payment.status"
    version: Version
    status: Status
    reason: Label | None = None
    connector: StoredConnector  # chosen at admission, and never changed
    # A digest of the provider's URL and of our account there. The payment may be sent and queried only
    # through that account.
    provider_account: Label | None = None
    pool: Slug = MAIN_POOL  # the connector's pool, which must also be the wallet's pool
    # The receipt is unique within this scope. If it is not set, the scope is the connector's name.
    receipt_scope: Label | None = None
    provider_reference: Label | None = None
    receipt: Label | None = None
    created_at: AwareDatetime
    # When the current wait ends. Depending on the status, this is the settlement date, or the end of the
    # backoff, of the lease or of the wait for a callback.
    due_at: AwareDatetime | None = None
    expires_at: AwareDatetime | None = None

    attempt: int = 0  # the number of the latest attempt
    tries: int = 0  # how many attempts count towards the retry limit
    open_attempts: tuple[int, ...] = ()  # the attempts that may have moved money
    claimed_by: Label | None = None
    # Only for an idempotent provider: the exact bytes that every attempt sends, and the time until which it
    # is safe to send them again.
    submission: Remark | None = None
    resend_until: AwareDatetime | None = None
    original_receipt: Label | None = None  # for a refund, the receipt of the collection that it returns

    cancel_requested: bool = False
    proven: bool = False  # the provider confirmed the success, and not only an operator
    disputes: tuple[str, ...] = ()  # the disputes already raised, so that a duplicate opens no new case
    has_case: bool = False  # it has, or once had, a case
    step: Step  # the step that created this version

    @property
    def header(self) -> str | None:
        return None if self.has_case else STATUS_HEADERS[self.status]

    @property
    def unsent(self) -> bool:
        """Whether every attempt is proven to have done nothing, and no evidence disputes that."""
        return not self.open_attempts and not self.disputes

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        """The verdicts that an operator may choose from.

        An operator cannot overrule a success that the provider confirmed. Otherwise, there are no verdicts
        while the payment is still in progress.
        """
        if self.proven:
            return (Verdict.SUCCEEDED,)
        # The restore hold gives a payment an open attempt only because it might have been sent. A person can
        # find out that it was not, so a resend is allowed.
        held = self.reason == HELD_AFTER_RESTORE and not self.disputes
        if self.status is Status.ESCALATED and (self.unsent or held):
            return (Verdict.SUCCEEDED, Verdict.FAILED, Verdict.RESEND)
        if self.status is Status.ESCALATED or self.status in FINAL:
            return (Verdict.SUCCEEDED, Verdict.FAILED)
        return ()


# A `RecoveryNeeded` with this reason asks for one extra query now, and does not change the schedule.
EXTRA_QUERY_REASON = "provider_notice"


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
