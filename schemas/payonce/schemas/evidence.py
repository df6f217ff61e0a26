"""Records on `provider-result`: everything that is learned about a payment after it is claimed."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event, Label, Model, Remark, StoredConnector
from payonce.schemas.ids import Uuid
from payonce.schemas.money import MAX_AMOUNT_MINOR

Attempt = Annotated[int, Field(ge=1, lt=2**31)]


class Outcome(StrEnum):
    NOT_SENT = "not_sent"  # it certainly never reached the provider, so it does not count as a try
    REFUSED = "refused"  # the provider refused it and did nothing, so it can be tried again
    ACKNOWLEDGED = "acknowledged"  # the provider has it and has not finished
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # final: no money moved, and another try would not help
    UNKNOWN = "unknown"


class Source(StrEnum):
    REPLY = "reply"
    CALLBACK = "callback"
    QUERY = "query"
    STATEMENT = "statement"


class Verdict(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RESEND = "resend"


class PasswordResult(Model):
    """Whether the provider accepted a password that it locks after repeated failures."""

    accepted: bool
    digest: Label  # identifies the password without revealing it
    called_at: AwareDatetime  # when we made the call that used the password


class Finding(Model):
    """What a provider said, in our words."""

    outcome: Outcome
    reason: Label | None = None
    provider_code: Label | None = None
    detail: Remark | None = None
    provider_reference: Label | None = None
    receipt: Label | None = None
    amount_minor: Annotated[int, Field(strict=True, ge=0, le=MAX_AMOUNT_MINOR)] | None = None
    # Set when any other call would now get the same answer, for example because of a throttle, bad
    # credentials or an empty float. The gate then pauses for this long.
    pause_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None
    password: PasswordResult | None = None


class _PaymentResult(Event):
    evidence_id: Label  # a duplicate has the same id as the original
    payment_id: Uuid
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.payment_id


class Evidence(_PaymentResult, Finding):
    type: Literal["provider.evidence"] = "provider.evidence"
    connector: StoredConnector
    source: Source
    # The attempt that this evidence is about. It is not set for a statement line, which is about the payment
    # as a whole.
    attempt: Attempt | None = None
    # Set by a copy of the processor that never learned whether its claim was committed. If the claim was
    # lost, another claim now has the same attempt number, and this evidence must not be applied to it.
    unconfirmed_claim: Label | None = None
    latency_ms: int | None = None


class Decision(_PaymentResult):
    """An operator's approved decision. It applies only to the payment version that the operator saw."""

    type: Literal["operator.decision"] = "operator.decision"
    verdict: Verdict
    payment_version: int
    detail: Remark
    receipt: Label | None = None
    decided_by: Label
    approved_by: Label


class Escalation(_PaymentResult):
    """Recovery has no more queries to make about this attempt, so a person must look at the payment."""

    type: Literal["recovery.escalation"] = "recovery.escalation"
    attempt: Attempt
    reason: Label


class Notice(Event):
    """The provider says that something changed, but not what. It proves nothing and causes a query."""

    type: Literal["provider.notice"] = "provider.notice"
    connector: StoredConnector
    provider_reference: Label
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.provider_reference


ProviderResult = Evidence | Decision | Escalation
ProviderResultRecord = Annotated[ProviderResult | Notice, Field(discriminator="type")]
