"""Applies statements. It sends evidence to the processor, proposals to operators and fees to the ledger."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from payonce.client.http import Client
from payonce.directory.audit import audit
from payonce.reconciliation.fees import Fee
from payonce.reconciliation.matching import Candidate, Match, MatchedBy, evidence_id
from payonce.reconciliation.report import Applied, Difference
from payonce.reconciliation.statement_comparison import StatementResult, likeness_fields
from payonce.reconciliation.statement_periods import describe_period, describe_time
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
    """The operator who applies the statements, and a client for the ledger's API with that operator's key."""

    operator: str
    ledger: Client | None = None  # without it, fees are left for a later run


@dataclass(frozen=True)
class _Proposal:
    payment: Candidate
    verdict: Verdict
    reason: str
    receipt: str | None = None


async def apply_statements(
    database: Database, work: Workspace, results: Sequence[StatementResult], by: Applying
) -> Applied:
    """Each step is safe to repeat, so if a run stops halfway, the next run finishes the work."""
    work.progress("Applying statements", 0, 0)
    async with database.connection() as connection:
        names = [given.statement.name for result in results for given, _ in result.absent]
        await audit(connection, by.operator, "statement.applied", names)
    evidence = [
        one
        for result in results
        for match in result.matches
        if (one := _evidence(match, result.reader.time_zone))
    ]
    for chunk in in_chunks(evidence, _AT_ONCE):
        async with changing(database, published=True) as change:
            change.emit(Topic.PROVIDER_RESULT, chunk)
    proposals = await _propose(database, work, _proposals(results), by.operator)
    outcomes = []
    if by.ledger:
        for result in results:
            outcomes += await _book_fees(work, result, by.ledger)
    return Applied(
        evidence=len(evidence),
        proposals=proposals,
        fees_booked=outcomes.count("booked"),
        fees_already_booked=outcomes.count("already_booked"),
    )


def _evidence(match: Match, zone: ZoneInfo) -> Evidence | None:
    """Returns None if the line is not proof, or would tell the processor nothing new."""
    line, payment = match.line, match.proven_payment
    if payment is None or evidence_id(line) in payment.statement_evidence_ids:
        return None
    if payment.proven and (payment.receipt, payment.amount_minor) == (line.receipt, line.amount_minor):
        return None
    return Evidence(
        evidence_id=evidence_id(line),
        payment_id=payment.payment_id,
        at=utc_now(),
        connector=payment.connector,
        source=Source.STATEMENT,
        outcome=Outcome.SUCCEEDED,
        receipt=line.receipt,
        amount_minor=line.amount_minor,
        detail=f"Completed {describe_time(line.at, zone)}.",
    )


def _proposals(results: Sequence[StatementResult]) -> list[_Proposal]:
    """A payment that has a line on any of the statements is never proposed as failed."""
    succeeded, failed = [], []
    for result in results:
        for match in result.matches:
            if match.by is MatchedBy.LIKENESS and match.payment:
                reason = (
                    f"Receipt {match.line.receipt} is the only line with this "
                    f"{likeness_fields(result.reader)}. That is no proof: look the receipt up in the portal."
                )
                succeeded.append(_Proposal(match.payment, Verdict.SUCCEEDED, reason, match.line.receipt))
    matched_ids = {
        match.payment.payment_id for result in results for match in result.matches if match.payment
    }
    for result in results:
        for given, payments in result.absent:
            period = describe_period(given.statement, result.reader.time_zone, utc_now())
            reason = f"It is not on {given.statement.name[:200]} ({period})."
            failed += [
                _Proposal(one, Verdict.FAILED, reason)
                for one in payments
                if one.payment_id not in matched_ids
            ]
    return succeeded + failed


async def _propose(database: Database, work: Workspace, proposals: Sequence[_Proposal], operator: str) -> int:
    ids = uuid_array({proposal.payment.payment_id for proposal in proposals})
    cases = {case.payment_id: case for case in read_cases(await work.fetch("open_cases", ids=ids))}
    # A second operator is always required, so that a person checks the proposal even in a team of one.
    case_service, made = CaseService(database, require_second_operator=True), 0
    for proposal in proposals:
        payment, verdict = proposal.payment, proposal.verdict
        case = cases.pop(payment.payment_id, None)
        if (
            not case
            or case.disputed
            or case.payment_version != payment.version
            or _was_proposed(case, verdict)
        ):
            continue
        if verdict is Verdict.SUCCEEDED and case.proposal and case.proposal.proposed_by == PROPOSER:
            withdrawn = await case_service.reject(
                PROPOSER, {case.case_id: case.version}, "A statement has a line like it"
            )
            case = next(iter(withdrawn.done), case)
        acted = await case_service.decide(
            PROPOSER, {case.case_id: case.version}, verdict, proposal.reason, proposal.receipt, operator
        )
        made += len(acted.done)
    return made


def _was_proposed(case: Case, verdict: Verdict) -> bool:
    """If an operator has rejected our proposal, we must not make it again."""
    return any(
        (action.type, action.actor) == ("case.proposed", PROPOSER)
        and (action.detail or "").startswith(verdict)
        for action in case.actions
    )


async def _book_fees(work: Workspace, result: StatementResult, ledger: Client) -> list[str]:
    outcomes: list[str] = []
    for chunk in in_chunks(result.fees, _AT_ONCE):
        body = {"fees": [_fee_request(fee, result) for fee in chunk]}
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
            currency=result.currency,
            reference=fee.receipt,
            detail=causes[outcome],
        )
        for fee, outcome in zip(result.fees, outcomes, strict=True)
        if outcome in causes
    )
    return outcomes


def _fee_request(fee: Fee, result: StatementResult) -> dict[str, str]:
    return {
        "merchantId": fee.payment.merchant_id,
        "walletId": fee.payment.wallet_id,
        "currency": result.currency,
        # The ledger books a fee once for this value and the receipt. The scope that is stored on the payment
        # never changes, and it is the same for every connector that can see this receipt.
        "provider": fee.payment.receipt_scope,
        "receipt": fee.receipt,
        "amount": str(from_minor(fee.amount_minor, result.currency)),
        "paymentId": fee.payment.payment_id,
        "description": result.reader.charge_description,
    }
