"""Records on `payment-requested`: what merchants and upstream systems ask for."""

import re
from datetime import date
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from payonce.schemas.base import PRINTABLE, Description, Event, Label, Model
from payonce.schemas.ids import ConnectorName, Slug, Uuid
from payonce.schemas.money import AmountMinor, Currency

_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def _day(value: object) -> object:
    # Without this check, pydantic would also accept a number of seconds or a date with a time.
    if isinstance(value, str) and _DAY.fullmatch(value):
        return date.fromisoformat(value)
    if isinstance(value, date):
        return value
    raise ValueError("write the date as YYYY-MM-DD")


SettlementDate = Annotated[
    date, Field(strict=True, ge=date(1970, 1, 2), le=date(2999, 12, 31)), BeforeValidator(_day)
]
# The sender's own fields. Payonce stores them and returns them, but never acts on them.
Metadata = Annotated[
    dict[
        Annotated[str, StringConstraints(min_length=1, max_length=40, pattern=PRINTABLE)],
        Annotated[str, StringConstraints(max_length=500, pattern=PRINTABLE)],
    ],
    Field(max_length=20),
]


class Kind(StrEnum):
    PAYOUT = "payout"
    COLLECTION = "collection"
    REFUND = "refund"


class Counterparty(Model):
    account: Label
    name: Label | None = None
    routing_number: Label | None = None


class Terms(Event):
    """The parts of a payment that never change after admission."""

    payment_id: Uuid
    merchant_id: Slug
    wallet_id: Slug
    kind: Kind
    amount_minor: AmountMinor
    currency: Currency
    counterparty: Counterparty
    description: Description = ""
    reference: Label | None = None
    batch_id: Uuid | None = None
    settlement_date: SettlementDate | None = None
    refund_of: Uuid | None = None
    metadata: Metadata | None = None

    @property
    def key(self) -> str:
        return self.payment_id


class PaymentRequested(Terms):
    type: Literal["payment.requested"] = "payment.requested"
    connector: ConnectorName | None = None  # needed only if several connectors could take the payment


class PaymentCancelRequested(Event):
    type: Literal["payment.cancel_requested"] = "payment.cancel_requested"
    merchant_id: Slug
    payment_id: Uuid

    @property
    def key(self) -> str:
        return self.payment_id


class BatchCancelRequested(Event):
    type: Literal["batch.cancel_requested"] = "batch.cancel_requested"
    merchant_id: Slug
    batch_id: Uuid

    @property
    def key(self) -> str:
        return self.batch_id


CancelRequested = PaymentCancelRequested | BatchCancelRequested
Request = Annotated[PaymentRequested | CancelRequested, Field(discriminator="type")]
