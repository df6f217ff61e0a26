"""Takes the ledger's answers to requests for funds."""

from collections.abc import Sequence

from payonce.processor.rules.lifecycle import fund
from payonce.processor.rules.steps import Policy
from payonce.processor.store import Payments
from payonce.runtime.consumer import Record
from payonce.runtime.outbox import Change
from payonce.schemas.base import Event, Label, utc_now
from payonce.schemas.ids import Uuid


class FundingAnswer(Event):
    """The little that the processor needs of a `set_aside` journal or a refusal."""

    type: str
    payment_id: Uuid
    kind: str | None = None
    reason: Label | None = None


def answers_funding(value: bytes) -> bool:
    return b'"kind":"set_aside"' in value or b'"type":"ledger.refusal"' in value


async def take_funding(policy: Policy, change: Change, records: Sequence[Record[FundingAnswer]]) -> None:
    payments, now = Payments(change, policy), utc_now()
    await payments.lock({record.event.payment_id for record in records})
    for record in records:
        answer = record.event
        if payment := payments.get(answer.payment_id):
            refusal = None if answer.kind == "set_aside" else answer.reason or "insufficient_funds"
            payments.record(payment.payment_id, fund(payment, refusal, now))
    await payments.save()
