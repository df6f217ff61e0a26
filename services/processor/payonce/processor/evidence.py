"""Takes `provider-result`: has each record judged, and tells the gates how calls are going."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from prometheus_client import Counter
from pydantic_core import from_json

from payonce.processor.rules.judge import judge, keeps_receipt, lose_receipt
from payonce.processor.rules.lifecycle import ask_recovery
from payonce.processor.rules.steps import Policy
from payonce.processor.store import SQL, Payments
from payonce.providers.gate_store import observe
from payonce.runtime.consumer import Record, refuse
from payonce.runtime.database import execute, fetch_all, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import Decision, Escalation, Evidence, Notice, ProviderResult, Source, Testimony
from payonce.schemas.payments import NOTICE, Payment, Status
from payonce.schemas.topics import Topic

_DISPUTES = Counter("payonce_disputes_total", "Evidence that contradicted what was known", ["reason"])
_ORDINARY = (Status.PENDING, Status.SUCCEEDED)


async def take_evidence(policy: Policy, change: Change, records: Sequence[Record[ProviderResult]]) -> None:
    payments, now = Payments(change, policy), utc_now()
    testimonies = [(record, record.event) for record in records if not isinstance(record.event, Notice)]
    holders = await _receipt_holders(change, [testimony for _, testimony in testimonies])
    ids = uuid_array({*(testimony.payment_id for _, testimony in testimonies), *holders.values()})
    heard = {
        (payment.payment_id, step.get("evidenceId"))
        for payment, row in await payments.lock_rows(SQL["lock_for_evidence"], ids=ids)
        for step in from_json(row["history"])
    }
    calls: dict[str, list[Evidence]] = defaultdict(list)

    for record, testimony in testimonies:
        payment = payments.get(testimony.payment_id)
        if payment is None:
            refuse(change, record, "unknown_payment", "No payment has this paymentId")
            continue
        if (payment.payment_id, testimony.evidence_id) in heard:
            continue
        heard.add((payment.payment_id, testimony.evidence_id))
        receipt = _receipt(testimony)
        holder = payments.get(holders.get((payment.provider, receipt)))
        if holder and (holder is payment or holder.receipt != receipt):
            holder = None
        taken = holder is not None and keeps_receipt(holder, testimony)
        ruling = judge(payment, testimony, now, policy, receipt_taken=taken)
        payments.record(payment.payment_id, ruling)
        if isinstance(ruling, Payment):
            _report(ruling)
            if ruling.receipt:
                holders[ruling.provider, ruling.receipt] = ruling.payment_id
            if holder and not taken and ruling.receipt == receipt:
                payments.record(holder.payment_id, lost := lose_receipt(holder, ruling, now))
                _report(lost)
        # Recovery tells the gate about its own queries.
        if isinstance(testimony, Evidence) and testimony.source in (Source.REPLY, Source.CALLBACK):
            calls[payment.provider].append(testimony)

    await payments.save()
    await _ask_about_notices(change, [one.event for one in records if isinstance(one.event, Notice)], now)
    for provider in sorted(calls):
        await observe(change.connection, provider, calls[provider], now)


def _receipt(testimony: Testimony) -> str | None:
    return None if isinstance(testimony, Escalation) else testimony.receipt


async def _receipt_holders(change: Change, testimonies: list[Testimony]) -> dict[tuple[str, str | None], str]:
    """The payments that have these receipts, by provider and receipt."""
    with_receipts = [one for one in testimonies if _receipt(one)]
    if not with_receipts:
        return {}
    by_operator = any(isinstance(one, Decision) for one in with_receipts)
    await execute(change.connection, SQL["lock_receipts"], alone=by_operator)
    receipts = json.dumps([_receipt(one) for one in with_receipts])
    rows = await fetch_all(change.connection, SQL["receipts_held"], receipts=receipts)
    return {(row["provider"], row["receipt"]): row["payment_id"] for row in rows}


async def _ask_about_notices(change: Change, notices: list[Notice], now: datetime) -> None:
    if notices:
        references = [notice.provider_reference for notice in notices]
        rows = await fetch_all(change.connection, SQL["quiet_by_reference"], references=references)
        quiet = [Payment.model_validate_json(row["snapshot"]) for row in rows]
        change.emit(Topic.NEEDS_RECOVERY, [ask_recovery(payment, NOTICE, now) for payment in quiet])


def _report(payment: Payment) -> None:
    step = payment.step
    if step.dispute:
        _DISPUTES.labels(step.dispute).inc()
    write = log.warning if step.dispute else log.debug if payment.status in _ORDINARY else log.info
    write(
        "judged",
        paymentId=payment.payment_id,
        source=step.event,
        status=payment.status,
        reason=step.dispute or step.reason,
    )
