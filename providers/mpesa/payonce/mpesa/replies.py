"""What Daraja's immediate replies mean. It reuses error codes, so some rules must read the message too."""

import re

from payonce.mpesa import codes
from payonce.providers.documents import parse, section
from payonce.providers.findings import Reason, found, label, unanswered
from payonce.providers.transport import Reply
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.requests import Kind

_BAD_TOKEN_CODES = frozenset({"404.001.03", "404.001.04", "401.002.01", "401.003.01", "400.003.01"})

# The one id of an attempt that both its reply and its callback carry, and that a query can use.
REFERENCE_FIELD = {
    Kind.COLLECTION: "CheckoutRequestID",
    Kind.PAYOUT: "ConversationID",
    Kind.REFUND: "OriginatorConversationID",
}

# Errors that prove that Daraja did not act: codes, message, meaning. The first match wins.
_TURNED_AWAY = [
    (
        {"500.003.02", "500.003.03", "fault"},
        "spike arrest|quota violation",
        Outcome.REFUSED,
        Reason.THROTTLED,
    ),
    (_BAD_TOKEN_CODES, "", Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    # The app lacks B2C v3, or our address is not on Safaricom's allow-list.
    ({"403.002.1001"}, "", Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    ({"500.001.1001"}, "wrong credentials|merchant does not exist", Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    ({"500.001.1001"}, "unable to lock subscriber", Outcome.REFUSED, Reason.PAYER_BUSY),
    ({"500.001.1001"}, "no iccid found", Outcome.FAILED, Reason.INVALID_ACCOUNT),
    ({"400.002.02"}, "invalid amount", Outcome.FAILED, Reason.OUTSIDE_LIMITS),
    ({"400.002.02"}, "invalid phonenumber", Outcome.FAILED, Reason.INVALID_ACCOUNT),
    ({"400.002.02"}, "invalid (checkoutrequest|transaction)id", Outcome.FAILED, Reason.INVALID_REQUEST),
    ({"400.002.02", "400.002.05", "400.003.02"}, "", Outcome.REFUSED, Reason.MISCONFIGURED),
    ({"404.001.01", "405.001"}, "", Outcome.REFUSED, Reason.MISCONFIGURED),
]
# The phone is PartyA when it pays and PartyB when it is paid. The other party is our shortcode.
_PHONE_FIELD = {Kind.COLLECTION: "Invalid PartyA", Kind.PAYOUT: "Invalid PartyB"}


def read_error(reply: Reply) -> Finding:
    """What a reply other than 200 says of its own request."""
    error = parse(reply.body)
    code, message = label(error.get("errorCode")), error.get("errorMessage")
    if fault := section(error, "fault"):
        code, message = "fault", fault.get("faultstring")
    message = message if isinstance(message, str) else ""
    for listed, wording, outcome, reason in _TURNED_AWAY:
        if code in listed and re.search(wording, message, re.IGNORECASE):
            return found(outcome, reason, code=code, detail=message)
    # A bare 429, or the firewall's page after a burst, says to slow down and promises nothing.
    reason = Reason.THROTTLED if reply.status in (403, 429) else Reason.PROVIDER_ERROR
    return found(Outcome.UNKNOWN, reason, code=code or f"HTTP {reply.status}", detail=message)


def read_submit_reply(reply: Reply, kind: Kind) -> Finding:
    if reply.status != 200:
        error = read_error(reply)
        if (
            error.reason == Reason.MISCONFIGURED
            and kind in _PHONE_FIELD
            and _PHONE_FIELD[kind] in str(error.detail)
        ):
            return found(
                Outcome.FAILED, Reason.INVALID_ACCOUNT, code=error.provider_code, detail=error.detail
            )
        return error
    answer = parse(reply.body)
    code, reference = label(answer.get("ResponseCode")), label(answer.get(REFERENCE_FIELD[kind]))
    if code == "0" and reference:
        return found(Outcome.ACKNOWLEDGED, reference=reference)
    detail = answer.get("ResponseDescription")
    return found(Outcome.UNKNOWN, Reason.UNREADABLE, code=code, detail=detail, reference=reference)


def read_push_query_reply(reply: Reply) -> Finding:
    if reply.status != 200:
        return _read_query_error(reply)
    answer = parse(reply.body)
    code = label(answer.get("ResultCode"))
    return found(
        *codes.PUSH_QUERY.get(code or "", codes.UNLISTED),
        code=code,
        detail=answer.get("ResultDesc"),
        reference=answer.get("CheckoutRequestID"),
    )


def read_status_query_reply(reply: Reply) -> Finding:
    """Only an acknowledgement, whose ids are the query's own. The answer comes by callback."""
    if reply.status != 200:
        return _read_query_error(reply)
    accepted = label(parse(reply.body).get("ResponseCode")) == "0"
    return found(Outcome.UNKNOWN, Reason.ANSWER_AWAITED if accepted else Reason.UNREADABLE)


def _read_query_error(reply: Reply) -> Finding:
    """No error fails a payment. Daraja says "does not exist" even of a push that is on the phone."""
    error = read_error(reply)
    code, detail = error.provider_code, error.detail
    if error.outcome is Outcome.FAILED:
        return found(Outcome.UNKNOWN, Reason.NOT_FOUND, code=code, detail=detail)
    if code == "500.001.1001" and error.reason != Reason.BAD_CREDENTIALS:
        missing = "not exist" in (detail or "").lower()
        return found(
            Outcome.UNKNOWN, Reason.NOT_FOUND if missing else Reason.IN_PROGRESS, code=code, detail=detail
        )
    if code == "404.003.01":  # documented for queries only, so it proves nothing about a submit
        return found(Outcome.UNKNOWN, Reason.NOT_FOUND, code=code, detail=detail)
    if error.reason in (Reason.BAD_CREDENTIALS, Reason.MISCONFIGURED):
        # Asking again will not help, so it uses up a check, and the payment reaches a person on time.
        return error.model_copy(update={"outcome": Outcome.UNKNOWN, "pause_seconds": None})
    return unanswered(error)


def is_bad_token(reply: Reply) -> bool:
    return reply.status != 200 and label(parse(reply.body).get("errorCode")) in _BAD_TOKEN_CODES
