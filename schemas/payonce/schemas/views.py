"""What the API shows to a merchant.

Each field is listed here, so that a new field in a snapshot is not shown by accident.
"""

from datetime import date, datetime
from typing import Literal

from pydantic import AliasPath, Field, computed_field

from payonce.schemas.base import Model, Version
from payonce.schemas.ids import Uuid
from payonce.schemas.money import AmountMinor, from_minor
from payonce.schemas.payments import FINAL, Status
from payonce.schemas.requests import Counterparty, Kind

# In these statuses, nothing more normally happens unless a person acts. So they end a `?wait=`, and they are
# sent as webhooks.
REPORTED_STATUSES = FINAL | {Status.ESCALATED}


class PaymentView(Model):
    payment_id: Uuid
    version: Version
    status: Status
    reason: str | None = None
    kind: Kind
    wallet_id: str
    amount_minor: AmountMinor
    currency: str
    counterparty: Counterparty
    description: str = ""
    reference: str | None = None
    batch_id: str | None = None
    settlement_date: date | None = None
    refund_of: str | None = None
    metadata: dict[str, str] | None = None
    provider: str = Field(description="The same as `connector`")
    connector: str = Field(validation_alias="provider")
    provider_reference: str | None = None
    receipt: str | None = None
    cancel_requested: bool = False
    created_at: datetime
    updated_at: datetime = Field(validation_alias=AliasPath("step", "at"))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def amount(self) -> str | None:
        """The amount in major units. It is null if an upstream producer named an unknown currency."""
        try:
            return str(from_minor(self.amount_minor, self.currency))
        except ValueError:
            return None


class StepView(Model):
    version: int
    at: datetime
    event: str
    status: Status
    attempt: int | None = None
    outcome: str | None = None
    reason: str | None = None
    provider_code: str | None = None


class Conflict(Model):
    """A refused request that reused a PaymentId. `fields` is empty if the id is another merchant's."""

    payment_id: str
    batch_id: str | None
    fields: list[str]
    at: datetime


class PaymentDetail(PaymentView):
    conflicts: list[Conflict]
    history: list[StepView]


class Total(Model):
    amount_minor: int
    succeeded_minor: int
    failed_minor: int
    cancelled_minor: int
    unresolved_minor: int


class BatchView(Model):
    """Only the first page has the batch's counts, totals and conflicts. On later pages they are null."""

    batch_id: str
    counts: dict[Status, int] | None = None
    totals: dict[str, Total] | None = None
    conflict_count: int | None = None
    conflicts: list[Conflict] | None = None
    payments: list[PaymentView]
    next_cursor: str | None


class PaymentAccepted(Model):
    payment_id: str
    status: Literal["accepted"] = "accepted"


class BatchAccepted(Model):
    batch_id: str
    accepted: int


class PaymentCancelAsked(Model):
    payment_id: str
    cancel_requested: Literal[True] = True


class BatchCancelAsked(Model):
    batch_id: str
    cancel_requested: Literal[True] = True
