"""The list of Payonce's processes, for `payonce run` and the local stack.

This module must work without the `local` extra, because every deployment uses `payonce run`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Program:
    """How to run one process."""

    module: str  # it has `serve(process)`, or `main()` if the process has no database role
    role: str | None
    needs_provider_secrets: bool = False
    local_environment: Mapping[str, str] = field(default_factory=dict)  # set only on a local stack


_LOOPBACK_WEBHOOKS = {"PAYONCE_WEBHOOKS__ALLOW_LOOPBACK": "true"}

PROCESSES = {
    "ingest": Program(
        "payonce.ingest.service",
        role="ingest",
        needs_provider_secrets=True,  # to check callbacks
        local_environment=_LOOPBACK_WEBHOOKS,
    ),
    "processor": Program("payonce.processor.service", role="processor", needs_provider_secrets=True),
    "recovery": Program("payonce.recovery.service", role="recovery", needs_provider_secrets=True),
    "console": Program("payonce.console.service", role="console"),
    "ledger": Program("payonce.ledger.service", role="ledger"),
    "monitor": Program("payonce.monitor.service", role=None),
    "webhooks": Program("payonce.webhooks.service", role="ingest", local_environment=_LOOPBACK_WEBHOOKS),
}
ROLES = sorted({program.role for program in PROCESSES.values() if program.role})
