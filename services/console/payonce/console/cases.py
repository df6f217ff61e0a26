"""The list of cases, and the actions on one case or on many."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, Self

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, NaiveDatetime, model_validator
from starlette.datastructures import FormData

from payonce.console.amount_filter import least_minor, read_amount
from payonce.console.page_requests import PAGE_SIZE, PageContext, SignedIn, filled, local_address, page_router
from payonce.console.sessions import Banner
from payonce.console.templating import counted
from payonce.files import spreadsheet
from payonce.recovery.case_service import MOST_AT_ONCE, ActionResult, CaseFilter, CaseGroup
from payonce.recovery.rules import cases as rules
from payonce.runtime.http.paging import MAX_PAGE_SIZE, PageRequest
from payonce.schemas.base import Label, Remark, Version, utc_now
from payonce.schemas.cases import Case
from payonce.schemas.evidence import Verdict
from payonce.schemas.ids import Slug, Uuid, short_code
from payonce.schemas.money import Currency, from_minor
from payonce.schemas.payments import HELD_AFTER_RESTORE
from payonce.schemas.requests import Kind

router = page_router()

Action = Literal["recheck", "assign", "succeeded", "failed", "resend", "approve", "reject"]
_DECISIONS = tuple(Verdict)
_COLUMNS = (
    *("caseId", "paymentId", "shortCode", "status", "reason", "openedAt", "owner", "merchantId", "provider"),
    *("kind", "name", "account", "receipt", "currency", "amount"),
)


def _check_year(moment: datetime) -> datetime:
    if not 2000 <= moment.year < 2999:
        raise ValueError("the year must be from 2000 to 2998")
    return moment


_LocalTime = Annotated[NaiveDatetime, AfterValidator(_check_year)]


class _CaseQuery(BaseModel):
    view: Literal["open", "mine", "unassigned", "approval", "closed"] = "open"
    reason: Label | None = None
    provider: Label | None = None  # a connector's name
    merchant: Slug | None = None
    owner: Slug | None = None
    kind: Kind | None = None
    currency: Currency | None = None
    since: _LocalTime | None = None
    until: _LocalTime | None = None
    amount: Annotated[Decimal, BeforeValidator(read_amount)] | None = None
    cursor: str | None = None

    async def case_filter(self, visit: PageContext) -> CaseFilter:
        zone = visit.console.settings.time_zone
        wanted = CaseFilter(
            status="closed" if self.view == "closed" else "open",
            reason=self.reason,
            provider=self.provider,
            merchant_id=self.merchant,
            kind=self.kind,
            currency=self.currency,
            owner=visit.operator if self.view == "mine" else self.owner,
            unassigned=self.view == "unassigned" or None,
            awaiting_approval=self.view == "approval" or None,
            opened_from=self.since and self.since.replace(tzinfo=zone),
            opened_to=self.until and self.until.replace(tzinfo=zone),
        )
        if self.amount is None:
            return wanted
        currencies = {tally.currency for tally in await visit.case_service.tally(wanted)}
        return wanted.model_copy(update={"min_amount_minor": least_minor(self.amount, currencies)})


class _SelectionForm(BaseModel):
    action: Action
    cases: Annotated[dict[Uuid, Version], Field(max_length=MOST_AT_ONCE)]

    @classmethod
    def of(cls, form: FormData) -> Self:
        """Each `cases` field holds one or more of `id:version`."""
        pairs = (one.partition(":") for field in form.getlist("cases") for one in str(field).split())
        return cls.model_validate(filled(form) | {"cases": {id_: version for id_, _, version in pairs}})


class _ActionForm(_SelectionForm):
    evidence: Remark = ""
    receipt: Label | None = None
    owner: Slug | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.cases:
            raise ValueError("choose at least one case")
        if self.action in _DECISIONS and not self.evidence:
            raise ValueError("a decision needs its evidence")
        if self.receipt and (self.action != "succeeded" or len(self.cases) > 1):
            raise ValueError("a receipt belongs to one payment that succeeded")
        return self


@router.get("/cases")
async def queue(visit: SignedIn) -> Response:
    asked = visit.query(_CaseQuery)
    await visit.require_running("recovery")
    wanted = await asked.case_filter(visit)
    # A connector that was removed may still have open cases.
    with_cases = [row["connector"] for row in await visit.rows("recovery", "connectors_with_open_cases")]
    tallies = [dict(tally) for tally in await visit.case_service.tally(wanted)]
    supported = (code for one in visit.console.connectors.connectors.values() for code in one.limits)
    currencies = {*supported, *(tally["currency"] for tally in tallies), asked.currency}
    return visit.page(
        "cases",
        asked=asked,
        page=await visit.case_service.find(wanted, PageRequest(PAGE_SIZE, asked.cursor)),
        tallies=tallies,
        currencies=sorted(filter(None, currencies)),
        connectors=sorted(filter(None, {*visit.console.connectors.connectors, *with_cases, asked.provider})),
        count=sum(tally["count"] for tally in tallies),
        filtered=bool(asked.model_fields_set - {"view", "cursor"}),
        operators=await visit.operators(),
        most=MOST_AT_ONCE,
    )


@router.get("/cases.csv")
async def export(visit: SignedIn) -> Response:
    await visit.require_running("recovery")
    wanted = await visit.query(_CaseQuery).case_filter(visit)
    first = await visit.case_service.find(wanted, PageRequest(MAX_PAGE_SIZE))

    async def chunks() -> AsyncIterator[str]:
        page = first
        yield spreadsheet.csv_file(_COLUMNS, map(_cells, page.items))
        while page.next_cursor:
            page = await visit.case_service.find(wanted, PageRequest(MAX_PAGE_SIZE, page.next_cursor))
            yield spreadsheet.csv_text(map(_cells, page.items))

    headers = spreadsheet.download_headers("cases.csv")
    return StreamingResponse(chunks(), headers=headers, media_type=spreadsheet.MEDIA_TYPE)


def _cells(case: Case) -> Iterable[object]:
    yield from (case.case_id, case.payment_id, short_code(case.payment_id), case.status, case.reason)
    yield from (case.opened_at, case.owner, case.merchant_id, case.connector, case.kind)
    yield from (case.counterparty.name, case.counterparty.account, case.receipt)
    yield from (case.currency, from_minor(case.amount_minor, case.currency))


@router.post("/cases/preview")
async def preview(visit: SignedIn) -> Response:
    """Lists the cases and their versions, so that the action skips any that opens or changes later."""
    form = await visit.form()
    choice, everything = _SelectionForm.of(form), form.get("scope") == "all"
    await visit.require_running("recovery")
    if everything:
        groups = await visit.case_service.survey(await visit.query(_CaseQuery).case_filter(visit))
    elif choice.cases:
        groups = await visit.case_service.survey(CaseFilter(), choice.cases)
    else:
        return await visit.done(visit.link("/cases"), Banner("Tick at least one case first.", "warn"))
    taken: list[CaseGroup] = []
    left_out: Counter[str] = Counter()
    for group in groups:
        if why := _refusal(visit, choice.action, group):
            left_out[why] += group.count
        else:
            taken.append(group)
    failing = [group for group in taken if _verdict(choice.action, group.example) == Verdict.FAILED]
    resending = [group for group in taken if _verdict(choice.action, group.example) == Verdict.RESEND]
    return visit.page(
        "preview",
        action=choice.action,
        groups=taken,
        count=sum(group.count for group in taken),
        amounts=[{"currency": one.example.currency, "amount_minor": one.amount_minor} for one in taken],
        unanswered=sum(group.count for group in failing if group.example.unanswered_claim),
        maybe_sent=sum(group.count for group in failing if _may_have_been_sent(group.example)),
        maybe_resent=sum(group.count for group in resending if _may_have_been_sent(group.example)),
        cases=" ".join(f"{id_}:{version}" for group in taken for id_, version in group.selection.items()),
        left_out=left_out,
        capped=everything and sum(group.count for group in groups) == MOST_AT_ONCE,
        most=MOST_AT_ONCE,
        operators=await visit.operators(),
    )


def _verdict(action: Action, case: Case) -> str:
    return case.proposal.outcome if action == "approve" and case.proposal else action


def _may_have_been_sent(case: Case) -> bool:
    return Verdict.RESEND not in case.outcomes or case.reason == HELD_AFTER_RESTORE


def _refusal(visit: PageContext, action: Action, group: CaseGroup) -> str | None:
    """Tries the action's own rule on one case of the group, so that the preview agrees with the action."""
    if group.changed:
        return "This case has changed since you saw it."
    case, operator, now = group.example, visit.operator, utc_now()
    try:
        if action in _DECISIONS:
            rules.propose(case, operator, now, outcome=Verdict(action), evidence="")
        elif action == "approve":
            rules.approve(case, operator, now, alone=not visit.case_service.require_second_operator)
        else:
            (rules.reject if action == "reject" else rules.recheck)(case, operator, now)
    except rules.CaseActionRefused as refusal:
        return str(refusal)
    return None


@router.post("/cases/act")
async def act(visit: SignedIn) -> Response:
    form = await visit.form()
    submitted = _ActionForm.of(form)
    await visit.require_running("recovery", "processor")
    acted = await _carry_out(visit, submitted)
    return await visit.done(
        local_address(form.get("back"), "/cases"), _result_message(visit, submitted, acted)
    )


def _carry_out(visit: PageContext, submitted: _ActionForm) -> Awaitable[ActionResult]:
    case_service, operator = visit.case_service, visit.operator
    match submitted.action:
        case "recheck":
            return case_service.recheck(operator, submitted.cases)
        case "assign":
            return case_service.assign(operator, submitted.cases, submitted.owner)
        case "approve":
            return case_service.approve(operator, submitted.cases)
        case "reject":
            return case_service.reject(operator, submitted.cases, submitted.evidence or None)
    return case_service.decide(
        operator, submitted.cases, Verdict(submitted.action), submitted.evidence, submitted.receipt
    )


def _result_message(visit: PageContext, submitted: _ActionForm, acted: ActionResult) -> Banner:
    refusals = Counter(map(str, acted.refused.values()))
    if not acted.done:
        return Banner(f"Nothing was done. {' '.join(refusals)}", "bad")
    cases = counted(len(acted.done), "case")
    decided = f"Decided {cases}."
    if visit.case_service.require_second_operator:
        decided = f"Proposed a decision on {cases}. Another operator must approve it."
    text = {
        "recheck": f"Rechecking {cases}. A final answer from the provider closes a case by itself.",
        "assign": f"Assigned {cases} to {submitted.owner or 'nobody'}.",
        "approve": f"Approved the decision on {cases}.",
        "reject": f"Rejected the decision on {cases}.",
    }.get(submitted.action, decided)
    left = "".join(f" Left out {counted(count, 'case')}: {why}" for why, count in refusals.items())
    return Banner(text + left, "warn" if left else "good")
