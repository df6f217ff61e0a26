"""Asks a provider about one payment, and returns its answer as evidence."""

import secrets
import time

from prometheus_client import Counter

from payonce.providers.interface import Session
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Evidence, Finding, Outcome, Source
from payonce.schemas.payments import Payment

# If a query has one of these outcomes, the query itself failed. They say nothing about the payment.
UNANSWERED = (Outcome.NOT_SENT, Outcome.REFUSED)

_QUERIES = Counter("payonce_queries_total", "Status queries, by what came of them", ["provider", "outcome"])


async def ask_about(session: Session, payment: Payment) -> Evidence:
    name, started = session.connector.name, time.monotonic()
    try:
        finding = await session.query(payment)
    except Exception:
        log.exception("the adapter raised", paymentId=payment.payment_id)
        finding = Finding(outcome=Outcome.UNKNOWN, reason="adapter_error")
    _QUERIES.labels(name, finding.outcome).inc()
    return Evidence(
        **vars(finding),
        evidence_id=f"query/{secrets.token_hex(8)}",
        payment_id=payment.payment_id,
        connector=name,
        source=Source.QUERY,
        attempt=payment.attempt or None,
        at=utc_now(),
        latency_ms=round((time.monotonic() - started) * 1000),
    )
