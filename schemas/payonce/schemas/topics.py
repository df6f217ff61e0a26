"""The topics' public names, and which process uses which."""

from enum import StrEnum


class Topic(StrEnum):
    PAYMENT_REQUESTED = "payment-requested"
    # A second copy of each collection, so that a waiting customer does not queue behind a payroll.
    PROMPT_REQUESTED = "prompt-requested"
    PROVIDER_RESULT = "provider-result"
    NEEDS_RECOVERY = "needs-recovery"
    ESCALATED = "escalated"
    PAYMENT_STATUS = "payment-status"
    PAYMENT_NOTES = "payment-notes"
    LEDGER_RESULT = "ledger-result"
    PROVIDER_HEALTH = "provider-health"
    DEAD_LETTER = "dead-letter"
    DIRECTORY = "directory"


REQUESTS = (Topic.PAYMENT_REQUESTED, Topic.PROMPT_REQUESTED)

# Each changelog, with the one schema that writes it and catches up from it.
CHANGELOG_OWNERS = {
    Topic.PAYMENT_STATUS: "processor",
    Topic.PAYMENT_NOTES: "processor",
    Topic.LEDGER_RESULT: "ledger",
    Topic.ESCALATED: "recovery",
    Topic.DIRECTORY: "directory",
}

# The topics that each process consumes and writes. deploy/kafka/acls.toml grants the matching rights.
CONSUMES: dict[str, tuple[Topic, ...]] = {
    "ingest": (),
    "processor": (*REQUESTS, Topic.LEDGER_RESULT, Topic.PROVIDER_RESULT),
    "ledger": (Topic.PAYMENT_STATUS,),
    "recovery": (Topic.NEEDS_RECOVERY, Topic.PAYMENT_STATUS),
    "webhooks": (Topic.PAYMENT_STATUS,),
}
WRITES: dict[str, tuple[Topic, ...]] = {
    "ingest": (*REQUESTS, Topic.PROVIDER_RESULT),
    "webhooks": (Topic.DEAD_LETTER,),
    "processor": (
        *(Topic.PAYMENT_STATUS, Topic.PAYMENT_NOTES, Topic.NEEDS_RECOVERY),
        *(Topic.PROVIDER_RESULT, Topic.DEAD_LETTER, Topic.DIRECTORY),
    ),
    "ledger": (Topic.LEDGER_RESULT, Topic.DEAD_LETTER),
    "recovery": (Topic.ESCALATED, Topic.PROVIDER_RESULT, Topic.DEAD_LETTER, Topic.DIRECTORY),
}


def topics_of(process: str) -> list[Topic]:
    return sorted({*CONSUMES[process], *WRITES[process]})
