"""Applies the ledger's answers to payments that are waiting for funds, and sends those that can go now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from payonce.processor.dispatcher import Dispatcher
from payonce.processor.rules.lifecycle import fund, hold
from payonce.processor.rules.steps import Policy
from payonce.processor.store import LockedPayments
from payonce.processor.unsent_holds import restore_holds
from payonce.runtime.outbox import Change
from payonce.runtime.records import Record
from payonce.schemas.base import Event, Label, utc_now
from payonce.schemas.ids import Uuid
from payonce.schemas.ledger import JournalKind
from payonce.schemas.payments import Payment, Status


class FundingAnswer(Event):
    """The fields of a `ledger-result` record that the processor needs."""

    type: Literal["ledger.wallet", "ledger.wallet_status", "ledger.journal", "ledger.refusal", "ledger.noted"]
    payment_id: Uuid | None = None
    kind: JournalKind | None = None
    reason: Label | None = None


def answers_funding(answer: FundingAnswer) -> bool:
    return answer.kind is JournalKind.SET_ASIDE or answer.type == "ledger.refusal"


async def take_funding(
    policy: Policy,
    dispatchers: Mapping[str, Dispatcher],
    change: Change,
    records: Sequence[Record[FundingAnswer]],
) -> None:
    payments = LockedPayments(change, policy)
    await payments.lock({record.event.payment_id for record in records if record.event.payment_id})
    refused = any(record.event.kind is None for record in records)
    held_by = await restore_holds(change.connection) if refused else {}
    funded: dict[str, list[Payment]] = defaultdict(list)
    for record in records:
        # Each gets a time of its own, because that time is its place in the queue. The restart check relies
        # on the queue having the same order after a restore.
        answer, now = record.event, utc_now()
        if payment := payments.get(answer.payment_id):
            refusal = None if answer.kind is JournalKind.SET_ASIDE else answer.reason or "insufficient_funds"
            ruling = fund(payment, refusal, now)
            # During a restore hold, this payment may have been paid before the restore. If we called it
            # failed, the merchant might pay it again, so it becomes a case.
            if ruling and refusal and payment.connector in held_by:
                ruling = hold(payment, held_by[payment.connector], now, refusal)
            payments.record(payment.payment_id, ruling)
            if ruling and ruling.status is Status.READY:
                funded[ruling.connector].append(ruling)
    # Each dispatcher locks its gate. To avoid deadlocks, gates are always locked in order of name.
    for connector in sorted(funded.keys() & dispatchers.keys()):
        await dispatchers[connector].send_funded(change, payments, funded[connector])
    await payments.save()
