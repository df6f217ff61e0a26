"""Movements that Payonce never asked for, for a reconciliation to find."""

import re
from typing import Annotated, Any, Self
from uuid import UUID

from pydantic import AwareDatetime, Field, model_validator

from payonce.local.simulators import daraja_wording
from payonce.local.simulators.behaviours import ProviderName
from payonce.local.simulators.daraja_requests import ACCOUNT_REFERENCE, PHONE
from payonce.local.simulators.engine import Engine
from payonce.local.simulators.increase_wording import new_transfer_id
from payonce.local.simulators.record import Kind, Operation
from payonce.local.simulators.settings import Order
from payonce.schemas.base import utc_now


class Planting(Order):
    """A stranger's payment; or with `copy_of`, a payment's own movement once more."""

    copy_of: UUID | None = None
    provider: ProviderName | None = None
    payment_id: UUID | None = None
    kind: Kind | None = None
    amount_minor: Annotated[int, Field(ge=1)] | None = None
    account: str | None = None
    reference: Annotated[str, Field(pattern=f"^{ACCOUNT_REFERENCE}$")] | None = None
    at: AwareDatetime | None = None

    @model_validator(mode="after")
    def _says_what_moved(self) -> Self:
        if not self.copy_of and not (self.provider and self.amount_minor):
            raise ValueError("give copyOf, or provider and amountMinor")
        return self


def plant(engine: Engine, planting: Planting, source_account_number_id: str) -> Operation:
    """Raises ValueError for a movement that its provider could not have made."""
    now = utc_now()
    if planting.copy_of:
        originals = engine.record.movements_of(str(planting.copy_of))
        if not originals:
            raise ValueError(f"No money has moved for {planting.copy_of}")
        fields = originals[0].model_dump(by_alias=False)
    else:
        fields = _strangers(planting, source_account_number_id)
    fields |= planting.model_dump(
        by_alias=False, exclude_none=True, include={"kind", "amount_minor", "account", "reference"}
    )
    fields |= {"state": "paid", "planted": True, "at": planting.at or now}
    if fields["provider"] == "increase":
        fields |= {"id": new_transfer_id(), "created_at": now}  # the list of transfers stays in order
    elif re.fullmatch(PHONE, fields["account"]):
        fields |= {"id": daraja_wording.new_conversation_id(now), "created_at": fields["at"]}
    else:
        raise ValueError("An M-Pesa account is a phone number such as 254711000111")
    movement = Operation.model_validate(fields)
    movement = movement.model_copy(update=engine.voices[movement.provider].settlement(movement))
    engine.record.operations.append(movement)
    return movement


def _strangers(planting: Planting, source_account_number_id: str) -> dict[str, Any]:
    payment_id = str(planting.payment_id) if planting.payment_id else None
    common = {"provider": planting.provider, "payment_id": payment_id}
    if planting.provider == "mpesa":
        reference = "WALKIN" if planting.kind in (None, "collection") else None
        return common | {
            "kind": "collection",
            "currency": "KES",
            "account": "254711000111",
            "reference": reference,
        }
    request = {
        "source_account_number_id": source_account_number_id,
        "creditor_name": "A Stranger",
        "unstructured_remittance_information": "Sent from the dashboard",
    }
    key = payment_id and f"payonce-{payment_id}"
    return common | {
        "kind": "payout",
        "currency": "USD",
        "account": "5550001234",
        "key": key,
        "request": request,
    }
