"""Daraja's rails, and the behaviours, forcing accounts and switches that only Daraja has."""

from typing import Annotated

from pydantic import Field

from payonce.simulation.behaviours import (
    QUERY,
    SUBMIT,
    SUBMIT_OR_QUERY,
    USUAL_FAILURE,
    Behaviour,
    ForcingAccount,
    instead_of_acting,
)
from payonce.simulation.calls import Rail
from payonce.simulation.history import OperationKind
from payonce.simulation.inputs import Seconds, Switches

PUSH = Rail("push", usual_failure="1032")
B2C = Rail("b2c", usual_failure="2040")
REVERSAL = Rail("reversal", usual_failure="R000002", can_be_forced=False)
RAILS: dict[OperationKind, Rail] = {"collection": PUSH, "payout": B2C, "refund": REVERSAL}

# Daraja only acknowledges a request on these rails. It reports even a refusal later, in a result.
_QUEUED = (B2C, REVERSAL)

# fmt: off
OWN_BEHAVIOURS = (
    Behaviour("duplicate_id", "Acts, then answers `Duplicate OriginatorConversationID.`",
              {"reply": "duplicate_id"}).on(B2C),
    # Refusals.
    instead_of_acting("spike_arrest", "500 with `500.003.02`, Spike Arrest Violation"),
    instead_of_acting("quota", "500 with `500.003.03`, Quota Violation"),
    instead_of_acting("system_busy", "500 with `500.003.02`, System is busy"),
    instead_of_acting("firewall", "403 with the firewall's HTML page"),
    instead_of_acting("initiator_locked", "Acknowledges, then gives result 8006",
                      SUBMIT_OR_QUERY).on(*_QUEUED),
    instead_of_acting("initiator_invalid", "400 with `400.002.02`, Invalid InitiatorName",
                      SUBMIT_OR_QUERY).on(*_QUEUED),
    instead_of_acting("not_authorized", "403 with `403.002.1001`, You are not authorized", SUBMIT_OR_QUERY),
    instead_of_acting("product_missing", "401 with `401.002.01`, no apiproduct match found", SUBMIT_OR_QUERY),
    instead_of_acting("token_refused", "Gives that API's bad-token error; the token stays good",
                      SUBMIT_OR_QUERY),
    instead_of_acting("token_revoked", "Ends the token, as another system's new token would",
                      SUBMIT_OR_QUERY),
    instead_of_acting("subscriber_busy", "500 with `500.001.1001`, Unable to lock subscriber",
                      SUBMIT).on(PUSH),
    instead_of_acting("empty_float", "result 1 from M-Pesa", SUBMIT).on(*_QUEUED),
    # The outcome.
    Behaviour("doubtful_unpaid", "Fails with `code` (1037), and really is unpaid",
              {"code": "1037"}, code="code").on(PUSH),
    Behaviour("doubtful_then_paid",
              "Calls back `code` (1037), is paid `seconds` (1) later, and tells only a query",
              {"false_failure": "1037", "settle_after": 1, "callback_copies": 0},
              seconds="settle_after", code="false_failure").on(PUSH),
    Behaviour("failed_then_paid",
              "Calls back a failure like `reject`, is paid `seconds` (1) later, and calls back again",
              {"false_failure": USUAL_FAILURE, "settle_after": 1},
              seconds="settle_after", code="false_failure", honest=False),
    Behaviour("queue_timeout", "Posts to `QueueTimeOutURL`, and settles `seconds` (1) later",
              {"settle_after": 1}, seconds="settle_after").on(*_QUEUED),
    # Callbacks.
    Behaviour("callback_wrong_amount", "Calls back one shilling more than it moved",
              {"callback_wrong": "amount"}),
    Behaviour("callback_wrong_reference", "Calls back with ids that it never gave out",
              {"callback_wrong": "reference"}),
    Behaviour("callback_garbled", "Calls back with half a body", {"callback_wrong": "body"}),
    # Queries.
    instead_of_acting("query_processing_error", "500 with `500.001.1001`, being processed", QUERY).on(PUSH),
    instead_of_acting("query_empty_error", "500 with `500.001.1001` and no message", QUERY).on(PUSH),
    instead_of_acting("query_invalid_id", "400, Invalid CheckoutRequestID", QUERY).on(PUSH),
    instead_of_acting("query_no_resource", "404 with `404.003.01`, Resource not found", QUERY).on(*_QUEUED),
)
# fmt: on

OWN_FORCING_ACCOUNTS = (
    ForcingAccount(14, "wrong_amount", {"callback_wrong_amount": None}),
    ForcingAccount(15, "out_of_reach", {"doubtful_unpaid": None}),
    ForcingAccount(16, "out_of_reach_then_pays", {"doubtful_then_paid": None}),
    ForcingAccount(17, "fails_then_pays", {"failed_then_paid": None}),
)


class DarajaSwitches(Switches):
    """All but the first stand for something that Safaricom does not document."""

    token_seconds: Annotated[int, Field(ge=1)] = 3599
    # How long Daraja remembers a payout's id. With 0 a resend pays again, so a test will notice it.
    payout_id_seconds: Seconds = 0
    push_queryable_seconds: Seconds | None = None
    clock_skew_seconds: Seconds | None = None
    callback_retries: Annotated[int, Field(ge=0, le=7)] = 0
    status_finds_pushes: bool = False
    decimal_amounts: bool = False
    partial_reversals: bool = False
