"""Measures the payments that are not final, and reports those that no connector here can finish."""

from collections import Counter
from collections.abc import Collection

from prometheus_client import Gauge

from payonce.processor.store import SQL
from payonce.providers.connector_store import register
from payonce.providers.registry import Connectors
from payonce.runtime.database import Database, fetch_all
from payonce.runtime.process import Process
from payonce.runtime.telemetry import log
from payonce.schemas.payments import FINAL, Status

_UNRESOLVED = Gauge("payonce_unresolved_payments", "Payments that are not final", ["status"])
_OLDEST = Gauge("payonce_oldest_payment_seconds", "Time since the oldest of them was admitted", ["status"])
_STRANDED = Gauge(
    "payonce_stranded_payments",
    "Unresolved payments whose connector is missing, or now has another URL, account or pool",
    ["provider"],
)
_WARNING = "stranded payments"


async def measure(process: Process, database: Database, connectors: Connectors) -> None:
    async with database.connection() as connection:
        rows = await fetch_all(connection, SQL["unresolved"])
        own = {name: await register(connection, one) for name, one in connectors.items() if one.configured}
    for status in set(Status) - FINAL:
        groups = [row for row in rows if row["status"] == status]
        _UNRESOLVED.labels(status).set(sum(row["count"] for row in groups))
        _OLDEST.labels(status).set(max((row["oldest_seconds"] for row in groups), default=0))
    stranded: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row["account"] not in own.get(row["connector"], ()):
            stranded[row["connector"], row["account"]] += row["count"]
    _report_stranded(process, stranded, own)


def _report_stranded(
    process: Process, stranded: Counter[tuple[str, str]], configured: Collection[str]
) -> None:
    """`stranded` is counted by connector and account."""
    counts, sentences = Counter(dict.fromkeys(configured, 0)), []
    for (name, account), count in stranded.items():
        counts[name] += count
        cause = (
            f"has another URL, account or pool than they had ({account})"
            if name in configured
            else "is not set up"
        )
        sentences.append(f"Payments that wait because the connector {name} {cause}: {count:,}.")
    _STRANDED.clear()
    for name, count in counts.items():
        _STRANDED.labels(name).set(count)
    if not sentences:
        process.warnings.pop(_WARNING, None)
        return
    warning = " ".join([*sorted(sentences), 'See "Changing a connector" in docs/connectors.md.'])
    if process.warnings.get(_WARNING) != warning:
        log.error("payments are stranded", cause=warning)
    process.warnings[_WARNING] = warning
