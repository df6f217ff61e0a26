"""What merchants send, and the rules that turn it into requests or refuse it. No I/O."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, SkipValidation, ValidationError

from payonce.providers.interface import InvalidPayment
from payonce.runtime.http.bodies import Amount, Body
from payonce.runtime.http.problems import Problem, field_errors, invalid
from payonce.schemas.base import Description, Label
from payonce.schemas.ids import ConnectorName, Slug, Uuid
from payonce.schemas.money import Currency, decimals, to_minor
from payonce.schemas.payments import Payment
from payonce.schemas.refunds import refund_refusal
from payonce.schemas.requests import Counterparty, Kind, Metadata, PaymentRequested, SettlementDate

# Returns the request with its account in normal spelling, or raises InvalidPayment.
Check = Callable[[PaymentRequested], PaymentRequested]
NamedConnector = Annotated[ConnectorName | None, Field(description="Needed only if several connectors fit")]

MOST_IN_A_BATCH = 100

# The API's names for the fields of a request, where the two differ.
_IN_A_PAYMENT = {"amountMinor": "amount"}
_IN_A_BATCH = _IN_A_PAYMENT | {
    "counterparty.account": "beneficiaryAccount",
    "counterparty.name": "beneficiaryName",
    "counterparty.routingNumber": "routingNumber",
    "kind": "currency",
}


class BatchPayment(Body):
    payment_id: Uuid
    beneficiary_name: Label | None = None
    beneficiary_account: Label
    routing_number: Label | None = None
    currency: Currency
    amount: Amount
    description: Description | None = None
    reference: Label | None = None
    metadata: Metadata | None = None
    connector: NamedConnector = None


class BatchOrder(Body):
    batch_id: Uuid
    treasury_account_id: Slug
    settlement_date: SettlementDate | None = None
    connector: NamedConnector = None  # for the payments that name none
    # Validated one by one in `batch_requests`, so that one reply names every bad payment.
    payments: Annotated[list[SkipValidation[BatchPayment]], Field(min_length=1, max_length=MOST_IN_A_BATCH)]


class OtherParty(Body):
    account: Label
    name: Label | None = None
    routing_number: Label | None = None


class PaymentOrder(Body):
    kind: Literal["collection", "payout"]
    wallet_id: Slug
    amount: Amount
    currency: Currency
    counterparty: OtherParty
    description: Description | None = None
    reference: Label | None = None
    metadata: Metadata | None = None
    connector: NamedConnector = None


class RefundOrder(Body):
    """A refund is always of the whole amount."""

    description: Description | None = None
    reference: Label | None = None
    metadata: Metadata | None = None


def batch_requests(order: BatchOrder, merchant_id: str, check: Check) -> list[PaymentRequested]:
    """Raises a Problem that lists every bad payment."""
    requests, faults = [], []
    places: dict[str, int] = {}
    for place, given in enumerate(order.payments):
        try:
            payment = BatchPayment.model_validate(given)
            if (first := places.setdefault(payment.payment_id, place)) != place:
                raise InvalidPayment(
                    "duplicate_payment_id", "paymentId", f"payments[{first}] has this id too."
                )
            requests.append(check(_payout(order, payment, merchant_id)))
        except ValidationError as error:
            faults += field_errors(error.errors(), given, f"payments[{place}]")
        except InvalidPayment as error:
            fault = _fault(error, _IN_A_BATCH)
            field = f"payments[{place}].{fault['field']}"
            faults.append(fault | {"field": field, "paymentId": payment.payment_id})
    if faults:
        raise invalid(faults)
    return requests


def _payout(order: BatchOrder, payment: BatchPayment, merchant_id: str) -> PaymentRequested:
    return PaymentRequested(
        payment_id=payment.payment_id,
        merchant_id=merchant_id,
        wallet_id=order.treasury_account_id,
        kind=Kind.PAYOUT,
        amount_minor=_minor(payment.amount, payment.currency),
        currency=payment.currency,
        counterparty=Counterparty(
            account=payment.beneficiary_account,
            name=payment.beneficiary_name,
            routing_number=payment.routing_number,
        ),
        description=payment.description or "",
        reference=payment.reference,
        metadata=payment.metadata,
        connector=payment.connector or order.connector,
        batch_id=order.batch_id,
        settlement_date=order.settlement_date,
    )


def payment_request(order: PaymentOrder, payment_id: str, merchant_id: str, check: Check) -> PaymentRequested:
    try:
        request = PaymentRequested(
            payment_id=payment_id,
            merchant_id=merchant_id,
            wallet_id=order.wallet_id,
            kind=Kind(order.kind),
            amount_minor=_minor(order.amount, order.currency),
            currency=order.currency,
            counterparty=Counterparty(**dict(order.counterparty)),
            description=order.description or "",
            reference=order.reference,
            metadata=order.metadata,
            connector=order.connector,
        )
        return check(request)
    except InvalidPayment as error:
        raise invalid([_fault(error, _IN_A_PAYMENT)]) from None


def refund_request(order: RefundOrder, refund_id: str, original: Payment, check: Check) -> PaymentRequested:
    if refusal := refund_refusal(original):
        raise Problem(409, refusal.code, refusal.detail)
    request = PaymentRequested(
        payment_id=refund_id,
        merchant_id=original.merchant_id,
        wallet_id=original.wallet_id,
        kind=Kind.REFUND,
        amount_minor=original.amount_minor,
        currency=original.currency,
        counterparty=original.counterparty,
        description=order.description or "",
        reference=order.reference,
        metadata=order.metadata,
        refund_of=original.payment_id,
        connector=original.connector,
    )
    try:
        return check(request)
    except InvalidPayment as error:
        raise Problem(409, "not_refundable", str(error)) from None


def _minor(amount: Amount, currency: str) -> int:
    try:
        decimals(currency)
    except ValueError as error:
        raise InvalidPayment("unsupported_currency", "currency", str(error)) from None
    try:
        return to_minor(amount, currency)
    except ValueError as error:
        raise InvalidPayment("invalid_amount", "amountMinor", str(error)) from None


def _fault(error: InvalidPayment, names: Mapping[str, str]) -> dict[str, Any]:
    return {"code": error.code, "field": names.get(error.field, error.field), "detail": str(error)}
