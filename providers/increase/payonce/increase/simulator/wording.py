"""Increase's replies: its transfer object and its errors."""

import random
import zlib
from typing import Any

from pydantic import ValidationError

from payonce.simulation.behaviours import Effects
from payonce.simulation.calls import Reply, json_reply
from payonce.simulation.history import Operation

ACCOUNT_ID = "account_simulated0000000001"
_PAYEES_BANK = "101050001"


def error(status: int, type: str, title: str, detail: str | None = None, **extra: object) -> Reply:
    return json_reply(status, {"type": type, "status": status, "title": title, "detail": detail, **extra})


def invalid(*problems: tuple[str, str]) -> Reply:
    errors = [{"field": field, "message": message} for field, message in problems]
    detail = "; ".join(f"{field}: {message}".removeprefix(": ") for field, message in problems)
    return error(400, "invalid_parameters_error", "The parameters are invalid.", detail, errors=errors)


def validation_error(failure: ValidationError) -> Reply:
    return invalid(*((".".join(map(str, problem["loc"])), problem["msg"]) for problem in failure.errors()))


def bad_key(reason: str) -> Reply:
    return error(401, "invalid_api_key_error", "The API key is invalid.", reason=reason)


NOT_FOUND = error(404, "object_not_found_error", "No such object exists.")
_THROTTLED = error(429, "rate_limited_error", "Too many requests.", retry_after=1)
_THROTTLED.headers = {"Retry-After": "1"}
REFUSALS = {
    "rate_limit": _THROTTLED,
    "bad_credentials": bad_key("deleted_credential"),
    "refuse": invalid(("account_number", "This account cannot receive Real-Time Payments.")),
    "payee_unknown": error(
        404, "object_not_found_error", "No such object exists.", "No such External Account."
    ),
    "empty_float": error(
        409,
        "invalid_operation_error",
        "The action cannot be performed on the object in its current state.",
        "There is an insufficient balance in the account.",
    ),
}


def new_transfer_id() -> str:
    return f"real_time_payments_transfer_{random.getrandbits(80):020x}"


def transfer_object(transfer: Operation) -> dict[str, Any]:
    given = transfer.request or {}
    paid, failed = transfer.state == "paid", transfer.state == "failed"
    suffix = transfer.id[-20:]
    pending_status = "submitted" if transfer.hold in (None, "pending") else transfer.hold
    saved = given.get("external_account_id")
    return {
        "id": transfer.id,
        "type": "real_time_payments_transfer",
        "status": "complete" if paid else "rejected" if failed else pending_status,
        "created_at": transfer.created_at,
        "account_id": ACCOUNT_ID,
        "source_account_number_id": given["source_account_number_id"],
        "account_number": f"{zlib.crc32(saved.encode()):010}" if saved else transfer.account,
        "routing_number": given.get("routing_number") or _PAYEES_BANK,
        "external_account_id": saved,
        "amount": transfer.amount_minor,
        "currency": "USD",
        "creditor_name": given["creditor_name"],
        "unstructured_remittance_information": given["unstructured_remittance_information"],
        "idempotency_key": transfer.key,
        "debtor_name": given.get("debtor_name"),
        "ultimate_debtor_name": given.get("ultimate_debtor_name"),
        "ultimate_creditor_name": given.get("ultimate_creditor_name"),
        "inbound_real_time_payments_request_for_payment_id": None,
        "pending_transaction_id": "pending_transaction_" + suffix,
        "transaction_id": "transaction_" + suffix if paid else None,
        "created_by": {"category": "api_key", "api_key": {"description": "Simulator"}},
        "approval": None,
        "cancellation": None,
        "submission": {"submitted_at": transfer.created_at, "transaction_identification": suffix.upper()},
        "acknowledgement": {"acknowledged_at": transfer.at} if paid else None,
        "rejection": {
            "reject_reason_code": transfer.code,
            "reject_reason_additional_information": None,
            "rejected_at": transfer.at,
        }
        if failed
        else None,
    }


def query_answer(transfer: Operation, effects: Effects) -> dict[str, Any]:
    says_pending = effects.instead == "query_processing"
    return transfer_object(transfer.model_copy(update={"state": "pending"}) if says_pending else transfer)
