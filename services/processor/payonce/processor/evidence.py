"""Takes `provider-result`: has each record judged, and tells the gates how calls are going."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from confluent_kafka import Message
from prometheus_client import Counter
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from payonce.processor.format_one import JudgedEarlier
from payonce.processor.refusals import InvalidRecord, Refusals
from payonce.processor.restart_check import RESTART_CHECK
from payonce.processor.rules.judge import judge, keeps_receipt, lose_receipt, shows_a_lost_attempt
from payonce.processor.rules.lifecycle import ask_recovery
from payonce.processor.rules.steps import Policy
from payonce.processor.store import SQL, LockedPayments
from payonce.providers.gate_store import observe_evidence
from payonce.providers.unsent_holds import hold_unsent
from payonce.runtime.database import execute, fetch_all, uuid_array
from payonce.runtime.outbox import Change
from payonce.runtime.records import INVALID_RECORD, Record, describe
from payonce.runtime.telemetry import log
from payonce.schemas.base import utc_now
from payonce.schemas.evidence import (
    Decision,
    Escalation,
    Evidence,
    Notice,
    ProviderResult,
    ProviderResultRecord,
)
from payonce.schemas.payments import EXTRA_QUERY_REASON, Payment, Status
from payonce.schemas.requests import Kind
from payonce.schemas.topics import Topic

_DISPUTES = Counter("payonce_disputes_total", "Evidence that contradicted what was known", ["reason"])
_RESULTS: TypeAdapter[ProviderResultRecord] = TypeAdapter(ProviderResultRecord)
_ReceiptKey = tuple[str, bool, str | None]  # the scope, whether the money came in, and the receipt
_ORDINARY = (Status.PENDING, Status.SUCCEEDED)


def read_evidence(message: Message) -> ProviderResultRecord | InvalidRecord:
    try:
        return _RESULTS.validate_json(message.value() or b"")
    except ValidationError as error:
        return InvalidRecord(describe(error))


async def take_evidence(
    policy: Policy, change: Change, taken: Sequence[Record[ProviderResultRecord | InvalidRecord]]
) -> None:
    payments, refusals, now = LockedPayments(change, policy), await Refusals.load(change, taken), utc_now()
    results, notices = _split_by_type(taken, refusals)
    holders = await _receipt_holders(change, [result for _, result in results])
    ids = {*(result.payment_id for _, result in results), *holders.values()}
    locked = await payments.lock_rows(SQL["lock_for_evidence"], ids=uuid_array(ids))
    histories = {payment.payment_id: row["history"] for payment, row in locked}
    heard = {
        (id_, step.get("evidenceId"))
        for id_, history in histories.items()
        if "evidenceId" in history  # most payments have had no evidence yet, and parsing is slow
        for step in from_json(history)
    }
    judged_earlier = await JudgedEarlier.load(change, ids)
    calls: dict[str, list[tuple[Kind, Evidence]]] = defaultdict(list)
    connectors_to_hold = set()

    for record, result in results:
        payment = payments.get(result.payment_id)
        if payment is None:
            refusals.refuse(record, "unknown_payment", "No payment has this paymentId")
            continue
        is_old = judged_earlier.covers(result)
        if (payment.payment_id, result.evidence_id) in heard:
            continue
        heard.add((payment.payment_id, result.evidence_id))
        if is_old:
            judged_earlier.note(result, histories[payment.payment_id])
            continue
        if shows_a_lost_attempt(payment, result):
            log.error(
                "the provider has a payment that we have no record of sending", paymentId=payment.payment_id
            )
            connectors_to_hold.add(payment.connector)
        receipt = _receipt(result)
        holder = payments.get(holders.get(_receipt_key(payment, receipt)))
        if holder and (holder is payment or holder.receipt != receipt):
            holder = None
        kept = holder is not None and keeps_receipt(holder, result)
        ruling = judge(payment, result, now, policy, receipt_taken=kept)
        payments.record(payment.payment_id, ruling)
        if isinstance(ruling, Payment):
            _report(ruling)
            if ruling.receipt:
                holders[_receipt_key(ruling, ruling.receipt)] = ruling.payment_id
            if holder and not kept and ruling.receipt == receipt:
                payments.record(holder.payment_id, lost := lose_receipt(holder, ruling, now))
                _report(lost)
        if isinstance(result, Evidence):
            calls[payment.connector].append((payment.kind, result))

    await payments.save()
    await judged_earlier.save()
    await refusals.save()
    await _ask_about_notices(change, notices, now)
    for connector in sorted(connectors_to_hold):
        await hold_unsent(change.connection, connector, RESTART_CHECK)
    for connector in sorted(calls):
        await observe_evidence(change.connection, connector, calls[connector], now)


def _split_by_type(
    records: Sequence[Record[ProviderResultRecord | InvalidRecord]], refusals: Refusals
) -> tuple[list[tuple[Record[Any], ProviderResult]], list[Notice]]:
    """Refuses the records that cannot be read, and leaves out those that were refused before."""
    results: list[tuple[Record[Any], ProviderResult]] = []
    notices = []
    for record in records:
        if refusals.already_refused(record):
            continue
        if isinstance(record.event, InvalidRecord):
            refusals.refuse(record, INVALID_RECORD, record.event.cause)
        elif isinstance(record.event, Notice):
            notices.append(record.event)
        else:
            results.append((record, record.event))
    return results, notices


def _receipt_key(payment: Payment, receipt: str | None) -> _ReceiptKey:
    """Money that moves between two of our own accounts has one receipt, and is booked once on each side."""
    return payment.receipt_scope or payment.connector, payment.kind is Kind.COLLECTION, receipt


def _receipt(result: ProviderResult) -> str | None:
    return None if isinstance(result, Escalation) else result.receipt


async def _receipt_holders(change: Change, results: list[ProviderResult]) -> dict[_ReceiptKey, str]:
    """The payments that have these receipts."""
    with_receipts = [one for one in results if _receipt(one)]
    if not with_receipts:
        return {}
    by_operator = any(isinstance(one, Decision) for one in with_receipts)
    await execute(change.connection, SQL["lock_receipts"], alone=by_operator)
    receipts = json.dumps([_receipt(one) for one in with_receipts])
    rows = await fetch_all(change.connection, SQL["receipts_held"], receipts=receipts)
    return {(row["scope"], row["incoming"], row["receipt"]): row["payment_id"] for row in rows}


async def _ask_about_notices(change: Change, notices: list[Notice], now: datetime) -> None:
    if notices:
        references = [notice.provider_reference for notice in notices]
        rows = await fetch_all(change.connection, SQL["quiet_by_reference"], references=references)
        quiet = [Payment.model_validate_json(row["snapshot"]) for row in rows]
        change.emit(
            Topic.NEEDS_RECOVERY, [ask_recovery(payment, EXTRA_QUERY_REASON, now) for payment in quiet]
        )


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
