"""Says what M-Pesa's result codes mean. A code that is not listed here settles nothing.

The same number can mean different things in different APIs. A "push" is Daraja's name for a prompt.
"""

from collections.abc import Mapping

from payonce.providers.findings import Reason
from payonce.schemas.evidence import Outcome

Meaning = tuple[Outcome, Reason | None]

UNLISTED: Meaning = (Outcome.UNKNOWN, Reason.UNLISTED_CODE)


def _by_code(outcome: Outcome, reasons: Mapping[Reason, str]) -> dict[str, Meaning]:
    return {code: (outcome, reason) for reason, codes in reasons.items() for code in codes.split()}


_PAID: dict[str, Meaning] = {"0": (Outcome.SUCCEEDED, None)}

_PUSH = {
    **_PAID,
    "4999": (Outcome.UNKNOWN, Reason.IN_PROGRESS),
    **_by_code(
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
# Money might still move after a callback with one of these codes, so a query must confirm the failure.
_PUSH_DOUBTFUL = {
    Reason.ACCOUNT_BLOCKED: "11",
    Reason.PROVIDER_ERROR: "17 26 9999",
    Reason.PAYER_BUSY: "1001",
    Reason.PROMPT_EXPIRED: "1031",
    Reason.PAYER_UNREACHABLE: "1036 1037",
}
_PUSH_OUR_FAULT = {Reason.MISCONFIGURED: "2028 SFC_IC0003"}

PUSH_CALLBACK = _PUSH | _by_code(Outcome.UNKNOWN, _PUSH_DOUBTFUL) | _by_code(Outcome.REFUSED, _PUSH_OUR_FAULT)
# From a query, `refused` would mean that the query was refused. So here a fault of ours gives `failed`.
PUSH_QUERY = _PUSH | _by_code(Outcome.FAILED, _PUSH_DOUBTFUL) | _by_code(Outcome.FAILED, _PUSH_OUR_FAULT)

_MONEY_OUT = _PAID | _by_code(
    Outcome.REFUSED,
    {
        Reason.FLOAT_EMPTY: "1",
        Reason.BAD_CREDENTIALS: "18 20 21 22 2001 8006 TP40153",
        Reason.MISCONFIGURED: "11 2006 2028",
    },
)
PAYOUT = _MONEY_OUT | _by_code(
    Outcome.FAILED,
    {
        Reason.OUTSIDE_LIMITS: "2 3 4 8",
        Reason.INVALID_ACCOUNT: "2040 SFC_IC0003",
        Reason.INVALID_REQUEST: "24 25 29",
    },
)
REFUND = _MONEY_OUT | _by_code(
    Outcome.FAILED, {Reason.ALREADY_REVERSED: "R000001", Reason.NO_RECEIPT: "R000002"}
)

# A status query's result code says only whether the query worked. These words describe the payment.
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

# The result of a payout, a reversal or a status query can show that the initiator's password is wrong
# (18, 2001) or locked (8006), or that it was accepted. Other codes say nothing about the password.
PASSWORD_REFUSED = frozenset({"18", "2001", "8006"})
PASSWORD_ACCEPTED = STATUS_NOT_FOUND | {"0", "1", "2", "3", "4", "8", "2040", "R000001", "R000002"}
