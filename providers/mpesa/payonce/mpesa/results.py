"""Reads the bodies of M-Pesa's callbacks. Items are read by name, because any may move or be missing."""

from collections.abc import Mapping
from decimal import Decimal

from payonce.mpesa import codes
from payonce.mpesa.constants import CURRENCY
from payonce.mpesa.replies import REFERENCE_FIELD
from payonce.providers.documents import Document, section
from payonce.providers.findings import Reason, found, label
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.money import to_minor
from payonce.schemas.requests import Kind


def read_push_result(body: Document) -> Finding:
    result = section(body, "Body", "stkCallback")
    items = _by_name(section(result, "CallbackMetadata").get("Item"), "Name")
    # We keep the reference even if the code settles nothing. If the reply was lost, a query needs it.
    return _to_finding(
        codes.PUSH_CALLBACK,
        result.get("ResultCode"),
        detail=result.get("ResultDesc"),
        reference=result.get(REFERENCE_FIELD[Kind.COLLECTION]),
        receipt=items.get("MpesaReceiptNumber"),
        amount=items.get("Amount"),
    )


def read_payout_result(body: Document) -> Finding:
    return _read_result(body, Kind.PAYOUT, codes.PAYOUT, "TransactionAmount")


def read_refund_result(body: Document) -> Finding:
    return _read_result(body, Kind.REFUND, codes.REFUND, "Amount")


def read_status_result(body: Document) -> Finding:
    """The top-level code and ids belong to the query. Only the parameters describe the payment."""
    result = section(body, "Result")
    code, detail = label(result.get("ResultCode")), result.get("ResultDesc")
    if code in codes.PASSWORD_REFUSED:
        return found(Outcome.UNKNOWN, Reason.BAD_CREDENTIALS, code=code, detail=detail)
    if code != "0":
        reason = Reason.NOT_FOUND if code in codes.STATUS_NOT_FOUND else Reason.PROVIDER_ERROR
        return found(Outcome.UNKNOWN, reason, code=code, detail=detail)
    parameters = _parameters(result)
    return _to_finding(
        codes.TRANSACTION_STATUS,
        parameters.get("TransactionStatus"),
        detail=parameters.get("TransactionReason"),
        reference=None,
        receipt=parameters.get("ReceiptNo"),
        amount=parameters.get("Amount"),
    )


def password_accepted(body: Document) -> bool | None:
    """Says whether M-Pesa accepted the initiator's password. Returns None if the result does not show it."""
    code = label(section(body, "Result").get("ResultCode"))
    return False if code in codes.PASSWORD_REFUSED else True if code in codes.PASSWORD_ACCEPTED else None


def read_queue_timeout(body: Document) -> Finding:
    """A result may still follow. We keep nothing from the body, because it can repeat our credential."""
    return found(Outcome.UNKNOWN, Reason.QUEUE_TIMEOUT)


def _read_result(body: Document, kind: Kind, table: Mapping[str, codes.Meaning], amount_key: str) -> Finding:
    result = section(body, "Result")
    code, detail = result.get("ResultCode"), result.get("ResultDesc")
    reference = result.get(REFERENCE_FIELD[kind])
    if label(result.get("ResultType")) == "1":  # more messages follow
        return found(Outcome.UNKNOWN, Reason.IN_PROGRESS, code=code, detail=detail, reference=reference)
    parameters = _parameters(result)
    return _to_finding(
        table,
        code,
        detail=detail,
        reference=reference,
        receipt=parameters.get("TransactionReceipt") or result.get("TransactionID"),
        amount=parameters.get(amount_key),
    )


def _to_finding(
    table: Mapping[str, codes.Meaning],
    code: object,
    *,
    detail: object,
    reference: object,
    receipt: object,
    amount: object,
) -> Finding:
    name = label(code)
    outcome, reason = table.get(name, codes.UNLISTED) if name else (Outcome.UNKNOWN, Reason.UNREADABLE)
    try:
        amount_minor = _amount_minor(amount)
    except ValueError:
        amount_minor = None
        if outcome is Outcome.SUCCEEDED:  # we could not notice that the wrong amount was paid
            outcome, reason, detail = (
                Outcome.UNKNOWN,
                Reason.UNREADABLE,
                "Reported as paid, with no valid amount.",
            )
    return found(
        outcome,
        reason,
        code=code,
        detail=detail,
        reference=reference,
        # A failure also has a receipt, but it is a placeholder that many payments share.
        receipt=receipt if outcome is Outcome.SUCCEEDED else None,
        amount_minor=amount_minor,
    )


def _amount_minor(amount: object) -> int | None:
    if amount is None:
        return None
    if isinstance(amount, bool) or not isinstance(amount, Decimal | int | str):
        raise ValueError("not an amount")
    return to_minor(amount, CURRENCY)


def _parameters(result: Document) -> Document:
    return _by_name(section(result, "ResultParameters").get("ResultParameter"), "Key")


def _by_name(items: object, name_field: str) -> Document:
    """Turns a list of names and values into a mapping. M-Pesa may send a single item without the list."""
    pairs = map(section, items if isinstance(items, list) else [items])
    return {name: pair.get("Value") for pair in pairs if (name := label(pair.get(name_field)))}
