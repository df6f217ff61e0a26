"""What M-Pesa takes."""

import re
from zoneinfo import ZoneInfo

from payonce.providers.interface import Capabilities, InvalidPayment
from payonce.providers.settings import MpesaSettings
from payonce.schemas.requests import Counterparty, Kind, PaymentRequested

NAME = "mpesa"
CURRENCY = "KES"
SHILLING_MINOR = 100
NAIROBI = ZoneInfo("Africa/Nairobi")  # M-Pesa's times carry no zone

_LEAST_SHILLINGS = {Kind.PAYOUT: 10, Kind.COLLECTION: 1, Kind.REFUND: 1}
# Contact apps put invisible direction marks around a number, and word processors change its dashes.
_PUNCTUATION = re.compile(r"[\s().\-\u2010-\u2015\u200e\u200f\u202a-\u202e]")
# The 0 may be missing, since spreadsheets drop it, or be kept after the country code.
_MOBILE = re.compile(r"(?:(?:\+|00)?254)?0?([17][0-9]{8})")


def capabilities(settings: MpesaSettings) -> Capabilities:
    return Capabilities(
        provider=NAME,
        currency=CURRENCY,
        limits_minor={
            kind: (least * SHILLING_MINOR, settings.max_shillings * SHILLING_MINOR)
            for kind, least in _LEAST_SHILLINGS.items()
            if kind in settings.kinds
        },
        step_minor=SHILLING_MINOR,
        idempotency_window=None,
        read_counterparty=_read_counterparty,
    )


def _read_counterparty(request: PaymentRequested) -> Counterparty:
    given = request.counterparty
    if given.routing_number is not None:
        raise InvalidPayment(
            "invalid_routing_number",
            "counterparty.routingNumber",
            "KES goes to a phone and takes no routing number. Check the currency.",
        )
    mobile = _MOBILE.fullmatch(_PUNCTUATION.sub("", given.account))
    if not mobile:
        raise InvalidPayment(
            "invalid_phone",
            "counterparty.account",
            "The account must be a Kenyan mobile number: 07, 01, +2547 or +2541, then 8 digits.",
        )
    phone = "254" + mobile[1]
    return given if phone == given.account else Counterparty(account=phone, name=given.name)
