"""Describes a movement that Payonce never asked for, so that a test can give reconciliation one to find."""

from typing import Annotated, Self
from uuid import UUID

from pydantic import AwareDatetime, Field, model_validator

from payonce.schemas.base import utc_now
from payonce.simulation.history import Operation, OperationKind
from payonce.simulation.inputs import ControlInput


class Planting(ControlInput):
    """A stranger's payment. With `copy_of`, it is a second movement for a payment that was already paid."""

    copy_of: UUID | None = None
    provider: str | None = None
    payment_id: UUID | None = None
    kind: OperationKind | None = None
    amount_minor: Annotated[int, Field(ge=1)] | None = None
    account: str | None = None
    reference: str | None = None
    at: Annotated[AwareDatetime, Field(default_factory=utc_now)]

    @model_validator(mode="after")
    def _says_what_moved(self) -> Self:
        if not self.copy_of and not (self.provider and self.amount_minor):
            raise ValueError("give copyOf, or provider and amountMinor")
        return self

    def stranger(self, kind: OperationKind, currency: str, account: str) -> Operation:
        """Returns a stranger's payment with the provider's defaults. It has no id yet."""
        return Operation(
            id="",
            provider=self.provider or "",
            kind=kind,
            state="paid",
            amount_minor=self.amount_minor or 0,
            currency=currency,
            account=account,
            created_at=self.at,
            at=self.at,
            payment_id=str(self.payment_id) if self.payment_id else None,
        )

    def change(self, movement: Operation) -> Operation:
        """Returns the movement with each field that this planting gives."""
        fields = {"kind", "amount_minor", "account", "reference", "at"}
        return movement.model_copy(update=self.model_dump(by_alias=False, exclude_none=True, include=fields))
