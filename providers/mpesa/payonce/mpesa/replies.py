"""Says what Daraja's immediate replies mean. One code can mean several things, so the message counts too."""

import re

from payonce.mpesa import codes
from payonce.providers.documents import parse, section
from payonce.providers.findings import Reason, found, label, unanswered
from payonce.providers.transport import Reply
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.requests import Kind

_BAD_TOKEN_CODES = frozenset({"404.001.03", "404.001.04", "401.002.01", "401.003.01", "400.003.01"})

# The field that holds the provider reference. Both the reply and the callback carry it.
REFERENCE_FIELD = {
    Kind.COLLECTION: "CheckoutRequestID",
    Kind.PAYOUT: "ConversationID",
    Kind.REFUND: "OriginatorConversationID",
}

# These errors prove that Daraja did not act. A row has the codes, a pattern for the message, the outcome
# and the reason. The first row that matches is used.
_REJECTIONS = [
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
    """Reads a reply whose status is not 200. The finding is about that request, even if it was a query."""
    error = parse(reply.body)
    code, message = label(error.get("errorCode")), error.get("errorMessage")
    if fault := section(error, "fault"):
        code, message = "fault", fault.get("faultstring")
    message = message if isinstance(message, str) else ""
    for listed, wording, outcome, reason in _REJECTIONS:
        if code in listed and re.search(wording, message, re.IGNORECASE):
            return found(outcome, reason, code=code, detail=message)
    # A plain 429 or the firewall's 403 tells us to slow down. Neither proves that Daraja did not act.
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
    """The reply only acknowledges the query, and its ids are the query's. The answer comes by callback."""
    if reply.status != 200:
        return _read_query_error(reply)
    accepted = label(parse(reply.body).get("ResponseCode")) == "0"
    return found(Outcome.UNKNOWN, Reason.ANSWER_AWAITED if accepted else Reason.UNREADABLE)


def _read_query_error(reply: Reply) -> Finding:
    """A query's error never fails a payment. Daraja can say "does not exist" while the prompt is showing."""
    error = read_error(reply)
    code, detail = error.provider_code, error.detail
    if error.outcome is Outcome.FAILED:
        return found(Outcome.UNKNOWN, Reason.NOT_FOUND, code=code, detail=detail)
    if code == "500.001.1001" and error.reason != Reason.BAD_CREDENTIALS:
        missing = "not exist" in (detail or "").lower()
        return found(
            Outcome.UNKNOWN, Reason.NOT_FOUND if missing else Reason.IN_PROGRESS, code=code, detail=detail
        )
    if code == "404.003.01":  # documented only for queries, so `read_error` does not list it
        return found(Outcome.UNKNOWN, Reason.NOT_FOUND, code=code, detail=detail)
    if error.reason in (Reason.BAD_CREDENTIALS, Reason.MISCONFIGURED):
        # Asking again will not help. `unknown` uses up a check, so the payment becomes a case on time.
        return error.model_copy(update={"outcome": Outcome.UNKNOWN, "pause_seconds": None})
    return unanswered(error)


def is_bad_token(reply: Reply) -> bool:
    return reply.status != 200 and label(parse(reply.body).get("errorCode")) in _BAD_TOKEN_CODES
