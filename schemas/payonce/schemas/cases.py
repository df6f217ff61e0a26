"""Records on `escalated`: the whole state of a case after each change.

Account and phone numbers are masked.
"""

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
    """An operator's proposed verdict. It waits for approval, and then for the processor to apply it."""

    outcome: Verdict
    evidence: Remark
    receipt: Label | None = None
    proposed_by: Label
    # If reconciliation made this proposal from a statement, this is the operator who supplied the statement.
    statement_by: Label | None = None
    proposed_at: AwareDatetime
    approved_by: Label | None = None

    def is_by(self, operator: str) -> bool:
        return operator in (self.proposed_by, self.statement_by)


class CaseAction(Model):
    at: AwareDatetime
    type: CaseEvent
    actor: Label | None = None  # none if a change to the payment caused this action
    detail: Remark | None = None


class Case(Event):
    type: CaseEvent
    case_id: Uuid
    version: Version
    status: Literal["open", "closed"]
    reason: Label
    disputed: bool  # the evidence is contradictory, so only a person can close the case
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
    outcomes: tuple[Verdict, ...]  # the verdicts that an operator may choose from
    # The copy of the processor that claimed the payment and never reported a reply. If that copy is frozen
    # and not dead, it may still send the payment.
    unanswered_claim: Label | None = None
    history: tuple[Step, ...] = ()

    @property
    def key(self) -> str:
        return self.payment_id
