"""`escalated`: a case's whole state after each change, with accounts and phones masked."""

from typing import Literal

from pydantic import AwareDatetime

from payonce.schemas.base import Event, Label, Model, Remark, StoredConnector, Version
from payonce.schemas.evidence import Verdict
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.money import AmountMinor, Currency
from payonce.schemas.payments import Status, Step
from payonce.schemas.requests import Counterparty, Kind

CaseEvent = Literal[
    "case.opened",
    "case.updated",
    "case.assigned",
    "case.rechecked",
    "case.proposed",
    "case.approved",
    "case.rejected",
    "case.closed",
]


class Proposal(Model):
    """A decision on its way: waiting for a second operator, or approved and waiting for the processor."""

    outcome: Verdict
    evidence: Remark
    receipt: Label | None = None
    proposed_by: Label
    statement_by: Label | None = None  # who gave the statement that reconciliation drew it from
    proposed_at: AwareDatetime
    approved_by: Label | None = None

    def is_by(self, operator: str) -> bool:
        return operator in (self.proposed_by, self.statement_by)


class CaseAction(Model):
    at: AwareDatetime
    type: CaseEvent
    actor: Label | None = None  # none when the payment itself moved
    detail: Remark | None = None


class Case(Event):
    type: CaseEvent
    case_id: Uuid
    version: Version
    status: Literal["open", "closed"]
    reason: Label
    disputed: bool  # evidence contradicted itself, so only a person closes it
    opened_at: AwareDatetime
    closed_at: AwareDatetime | None = None
    owner: Label | None = None
    proposal: Proposal | None = None
    actions: tuple[CaseAction, ...]

    payment_id: Uuid
    payment_version: Version
    payment_status: Status
    merchant_id: Slug
    wallet_id: Slug
    kind: Kind
    connector: StoredConnector
    amount_minor: AmountMinor
    currency: Currency
    counterparty: Counterparty
    provider_reference: Label | None = None
    receipt: Label | None = None
    outcomes: tuple[Verdict, ...]  # what may be decided
    # The copy whose claim has had no reply. If it is only frozen, it may yet send.
    unanswered_claim: Label | None = None
    history: tuple[Step, ...] = ()

    @property
    def key(self) -> str:
        return self.payment_id
