"""The rules that Daraja applies to each request."""

import base64
import re
from datetime import datetime
from typing import Any

from payonce.mpesa.simulator.app import DarajaApp
from payonce.mpesa.simulator.wording import NAIROBI
from payonce.schemas.base import utc_now

Body = dict[str, Any]

PHONE = r"254[17][0-9]{8}"
ACCOUNT_REFERENCE = r"[A-Za-z0-9][A-Za-z0-9 _.-]{0,11}"
_SHORTCODE = r"[0-9]{5,7}"
_URL = r"https?://[^\sA-Z/]+(/\S*)?"
_QUEUED = {"SecurityCredential": r".+", "Remarks": r".{2,100}", "QueueTimeOutURL": _URL, "ResultURL": _URL}

PUSH_QUERY = {"BusinessShortCode": _SHORTCODE, "Password": r".+", "Timestamp": r"[0-9]{14}"}
PUSH = PUSH_QUERY | {
    "TransactionType": r"CustomerPayBillOnline|CustomerBuyGoodsOnline",
    "PartyA": PHONE,
    "PartyB": _SHORTCODE,
    "PhoneNumber": PHONE,
    "CallBackURL": _URL,
    "AccountReference": ACCOUNT_REFERENCE,
    "TransactionDesc": r"[^&#@]{1,13}",
}
B2C = _QUEUED | {
    "OriginatorConversationID": r"\S{1,36}",
    "InitiatorName": r".+",
    "CommandID": r"(Business|Salary|Promotion)Payment",
    "PartyA": _SHORTCODE,
    "PartyB": PHONE,
}
STATUS = _QUEUED | {
    "Initiator": r".+",
    "CommandID": r"TransactionStatusQuery",
    "PartyA": _SHORTCODE,
    "IdentifierType": r"4",
}
REVERSAL = _QUEUED | {
    "Initiator": r".+",
    "CommandID": r"TransactionReversal",
    "TransactionID": r".+",
    "ReceiverParty": _SHORTCODE,
    "RecieverIdentifierType": r"11",
}


def text(body: Body, field: str) -> str:
    """Returns a field as text, because Daraja accepts a number wherever it accepts a string."""
    value = body.get(field)
    return str(value) if type(value) in (str, int, float) else ""


def invalid_field(body: Body, rules: dict[str, str]) -> str | None:
    """Returns the name that Daraja's error gives to the first invalid field."""
    for field, pattern in rules.items():
        if not re.fullmatch(pattern, text(body, field)):
            return "Remarks" if field in ("AccountReference", "TransactionDesc") else field
    return None


def amount_minor(body: Body, decimals_allowed: bool) -> int | None:
    found = re.fullmatch(r"([1-9][0-9]{0,8})(\.00?)?", text(body, "Amount"))
    return int(found[1]) * 100 if found and (decimals_allowed or not found[2]) else None


def is_timely(body: Body, skew_seconds: float | None) -> bool:
    try:
        sent = datetime.strptime(text(body, "Timestamp"), "%Y%m%d%H%M%S").replace(tzinfo=NAIROBI)
    except ValueError:
        return False
    return skew_seconds is None or abs((sent - utc_now()).total_seconds()) <= skew_seconds


def has_password(body: Body, app: DarajaApp) -> bool:
    password = app.shortcode + app.passkey + text(body, "Timestamp")
    return text(body, "Password") == base64.b64encode(password.encode()).decode()


def push_setup_failure(body: Body, app: DarajaApp) -> str | None:
    """Daraja accepts a push that treats a Paybill as a Till, or the reverse. It fails with this code."""
    wanted = "CustomerBuyGoodsOnline" if app.till_number else "CustomerPayBillOnline"
    if text(body, "TransactionType") != wanted:
        return "2029" if app.till_number else "2028"
    return None if text(body, "PartyB") == (app.till_number or app.shortcode) else "SFC_IC0003"


def initiator_failure(body: Body, field: str, app: DarajaApp) -> str | None:
    """Daraja acknowledges a request with a wrong initiator. It refuses it later, with this result code."""
    given = text(body, field), text(body, "SecurityCredential")
    return None if given == (app.initiator_name, app.security_credential) else "2001"
