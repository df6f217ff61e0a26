"""Says what Increase's transfers and errors mean. The rules use an error's `type`, which is stable."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

from payonce.providers.documents import Document, parse
from payonce.providers.findings import Reason, found, label
from payonce.providers.transport import Reply
from payonce.schemas.base import Label
from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.money import MAX_AMOUNT_MINOR

CURRENCY = "USD"
TRANSFERS = "/real_time_payments_transfers"
KEY_PREFIX = "payonce-"

_STATUSES: dict[str, tuple[Outcome, Reason | None]] = {
    "complete": (Outcome.SUCCEEDED, None),
    "rejected": (Outcome.FAILED, Reason.DECLINED),
    "canceled": (Outcome.FAILED, Reason.CANCELLED_AT_PROVIDER),
    "pending_approval": (Outcome.ACKNOWLEDGED, None),
    "pending_reviewing": (Outcome.ACKNOWLEDGED, None),
    "pending_submission": (Outcome.ACKNOWLEDGED, None),
    "submitted": (Outcome.ACKNOWLEDGED, None),
    # This is not final, because Increase's staff will try to get the transfer moving again.
    "requires_attention": (Outcome.ACKNOWLEDGED, Reason.REQUIRES_ATTENTION),
}

_REJECTIONS = {
    "account_closed": Reason.INVALID_ACCOUNT,
    "invalid_creditor_account_type": Reason.INVALID_ACCOUNT,
    "invalid_creditor_account_number": Reason.INVALID_ACCOUNT,
    "invalid_creditor_financial_institution_identifier": Reason.INVALID_ACCOUNT,
    "unknown_end_customer": Reason.INVALID_ACCOUNT,
    "end_customer_deceased": Reason.INVALID_ACCOUNT,
    "account_blocked": Reason.ACCOUNT_BLOCKED,
    "amount_exceeds_bank_limits": Reason.OUTSIDE_LIMITS,
    "timeout": Reason.PROVIDER_ERROR,
    "recipient_connection_not_available": Reason.PROVIDER_ERROR,
    "instructed_agent_signed_off": Reason.PROVIDER_ERROR,
    "real_time_payments_suspended": Reason.PROVIDER_ERROR,
    "processing_error": Reason.PROVIDER_ERROR,
}

_ERRORS: dict[tuple[int, str | None], tuple[Outcome, Reason]] = {
    (400, "invalid_parameters_error"): (Outcome.FAILED, Reason.INVALID_REQUEST),
    (400, "malformed_request_error"): (Outcome.FAILED, Reason.INVALID_REQUEST),
    (401, "invalid_api_key_error"): (Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    (403, "environment_mismatch_error"): (Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    (403, "insufficient_permissions_error"): (Outcome.REFUSED, Reason.BAD_CREDENTIALS),
    (403, "private_feature_error"): (Outcome.REFUSED, Reason.MISCONFIGURED),
    (404, "api_method_not_found_error"): (Outcome.REFUSED, Reason.MISCONFIGURED),
    (404, "object_not_found_error"): (Outcome.FAILED, Reason.INVALID_ACCOUNT),
    (409, "invalid_operation_error"): (Outcome.FAILED, Reason.DECLINED),
    (409, "idempotency_key_already_used_error"): (Outcome.UNKNOWN, Reason.IDEMPOTENCY_CONFLICT),
}

# Increase has no error type for these two faults of ours, so we search the message. If its wording
# changes, we fail a payment that moved no money. We cannot pay twice because of it.
_LOW_BALANCE = re.compile(rb"balance|insufficient", re.IGNORECASE)
_OUR_ACCOUNT = re.compile(rb"source[_ ]account", re.IGNORECASE)


class _Rejection(BaseModel):
    reject_reason_code: str | None = None
    reject_reason_additional_information: str | None = None


class Transfer(BaseModel):
    id: Label
    status: str
    amount: Annotated[int, Field(strict=True, ge=0, le=MAX_AMOUNT_MINOR)]
    created_at: AwareDatetime
    idempotency_key: str | None = None
    account_number: str | None = None
    external_account_id: str | None = None
    rejection: _Rejection | None = None


class Page(BaseModel):
    data: list[Transfer]
    next_cursor: str | None = None


def read_transfer(transfer: Transfer) -> Finding:
    outcome, reason = _STATUSES.get(transfer.status, (Outcome.UNKNOWN, Reason.UNLISTED_CODE))
    code, detail = transfer.status, None
    if transfer.status == "rejected" and transfer.rejection:
        code = transfer.rejection.reject_reason_code or code
        detail = transfer.rejection.reject_reason_additional_information
        reason = _REJECTIONS.get(code, reason)
    return found(
        outcome, reason, code=code, detail=detail, reference=transfer.id, amount_minor=transfer.amount
    )


def read_error(reply: Reply) -> Finding:
    """Reads a reply whose status is not 200. The finding is about that request, and has no reference."""
    error = parse(reply.body)
    kind = label(error.get("type"))
    code, detail = kind or f"HTTP {reply.status}", _explain(error)
    if reply.status == 429:
        pause = _pause_seconds(error.get("retry_after") or reply.headers.get("retry-after"))
        return found(Outcome.REFUSED, Reason.THROTTLED, code=code, detail=detail, pause_seconds=pause)

    outcome, reason = _ERRORS.get((reply.status, kind), (Outcome.UNKNOWN, Reason.PROVIDER_ERROR))
    if reason is Reason.DECLINED and _LOW_BALANCE.search(reply.body):
        outcome, reason = Outcome.REFUSED, Reason.FLOAT_EMPTY
    elif outcome is Outcome.FAILED and _OUR_ACCOUNT.search(reply.body):
        outcome, reason = Outcome.REFUSED, Reason.MISCONFIGURED
    return found(outcome, reason, code=code, detail=detail)


def _explain(error: Document) -> str:
    return " ".join(text for name in ("title", "detail") if isinstance(text := error.get(name), str))


def _pause_seconds(retry_after: object) -> float | None:
    text = str(retry_after) if isinstance(retry_after, int | Decimal | str) else ""
    return min(float(text), 3600) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text) else None
