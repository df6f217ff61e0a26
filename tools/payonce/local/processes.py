"""Payonce's processes, for `payonce run` and the local stack. Needs nothing from the `local` extra."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Program:
    """A module with `serve(process)`; or, if it has no database role, with a plain `main()`."""

    module: str
    role: str | None
    local_environment: Mapping[str, str] = field(default_factory=dict)


_LOOPBACK_WEBHOOKS = {"PAYONCE_WEBHOOKS__ALLOW_LOOPBACK": "true"}

PROCESSES = {
    "ingest": Program("payonce.ingest.service", role="ingest", local_environment=_LOOPBACK_WEBHOOKS),
    "processor": Program("payonce.processor.service", role="processor"),
    "recovery": Program("payonce.recovery.service", role="recovery"),
    "console": Program("payonce.console.service", role="recovery"),
    "ledger": Program("payonce.ledger.service", role="ledger"),
    "monitor": Program("payonce.monitor.service", role=None),
    "webhooks": Program("payonce.webhooks.service", role="ingest", local_environment=_LOOPBACK_WEBHOOKS),
}
ROLES = sorted({program.role for program in PROCESSES.values() if program.role})
