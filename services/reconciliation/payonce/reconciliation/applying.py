"""Acts on what statements say: evidence for the processor, proposals for operators, fees for the ledger."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from payonce.client.http import Client
from payonce.directory.audit import audit
from payonce.mpesa.constants import CURRENCY, NAIROBI
from payonce.reconciliation.fees import Fee
from payonce.reconciliation.matching import By, Candidate, Match
from payonce.reconciliation.report import Applied, Difference
from payonce.reconciliation.stated import Findings
from payonce.reconciliation.workspace import Workspace
from payonce.recovery.case_service import CaseService
from payonce.recovery.case_store import read_cases
from payonce.runtime.chunks import in_chunks
from payonce.runtime.database import Database, uuid_array
from payonce.runtime.outbox import changing
from payonce.schemas.base import utc_now
from payonce.schemas.cases import Case
from payonce.schemas.evidence import Evidence, Outcome, Source, Verdict
from payonce.schemas.money import from_minor
from payonce.schemas.topics import Topic

PROPOSER = "reconciliation"
_AT_ONCE = 500


@dataclass(frozen=True)
class Applying:
    """Who applies the statements, and the ledger's API under that operator's key."""

    operator: str
    ledger: Client | None = None  # without it, fees are left for a later run


async def apply_findings(database: Database, work: Workspace, findings: Findings, by: Applying) -> Applied:
    """Each step is safe to repeat, so a run that stops halfway is finished by the next."""
    work.progress("Applying statements", 0, 0)
    async with database.connection() as connection:
        names = [statement.name for statement, _ in findings.lacked]
        await audit(connection, by.operator, "statement.applied", names)
    evidence = [one for one in map(_evidence, findings.matches) if one]
    for chunk in in_chunks(evidence, _AT_ONCE):
        async with changing(database, published=True) as change:
            change.emit(Topic.PROVIDER_RESULT, chunk)
    proposals = await _propose(database, work, findings, by.operator)
    outcomes = await _book(work, findings.fees, by.ledger) if by.ledger else []
    return Applied(
        evidence=len(evidence),
        proposals=proposals,
        fees_booked=outcomes.count("booked"),
        fees_already_booked=outcomes.count("already_booked"),
    )


def _evidence(match: Match) -> Evidence | None:
    """None if the line is no proof, or would tell the processor nothing new."""
    line, payment = match.line, match.proven
    if payment is None or line.evidence_id in payment.heard:
        return None
    if payment.proven and (payment.receipt, payment.amount_minor) == (line.receipt, line.amount_minor):
        return None
    return Evidence(
        evidence_id=line.evidence_id,
        payment_id=payment.payment_id,
        at=utc_now(),
        connector="mpesa",
        source=Source.STATEMENT,
        outcome=Outcome.SUCCEEDED,
        receipt=line.receipt,
        amount_minor=line.amount_minor,
        detail=f"Completed {line.at.astimezone(NAIROBI):%Y-%m-%d %H:%M:%S} in Nairobi.",
    )


async def _propose(database: Database, work: Workspace, findings: Findings, operator: str) -> int:
    wanted: list[tuple[Candidate, Verdict, str, str | None]] = []
    for one in findings.matches:
        if one.by is By.LIKENESS and one.payment:
            why = (
                f"Receipt {one.line.receipt} is the only line with this amount, time and masked phone. "
                "That is no proof: look the receipt up in the portal."
            )
            wanted.append((one.payment, Verdict.SUCCEEDED, why, one.line.receipt))
    for statement, payments in findings.lacked:
        why = f"It is not on {statement.name[:200]} ({statement.describe(utc_now())})."
        wanted += [(payment, Verdict.FAILED, why, None) for payment in payments]

    ids = uuid_array({payment.payment_id for payment, *_ in wanted})
    cases = {case.payment_id: case for case in read_cases(await work.fetch("open_cases", ids=ids))}
    # A second operator is always required, so that even a team of one must look.
    case_service, made = CaseService(database, require_second_operator=True), 0
    for payment, verdict, why, receipt in wanted:
        case = cases.pop(payment.payment_id, None)
        if not case or case.disputed or case.payment_version != payment.version or _proposed(case, verdict):
            continue
        if verdict is Verdict.SUCCEEDED and case.proposal and case.proposal.proposed_by == PROPOSER:
            withdrawn = await case_service.reject(
                PROPOSER, {case.case_id: case.version}, "A statement has a line like it"
            )
            case = next(iter(withdrawn.done), case)
        acted = await case_service.decide(
            PROPOSER, {case.case_id: case.version}, verdict, why, receipt, operator
        )
        made += len(acted.done)
    return made


def _proposed(case: Case, verdict: Verdict) -> bool:
    """What an operator has rejected stays rejected."""
    return any(
        (action.type, action.actor) == ("case.proposed", PROPOSER)
        and (action.detail or "").startswith(verdict)
        for action in case.actions
    )


async def _book(work: Workspace, fees: Sequence[Fee], ledger: Client) -> list[str]:
    outcomes: list[str] = []
    for chunk in in_chunks(fees, _AT_ONCE):
        body = {"fees": [_order(fee) for fee in chunk]}
        answer = await asyncio.to_thread(ledger.post, "/api/Fees", body)
        outcomes += [item["outcome"] for item in answer["items"]]
    causes = {
        "conflict": "The ledger has another fee under this receipt.",
        "wallet_not_found": "The payment's wallet does not exist.",
    }
    await work.add(
        Difference(
            kind="fee_not_booked",
            payment_id=fee.payment.payment_id,
            amount_minor=fee.amount_minor,
            currency=CURRENCY,
            reference=fee.receipt,
            detail=causes[outcome],
        )
        for fee, outcome in zip(fees, outcomes, strict=True)
        if outcome in causes
    )
    return outcomes


def _order(fee: Fee) -> dict[str, str]:
    return {
        "merchantId": fee.payment.merchant_id,
        "walletId": fee.payment.wallet_id,
        "currency": CURRENCY,
        "provider": "mpesa",
        "receipt": fee.receipt,
        "amount": str(from_minor(fee.amount_minor, CURRENCY)),
        "paymentId": fee.payment.payment_id,
        "description": "M-Pesa charge",
    }
