"""The topics' public names."""

from enum import StrEnum


class Topic(StrEnum):
    PAYMENT_REQUESTED = "payment-requested"
    # A second copy of each collection, so that a customer at a till does not queue behind a payroll.
    PROMPT_REQUESTED = "prompt-requested"
    PROVIDER_RESULT = "provider-result"
    NEEDS_RECOVERY = "needs-recovery"
    ESCALATED = "escalated"
    PAYMENT_STATUS = "payment-status"
    LEDGER_RESULT = "ledger-result"
    PROVIDER_HEALTH = "provider-health"
    DEAD_LETTER = "dead-letter"
