"""M-Pesa's result codes. Only a listed code is final, and one number means different things by API."""

from collections.abc import Mapping

from payonce.providers.findings import Reason
from payonce.schemas.evidence import Outcome

Meaning = tuple[Outcome, Reason | None]

UNLISTED: Meaning = (Outcome.UNKNOWN, Reason.UNLISTED_CODE)


def _each(outcome: Outcome, reasons: Mapping[Reason, str]) -> dict[str, Meaning]:
    return {code: (outcome, reason) for reason, codes in reasons.items() for code in codes.split()}


_PAID: dict[str, Meaning] = {"0": (Outcome.SUCCEEDED, None)}

_PUSH = {
    **_PAID,
    "4999": (Outcome.UNKNOWN, Reason.IN_PROGRESS),
    **_each(
        Outcome.FAILED,
        {
            Reason.PAYER_BALANCE_TOO_LOW: "1",
            Reason.OUTSIDE_LIMITS: "2 3 4 8",
            Reason.PROMPT_EXPIRED: "1019",
            Reason.PAYER_UNREACHABLE: "1025",
            Reason.CANCELLED_BY_PAYER: "1032",
            Reason.INVALID_REQUEST: "1101 1102",
            Reason.WRONG_PIN: "2001",
            Reason.DECLINED: "2029",
            Reason.ACCOUNT_BLOCKED: "8006 E3008",
        },
    ),
}
# It is not certain that no money can move after these, so a query must confirm them.
_PUSH_DOUBTFUL = {
    Reason.ACCOUNT_BLOCKED: "11",
    Reason.PROVIDER_ERROR: "17 26 9999",
    Reason.PAYER_BUSY: "1001",
    Reason.PROMPT_EXPIRED: "1031",
    Reason.PAYER_UNREACHABLE: "1036 1037",
}
_PUSH_OUR_FAULT = {Reason.MISCONFIGURED: "2028 SFC_IC0003"}

PUSH_CALLBACK = _PUSH | _each(Outcome.UNKNOWN, _PUSH_DOUBTFUL) | _each(Outcome.REFUSED, _PUSH_OUR_FAULT)
# From a query, `refused` would describe the question, so a push that our own fault stopped is `failed`.
PUSH_QUERY = _PUSH | _each(Outcome.FAILED, _PUSH_DOUBTFUL) | _each(Outcome.FAILED, _PUSH_OUR_FAULT)

_MONEY_OUT = _PAID | _each(
    Outcome.REFUSED,
    {
        Reason.FLOAT_EMPTY: "1",
        Reason.BAD_CREDENTIALS: "18 20 21 22 2001 8006 TP40153",
        Reason.MISCONFIGURED: "11 2006 2028",
    },
)
PAYOUT = _MONEY_OUT | _each(
    Outcome.FAILED,
    {
        Reason.OUTSIDE_LIMITS: "2 3 4 8",
        Reason.INVALID_ACCOUNT: "2040 SFC_IC0003",
        Reason.INVALID_REQUEST: "24 25 29",
    },
)
REFUND = _MONEY_OUT | _each(
    Outcome.FAILED, {Reason.ALREADY_REVERSED: "R000001", Reason.NO_RECEIPT: "R000002"}
)

# A status query's own code says only whether the look-up worked. These are the payment's states.
TRANSACTION_STATUS = {
    "Completed": (Outcome.SUCCEEDED, None),
    "Cancelled": (Outcome.FAILED, Reason.CANCELLED_AT_PROVIDER),
    "Declined": (Outcome.FAILED, Reason.DECLINED),
    "Expired": (Outcome.FAILED, Reason.DECLINED),
    "Initiated": (Outcome.UNKNOWN, Reason.IN_PROGRESS),
    "Authorized": (Outcome.UNKNOWN, Reason.IN_PROGRESS),
    "Pending Authorized": (Outcome.UNKNOWN, Reason.IN_PROGRESS),
}
STATUS_NOT_FOUND = frozenset({"2032", "2033"})

# What the result of a payout, a reversal or a status query says about the initiator's password.
# It is wrong (18, 2001) or locked (8006), or else the call got past it. Other codes say neither.
PASSWORD_REFUSED = frozenset({"18", "2001", "8006"})
PASSWORD_ACCEPTED = STATUS_NOT_FOUND | {"0", "1", "2", "3", "4", "8", "2040", "R000001", "R000002"}
