"""Plain words for the codes that an operator sees. docs/runbook.md says more about each reason."""

from functools import cache
from typing import NamedTuple

from payonce.providers.registry import Connectors, all_connectors


class Reason(NamedTuple):
    title: str
    meaning: str
    advice: str


_LOOK_IT_UP = "Find it in the provider's portal or statement, and decide what they show."

# Why a case was opened.
REASONS = {
    "checks_exhausted": Reason(
        "No final answer",
        "It may have reached the provider, and no query brought a final answer.",
        "Recheck first: the provider may know by now. If not, decide what its portal or statement shows.",
    ),
    "nothing_to_ask_by": Reason(
        "Reply and callback lost",
        "It may have reached the provider, but no callback came, and we have no reference for a query.",
        "Upload a statement that covers it, which settles it if it was paid. "
        "Decide that it failed only when a complete statement does not show it.",
    ),
    "attempts_exhausted": Reason(
        "Turned away five times",
        "The provider refused every attempt, so no money moved.",
        "Fix the cause that the timeline names, then send it again. If it is not wanted, fail it.",
    ),
    "held_after_restore": Reason(
        "May have been paid before a restore",
        "Postgres and Kafka were both restored from a backup. It may have been paid after that backup.",
        "Upload a statement for the time since the backup. If one line fits, you get a proposal. "
        "Send it again only if a complete statement has no unexplained line for this amount.",
    ),
    "paid_before_restore": Reason(
        "Paid before a restore",
        "The provider has paid it, though Payonce has no record of sending it. It is booked as paid.",
        "Postgres and Kafka have lost recent changes: follow docs/restores.md. Then confirm the success.",
    ),
    "amount_mismatch": Reason(
        "Amount differs",
        "The provider reports a success for another amount than we asked for.",
        "Check the statement. If it was paid, decide so, and book any difference as an adjustment.",
    ),
    "reference_mismatch": Reason(
        "Reference differs",
        "The provider answered under a reference that it did not give us for this payment.",
        "Look up both references with the provider: there may be two transfers.",
    ),
    "provider_mismatch": Reason(
        "Wrong connector answered",
        "Evidence about this payment came from a connector that it was never sent through.",
        f"Find out who wrote that evidence. {_LOOK_IT_UP}",
    ),
    "second_receipt": Reason(
        "Second receipt",
        "The provider reported two receipts for one payment. Money may have moved twice; the books hold one.",
        "Check both on the statement. If both are real, undo the second, and confirm the success.",
    ),
    "receipt_reused": Reason(
        "Receipt already used",
        "Its receipt belongs to another payment, and a receipt is credited once.",
        f"Search for the receipt to find the other payment. {_LOOK_IT_UP}",
    ),
    "success_after_failure": Reason(
        "Paid after it had failed",
        "The provider proved a success after the payment had failed or been cancelled. It is booked as paid.",
        "Ask the merchant whether they paid again meanwhile, then confirm the success.",
    ),
    "success_after_refusal": Reason(
        "Paid after a refusal",
        "An attempt that the provider had turned away was paid after all. It is booked as paid.",
        "Check the statement for a second payment by a later attempt, then confirm the success.",
    ),
    "already_reversed": Reason(
        "Already reversed",
        "The provider had reversed the collection before this refund. The books still hold its money.",
        "Find the reversal on the statement. If no other refund booked it, decide that this succeeded.",
    ),
    "failure_after_success": Reason(
        "Failure after success",
        "The provider reported a failure for a payment that had succeeded. The books still show it as paid.",
        "Ask the provider which is true. If a proven payment came back, confirm it and book an adjustment.",
    ),
}

# Why a payment failed, where the code alone does not say enough.
FAILURES = {
    "wallet_not_found": "The merchant has no such wallet in this currency",
    "wallet_closed": "The wallet is closed",
    "merchant_suspended": "The merchant is suspended",
}

# For each status: its name, its colour, and what happens next.
STATUSES = {
    "scheduled": ("Scheduled", "calm", "It waits for its settlement date, and can still be cancelled."),
    "funding": ("Funding", "calm", "It waits for the ledger to set its funds aside."),
    "ready": ("Ready", "calm", "It is sent as soon as its connector's rate limit, breaker and pause allow."),
    "submitting": ("Sending", "busy", "A call to the provider is under way."),
    "pending": ("Pending", "busy", "The provider has it. If no callback comes, Payonce will ask."),
    "unknown": ("Unknown", "warn", "It may have been sent. Payonce is finding out. Do not pay it again."),
    "escalated": ("Escalated", "warn", "It waits for a person. Do not pay it again."),
    "succeeded": ("Succeeded", "good", "The money moved. There is nothing to do."),
    "failed": ("Failed", "bad", "It is not paid. The merchant may make a new payment."),
    "cancelled": ("Cancelled", "plain", "It was stopped before any money moved."),
}

VERDICTS = {
    "succeeded": ("It succeeded", "The money moved. The ledger posts it."),
    "failed": ("It failed", "No money moved. Any funds are released, and a new payment may be made."),
    "resend": ("Send it again", "No attempt moved any money, so it goes back in the queue."),
}

JOURNALS = {
    "set_aside": "Set aside",
    "released": "Released",
    "paid": "Paid out",
    "hold_released": "Hold released",
    "reserve_released": "Reserve released",
}

ACTIONS = {
    "case.assigned": "Changed the owner",
    "case.rechecked": "Asked for a recheck",
    "case.proposed": "Proposed a decision",
    "case.approved": "Approved a decision",
    "case.rejected": "Rejected a decision",
    "provider.paused": "Paused a connector",
    "provider.resumed": "Resumed a connector",
    "provider.held_unsent": "Held a connector's unsent payments",
    "statement.uploaded": "Uploaded a statement",
}


def plain(code: str) -> str:
    return code.replace("_", " ").replace(".", " ").capitalize()


def reason(code: str) -> Reason:
    title = FAILURES.get(code) or plain(code)
    return REASONS.get(code) or Reason(title, "Payonce could not settle this by itself.", _LOOK_IT_UP)


@cache
def connectors() -> Connectors:
    """The connectors that the settings describe. A stored payment may name one that has been removed."""
    return all_connectors()


def provider(name: str) -> str:
    """A connector's label: "Acme Bank" if it has its provider's name, or else "wages (Acme Bank)"."""
    connector = connectors().get(name)
    if connector is None:
        return name
    return connector.title if name == connector.provider else f"{name} ({connector.title})"
