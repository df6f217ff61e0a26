"""`provider-result`: everything that is learned about a payment after it is claimed."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from payonce.schemas.base import Event, Label, Model, Remark, StoredConnector
from payonce.schemas.ids import Uuid
from payonce.schemas.money import MAX_AMOUNT_MINOR

Attempt = Annotated[int, Field(ge=1, lt=2**31)]


class Outcome(StrEnum):
    NOT_SENT = "not_sent"  # provably never reached the provider; uses up no try
    REFUSED = "refused"  # the provider turned it away without acting; worth another try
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
    digest: Label  # tells one password from another, and reveals neither
    called_at: AwareDatetime  # when the call that carried it was made


class Finding(Model):
    """What a provider said, in our words."""

    outcome: Outcome
    reason: Label | None = None
    provider_code: Label | None = None
    detail: Remark | None = None
    provider_reference: Label | None = None
    receipt: Label | None = None
    amount_minor: Annotated[int, Field(strict=True, ge=0, le=MAX_AMOUNT_MINOR)] | None = None
    # Set when every other call would meet the same answer: a throttle, bad credentials, an empty float.
    pause_seconds: Annotated[float, Field(gt=0, le=3600)] | None = None
    password: PasswordResult | None = None


class _PaymentResult(Event):
    evidence_id: Label  # the same for a repeat of the same thing
    payment_id: Uuid
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.payment_id


class Evidence(_PaymentResult, Finding):
    type: Literal["provider.evidence"] = "provider.evidence"
    connector: StoredConnector
    source: Source
    # The one attempt that it speaks for. A statement line speaks for the payment, and names none.
    attempt: Attempt | None = None
    # Set by a copy that never learned whether its claim stood. If it did not, the attempt's number
    # has gone to another claim, for which this evidence must not speak.
    unconfirmed_claim: Label | None = None
    latency_ms: int | None = None


class Decision(_PaymentResult):
    """An approved decision of an operator. It holds only for the version that the operator saw."""

    type: Literal["operator.decision"] = "operator.decision"
    verdict: Verdict
    payment_version: int
    detail: Remark
    receipt: Label | None = None
    decided_by: Label
    approved_by: Label


class Escalation(_PaymentResult):
    """Recovery has nothing more to ask about this attempt."""

    type: Literal["recovery.escalation"] = "recovery.escalation"
    attempt: Attempt
    reason: Label


class Notice(Event):
    """The provider says that something changed, and not what. It proves nothing; it prompts a query."""

    type: Literal["provider.notice"] = "provider.notice"
    connector: StoredConnector
    provider_reference: Label
    at: AwareDatetime

    @property
    def key(self) -> str:
        return self.provider_reference


ProviderResult = Evidence | Decision | Escalation
ProviderResultRecord = Annotated[ProviderResult | Notice, Field(discriminator="type")]
