"""Builds findings from what a provider said. Odd values never raise, and long numbers are masked."""

from enum import StrEnum

from payonce.schemas.evidence import Finding, Outcome
from payonce.schemas.masking import mask_numbers

# A throttle ends by itself within moments. A fault of ours needs a person. A payment is tried five times,
# so that person has about four minutes before the payment becomes a case.
THROTTLE_PAUSE_SECONDS = 2.0
FAULT_PAUSE_SECONDS = 60.0

_LABEL_LENGTH = 140
_DETAIL_LENGTH = 300


class Reason(StrEnum):
    """The reason for an outcome, in words that all providers share. docs/providers.md explains each."""

    # The payer, the payee or the payment
    CANCELLED_BY_PAYER = "cancelled_by_payer"
    WRONG_PIN = "wrong_pin"
    PAYER_BALANCE_TOO_LOW = "payer_balance_too_low"
    PAYER_UNREACHABLE = "payer_unreachable"
    PAYER_BUSY = "payer_busy"
    PROMPT_EXPIRED = "prompt_expired"
    INVALID_ACCOUNT = "invalid_account"
    ACCOUNT_BLOCKED = "account_blocked"
    OUTSIDE_LIMITS = "outside_limits"
    INVALID_REQUEST = "invalid_request"
    DECLINED = "declined"
    CANCELLED_AT_PROVIDER = "cancelled_at_provider"
    ALREADY_REVERSED = "already_reversed"
    NO_RECEIPT = "no_receipt"
    # Faults of ours
    BAD_CREDENTIALS = "bad_credentials"
    MISCONFIGURED = "misconfigured"
    FLOAT_EMPTY = "float_empty"
    # The network and the provider
    UNREACHABLE = "unreachable"
    LEASE_OVER = "lease_over"
    NO_TOKEN = "no_token"
    THROTTLED = "throttled"
    TIMEOUT = "timeout"
    CONNECTION_LOST = "connection_lost"
    PROVIDER_ERROR = "provider_error"
    UNREADABLE = "unreadable"
    UNLISTED_CODE = "unlisted_code"
    # Not decided yet
    IN_PROGRESS = "in_progress"
    REQUIRES_ATTENTION = "requires_attention"
    NOT_FOUND = "not_found"
    ANSWER_AWAITED = "answer_awaited"
    QUEUE_TIMEOUT = "queue_timeout"
    IDEMPOTENCY_CONFLICT = "idempotency_conflict"


_PAUSE_SECONDS: dict[Reason | None, float] = {
    Reason.THROTTLED: THROTTLE_PAUSE_SECONDS,
    Reason.BAD_CREDENTIALS: FAULT_PAUSE_SECONDS,
    Reason.MISCONFIGURED: FAULT_PAUSE_SECONDS,
    Reason.FLOAT_EMPTY: FAULT_PAUSE_SECONDS,
}


def found(
    outcome: Outcome,
    reason: Reason | None = None,
    *,
    code: object = None,
    detail: object = None,
    reference: object = None,
    receipt: object = None,
    amount_minor: int | None = None,
    pause_seconds: float | None = None,
) -> Finding:
    """Builds a finding from the provider's raw values.

    If other calls would fail for the same reason, such as a wrong key, the finding also asks for a pause.
    """
    return Finding(
        outcome=outcome,
        reason=reason and reason.value,
        provider_code=label(code),
        detail=_detail(detail),
        provider_reference=label(reference),
        receipt=label(receipt),
        amount_minor=amount_minor,
        pause_seconds=pause_seconds or _PAUSE_SECONDS.get(reason),
    )


def unanswered(finding: Finding) -> Finding:
    """Marks a failed query as `not_sent`. Even if the query arrived, it is safe to ask again."""
    if finding.outcome is Outcome.UNKNOWN:
        return finding.model_copy(update={"outcome": Outcome.NOT_SENT})
    return finding


def label(value: object) -> str | None:
    """Returns a code or an id as text. A long one is dropped, because part of an id is another id."""
    text = str(value) if type(value) is int else value
    if isinstance(text, str) and len(text) <= _LABEL_LENGTH and text.isprintable():
        return text.strip() or None
    return None


def _detail(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    line = "".join(c if c.isprintable() else " " for c in value[:_DETAIL_LENGTH])
    return mask_numbers(line).strip() or None
