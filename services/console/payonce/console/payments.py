"""One payment with its cases, and the search that finds it."""

import re
from typing import Annotated, Any

from fastapi import Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, StringConstraints, TypeAdapter

from payonce.console import labels
from payonce.console.page_requests import PAGE_SIZE, PageContext, SignedIn, page_router
from payonce.console.search_terms import account_spellings
from payonce.console.timeline import timeline
from payonce.ledger.queries.statements import lines_of_payment
from payonce.recovery.case_service import CaseFilter
from payonce.runtime.http.paging import PageRequest
from payonce.runtime.http.problems import Problem
from payonce.schemas.base import PRINTABLE
from payonce.schemas.cases import Case
from payonce.schemas.ids import Uuid
from payonce.schemas.payments import Payment, Step

router = page_router()

_HISTORY = TypeAdapter(list[Step])
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Search(BaseModel):
    q: Annotated[str, StringConstraints(max_length=200, pattern=PRINTABLE)] = ""


def read_payments(rows: list[dict[str, Any]]) -> list[Payment]:
    return [Payment.model_validate_json(row["snapshot"]) for row in rows]


async def _cases_of(visit: PageContext, payment_id: str) -> list[Case]:
    return (await visit.case_service.find(CaseFilter(payment_id=payment_id), PageRequest())).items


@router.get("/payments/{payment_id}")
async def payment_page(visit: SignedIn, payment_id: Uuid) -> Response:
    """If the processor is away, the page shows the copy of the payment's details that its case holds."""
    # Read the cases first. The history is then at least as new as the case that the operator will decide.
    cases = await visit.unless_away("recovery", _cases_of(visit, payment_id)) or []
    rows = await visit.unless_away("processor", visit.rows("processor", "payment", payment_id=payment_id))
    case = max(cases, key=lambda one: one.payment_version, default=None)
    if rows:
        payment, history = read_payments(rows)[0], _HISTORY.validate_json(rows[0]["history"])
        facts: Payment | Case = payment
    elif case:
        payment, history, facts = None, list(case.history), case
    elif rows is None:
        raise Problem(503, "unavailable", "The processor is not running, so this payment cannot be shown.")
    else:
        raise Problem(404, "payment_not_found", "No payment has this id. A new one may still be on its way.")

    async def related(query: str) -> list[dict[str, Any]]:
        return (
            await visit.unless_away("processor", visit.rows("processor", query, payment_id=payment_id)) or []
        )

    lines = await visit.unless_away("ledger", lines_of_payment(visit.case_service.database, payment_id))
    return visit.page(
        "payment",
        facts=facts,
        payment=payment,
        status=facts.payment_status if isinstance(facts, Case) else facts.status,
        case=case if case and case.status == "open" else None,
        entries=timeline(history, lines or (), cases, labels.provider(facts.connector), facts.currency),
        connector=labels.connectors().get(facts.connector),
        conflicts=await related("conflicts"),
        refunds=await related("refunds"),
        operators=await visit.operators(),
    )


@router.get("/cases/{case_id}")
async def case_page(visit: SignedIn, case_id: Uuid) -> Response:
    await visit.require_running("recovery")
    if address := await _page_of_case(visit, case_id):
        return RedirectResponse(address)
    raise Problem(404, "case_not_found", "No case has this id.")


async def _page_of_case(visit: PageContext, id_: str) -> str | None:
    rows = await visit.rows("recovery", "payment_of_case", id=id_)
    return f"/payments/{rows[0]['payment_id']}" if rows else None


@router.get("/search")
async def search(visit: SignedIn) -> Response:
    text = visit.query(_Search).q
    if _ID.fullmatch(id_ := text.lower()):
        if address := await visit.unless_away("recovery", _page_of_case(visit, id_)):
            return RedirectResponse(address)
        if pages := await visit.unless_away("processor", visit.rows("processor", "page_of_id", id=id_)):
            return RedirectResponse(pages[0]["address"])
    accounts = sorted(account_spellings(text, labels.connectors().values()))
    rows = await visit.unless_away(
        "processor", visit.rows("processor", "search", text=text, accounts=accounts, limit=PAGE_SIZE + 1)
    )
    found = read_payments(rows or [])
    return visit.page("search", text=text, payments=found[:PAGE_SIZE], more=len(found) > PAGE_SIZE)
