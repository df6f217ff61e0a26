"""Daraja's replies and callbacks. Where Daraja has several spellings, the payment's id chooses one."""

import random
import re
import string
from datetime import datetime, timedelta, timezone
from typing import Any

from pydantic_core import to_json

from payonce.simulation.calls import Reply, json_reply
from payonce.simulation.history import Operation

NAIROBI = timezone(timedelta(hours=3))
BUSINESS = "SIMULATED TRADERS"
CUSTOMER = "BARAKA MFANO"

_DESCRIPTIONS = {
    "0": "The service request is processed successfully.",
    "1": "The balance is insufficient for the transaction.",
    "2": "Declined due to limit rule: less than the minimum transaction amount.",
    "3": "Declined due to limit rule: greater than the maximum transaction amount.",
    "11": "The DebitParty is in an invalid state.",
    "25": "The format of a parameter is invalid.",
    "1019": "Transaction has expired",
    "1032": "Request Cancelled by user.",
    "1037": "DS timeout user cannot be reached",
    "2001": "The initiator information is invalid.",
    "2028": "The request is not permitted according to product assignment.",
    "2029": "Failed due to an unresolved reason type.",
    "2032": "The transaction receipt number does not exist.",
    "2033": "The transaction cannot be found by the specified OriginatorConversationID.",
    "2040": "Credit Party customer type (Unregistered or Registered Customer) can't be supported.",
    "4999": "The transaction is still under processing",
    "8006": "The security credential is locked.",
    "R000001": "The transaction has already been reversed.",
    "R000002": "The OriginalTransactionID is invalid.",
}


def timestamp(time: datetime) -> str:
    return f"{time.astimezone(NAIROBI):%Y%m%d%H%M%S}"


def new_request_id() -> str:
    text = f"{random.getrandbits(116):029x}"
    return f"{text[:4]}-{text[4:8]}-{text[8:12]}-{text[12:]}"


def new_conversation_id(now: datetime) -> str:
    return f"AG_{timestamp(now)[:8]}_{random.getrandbits(80):020x}"


def new_checkout_id(now: datetime, phone: str) -> str:
    return f"ws_CO_{now.astimezone(NAIROBI):%d%m%Y%H%M%S}{random.randrange(10**6):06}{phone[-9:]}"


def new_receipt(now: datetime, *, first_app: bool) -> str:
    """The fourth character is a letter for the first app and a digit for any other app.

    Each app's simulator knows only its own receipts. This keeps the first app's apart from the others'.
    """
    mark = random.choice(string.ascii_uppercase if first_app else string.digits)
    return _receipt_day(now) + mark + "".join(random.choices(string.ascii_uppercase + string.digits, k=6))


def _receipt_day(time: datetime) -> str:
    day, letters = time.astimezone(NAIROBI), string.ascii_uppercase
    return letters[(day.year - 2006) % 26] + letters[day.month - 1] + (string.digits + letters)[day.day]


def error(status: int, code: str, message: str) -> Reply:
    return json_reply(status, {"requestId": new_request_id(), "errorCode": code, "errorMessage": message})


def invalid(field: str) -> Reply:
    return error(400, "400.002.02", f"Bad Request - Invalid {field}")


def push_error(message: str) -> Reply:
    """Daraja uses this one code for refusals, for bad credentials and for payments in progress."""
    return error(500, "500.001.1001", message)


_SPIKE = "MessageRate{messagesPerPeriod=30, periodInMicroseconds=60000000, maxBurstMessageCount=3.0}"
GATEWAY_REFUSALS = {
    "rate_limit": json_reply(
        429,
        {
            "fault": {
                "faultstring": f"Spike arrest violation. Allowed rate : {_SPIKE}",
                "detail": {"errorcode": "policies.ratelimit.SpikeArrestViolation"},
            }
        },
    ),
    "spike_arrest": error(500, "500.003.02", "Error Occurred: Spike Arrest Violation"),
    "quota": error(500, "500.003.03", "Error Occurred: Quota Violation"),
    "system_busy": error(500, "500.003.02", "System is busy. Please try again in few minutes."),
    "initiator_invalid": invalid("InitiatorName"),
    "not_authorized": error(403, "403.002.1001", "You are not authorized to initiate this transaction"),
    "product_missing": error(401, "401.002.01", "Invalid API call as no apiproduct match found"),
    "query_no_resource": error(404, "404.003.01", "Resource not found"),
    "firewall": Reply(
        403,
        b"<html><body><iframe>Request unsuccessful. Incapsula incident ID: 0-1</iframe></body></html>",
        content_type="text/html",
    ),
}


def encode(body: object) -> bytes:
    """Daraja writes 450.00 where a JSON library writes 450.0, so this adds the second decimal."""
    return re.sub(rb'("Value":\d+\.\d)(?=[,}])', rb"\g<1>0", to_json(body))


def _result_fields(code: str) -> dict[str, Any]:
    description = _DESCRIPTIONS.get(code, "The transaction failed.")
    return {"ResultCode": int(code) if code.isdecimal() else code, "ResultDesc": description}


def _pairs(label: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {label: name} if value is None else {label: name, "Value": value} for name, value in values.items()
    ]


def _shillings(operation: Operation, chance: random.Random) -> float:
    whole = operation.amount_minor // 100
    return chance.choice((whole, float(whole)))


def push_accepted(push: Operation) -> Reply:
    accepted = "Success. Request accepted for processing"
    return json_reply(
        200,
        {
            "MerchantRequestID": push.key,
            "CheckoutRequestID": push.id,
            "ResponseCode": "0",
            "ResponseDescription": accepted,
            "CustomerMessage": accepted,
        },
    )


def push_answer(push: Operation, code: str) -> Reply:
    successfully = random.Random(push.id).choice(("successfully", "successsfully"))
    return json_reply(
        200,
        {
            "ResponseCode": "0",
            "ResponseDescription": f"The service request has been accepted {successfully}",
            "MerchantRequestID": push.key,
            "CheckoutRequestID": push.id,
            **_result_fields(code),
            "ResultCode": code,  # it is text here, but a number in the callback
        },
    )


def push_callback(push: Operation) -> dict[str, Any]:
    body = {"MerchantRequestID": push.key, "CheckoutRequestID": push.id, **_result_fields(push.code or "0")}
    if push.state == "paid":
        chance = random.Random(push.id)
        items: dict[str, Any] = {"Amount": _shillings(push, chance), "MpesaReceiptNumber": push.receipt}
        items |= chance.choice(({}, {"Balance": None}))
        items["TransactionDate"] = int(timestamp(push.at))
        masked = f"{push.account[:6]}***{push.account[-3:]}"
        items |= chance.choice(({"PhoneNumber": int(push.account)}, {"PhoneNumber": masked}, {}))
        body["CallbackMetadata"] = {"Item": _pairs("Name", items)}
    return {"Body": {"stkCallback": body}}


def queued(conversation_id: str, originator_id: str | None) -> Reply:
    return json_reply(
        200,
        {
            "ConversationID": conversation_id,
            "OriginatorConversationID": originator_id,
            "ResponseCode": "0",
            "ResponseDescription": "Accept the service request successfully.",
        },
    )


def result(
    conversation_id: str,
    originator_id: str | None,
    code: str,
    at: datetime,
    *,
    receipt: str | None = None,
    parameters: dict[str, Any] | None = None,
    reference: dict[str, Any] | None = None,
) -> dict[str, Any]:
    chance = random.Random(conversation_id)
    body = {
        "ResultType": 0,
        **_result_fields(code),
        "OriginatorConversationID": originator_id,
        "ConversationID": conversation_id,
        "TransactionID": receipt or _receipt_day(at) + "0000000",  # even a failure has one
    }
    if parameters:
        pairs = _pairs("Key", parameters)
        chance.shuffle(pairs)
        body["ResultParameters"] = {"ResultParameter": pairs}
    items = _pairs("Key", reference or {"QueueTimeoutURL": "https://internal.example/submit"})
    body["ReferenceData"] = {"ReferenceItem": chance.choice((items, items[0]))}
    return {"Result": body}


def queued_result(operation: Operation, shortcode: str) -> dict[str, Any]:
    amount = _shillings(operation, random.Random(operation.id))
    customer = f"{operation.account} - {CUSTOMER}"
    if operation.state != "paid":
        parameters = {}
    elif operation.kind == "payout":
        parameters = {
            "TransactionAmount": amount,
            "TransactionReceipt": operation.receipt,
            "ReceiverPartyPublicName": customer,
            "TransactionCompletedDateTime": f"{operation.at.astimezone(NAIROBI):%d.%m.%Y %H:%M:%S}",
            "B2CRecipientIsRegisteredCustomer": "Y",
            "B2CUtilityAccountAvailableFunds": 48_800_000.0,
            "B2CWorkingAccountAvailableFunds": 0.0,
            "B2CChargesPaidAccountAvailableFunds": 0.0,
        }
    else:
        parameters = {
            "OriginalTransactionID": operation.reference,
            "Amount": amount,
            "Charge": 0.0,
            "TransCompletedTime": int(timestamp(operation.at)),
            "DebitAccountBalance": "Utility Account|KES|48800000.00|48800000.00|0.00|0.00",
            "CreditPartyPublicName": customer,
            "DebitPartyPublicName": f"{shortcode} - {BUSINESS}",
        }
    code = operation.code or "0"
    return result(
        operation.id, operation.key, code, operation.at, receipt=operation.receipt, parameters=parameters
    )


def status_parameters(operation: Operation, shortcode: str) -> dict[str, Any]:
    parties = [f"{shortcode} - {BUSINESS}", f"{operation.account} - {CUSTOMER}"]
    payer, payee = reversed(parties) if operation.kind == "collection" else parties
    return {
        "ReceiptNo": operation.receipt if operation.state == "paid" else None,
        "TransactionStatus": {"paid": "Completed", "failed": "Declined", "pending": "Initiated"}[
            operation.state
        ],
        "Amount": _shillings(operation, random.Random(operation.id)),
        "InitiatedTime": int(timestamp(operation.created_at)),
        "FinalisedTime": None if operation.state == "pending" else int(timestamp(operation.at)),
        "DebitPartyName": payer,
        "CreditPartyName": payee,
        "DebitAccountType": "Utility Account",
        "DebitPartyCharges": f"Fee For B2C Payment|KES|{operation.fee_minor / 100:.2f}"
        if operation.kind == "payout" and operation.fee_minor
        else None,
        "ReasonType": REASONS[operation.kind],
        "TransactionReason": None,
        "OriginatorConversationID": operation.key,
        "ConversationID": operation.id,
    }


REASONS = {
    "collection": "Pay Bill Online",
    "payout": "Business Payment to Customer via API",
    "refund": "Pay Bill Reversal",
}
