"""The one test of whether a provider could take a request, applied at every entrance."""

from collections.abc import Mapping

from payonce.providers.interface import Capabilities, InvalidPayment
from payonce.schemas.money import format_minor
from payonce.schemas.requests import Kind, PaymentRequested


def check(request: PaymentRequested, capabilities: Mapping[str, Capabilities]) -> PaymentRequested:
    """The request with its counterparty in canonical spelling. `capabilities` is keyed by currency.

    Raises InvalidPayment, whose message never repeats the account.
    """
    currency, kind, amount_minor = request.currency, request.kind, request.amount_minor
    offer = capabilities.get(currency)
    if offer is None:
        supported = ", ".join(sorted(capabilities)) or "none, because no provider is configured"
        raise InvalidPayment(
            "unsupported_currency", "currency", f"No provider takes {currency}. Supported: {supported}."
        )
    limits = offer.limits_minor.get(kind)
    if limits is None:
        supported = ", ".join(offer.limits_minor)
        raise InvalidPayment(
            "unsupported_kind", "kind", f"A {kind} in {currency} is not supported. Supported: {supported}."
        )
    if (request.refund_of is None) == (kind is Kind.REFUND):
        raise InvalidPayment(
            "invalid_refund_of", "refundOf", "A refund names its collection in refundOf; no other kind may."
        )
    if amount_minor % offer.step_minor:
        step = format_minor(offer.step_minor, currency)
        raise InvalidPayment(
            "fractional_amount",
            "amountMinor",
            f"The amount must be a multiple of {step}; it is never rounded.",
        )
    if not limits[0] <= amount_minor <= limits[1]:
        least, most = (format_minor(limit, currency) for limit in limits)
        raise InvalidPayment(
            "amount_out_of_range", "amountMinor", f"A {kind} must be from {least} to {most}."
        )

    counterparty = offer.read_counterparty(request)
    if counterparty is request.counterparty:
        return request
    return request.model_copy(update={"counterparty": counterparty})
