"""The operators' API for cases and connectors."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field, StringConstraints, model_validator

from payonce.recovery.case_service import (
    MOST_AT_ONCE,
    ActionResult,
    CaseFilter,
    CaseService,
    Selection,
    Tally,
)
from payonce.recovery.connector_service import ConnectorService, ProviderState
from payonce.runtime.http.auth import Operator
from payonce.runtime.http.bodies import Body, api_router, reply
from payonce.runtime.http.idempotency import OperatorWrite, Write
from payonce.runtime.http.paging import Page, Paging
from payonce.runtime.http.problems import Problem
from payonce.schemas.base import Label, Model, Remark, Version
from payonce.schemas.cases import Case
from payonce.schemas.evidence import Verdict
from payonce.schemas.ids import Slug, Uuid

CaseId = Annotated[Uuid, Path(alias="id")]
Explanation = Annotated[Remark, StringConstraints(strip_whitespace=True, min_length=1)]

_HTTP_STATUS_OF_REFUSAL = {"case_not_found": 404, "own_decision": 403, "unknown_operator": 422}


class OnCase(Body):
    version: Version | None = Field(None, description="Refuses the action if the case has changed since")


class Assignment(OnCase):
    owner: Slug | None = Field(None, description="The caller if left out; nobody if null")


class Decide(OnCase):
    outcome: Verdict
    evidence: Explanation
    receipt: Label | None = None


class Rejection(OnCase):
    reason: Explanation | None = None


class BulkAction(Body):
    action: Literal["assign", "recheck", "decision", "approve", "reject"]
    cases: Annotated[
        dict[Uuid, Version | None],
        Field(min_length=1, max_length=MOST_AT_ONCE, description="Each caseId with the version that you saw"),
    ]
    owner: Slug | None = None
    outcome: Verdict | None = None
    evidence: Explanation | None = None
    reason: Explanation | None = None

    @model_validator(mode="after")
    def _decision_has_evidence(self) -> Self:
        if self.action == "decision" and not (self.outcome and self.evidence):
            raise ValueError("a decision needs an outcome and evidence")
        return self


class RefusedCase(Model):
    case_id: str
    code: str
    detail: str


class BulkResult(Model):
    done: int
    refused: list[RefusedCase]


def _owner(body: Assignment | BulkAction, caller: str) -> str | None:
    return body.owner if "owner" in body.model_fields_set else caller


async def _act_on_one(
    write: Write, case_id: str, body: OnCase, act: Callable[[Selection], Awaitable[ActionResult]]
) -> Response:
    async def action() -> Case:
        acted = await act({case_id: body.version})
        if refusal := acted.refused.get(case_id):
            raise Problem(_HTTP_STATUS_OF_REFUSAL.get(refusal.code, 409), refusal.code, str(refusal))
        return acted.done[0]

    return await write.once(action)


def case_router(case_service: CaseService) -> APIRouter:
    router = api_router("Cases")

    @router.get("/Cases", response_model=Page[Case])
    async def list_cases(_: Operator, wanted: Annotated[CaseFilter, Query()], paging: Paging) -> Response:
        return reply(await case_service.find(wanted, paging))

    @router.get("/CaseTallies")
    async def tally_cases(_: Operator, wanted: Annotated[CaseFilter, Query()]) -> Page[Tally]:
        """The count and total of the matching cases, by reason and currency."""
        return Page(items=await case_service.tally(wanted), next_cursor=None)

    @router.get("/Cases/{id}")
    async def get_case(_: Operator, case_id: CaseId) -> Case:
        if case := await case_service.get(case_id):
            return case
        raise Problem(404, "case_not_found", "No case has this id.")

    @router.post("/Cases/{id}/assign", response_model=Case)
    async def assign(write: OperatorWrite, case_id: CaseId, body: Assignment | None = None) -> Response:
        owner = _owner(body or Assignment(), write.caller)
        return await _act_on_one(
            write, case_id, body or OnCase(), lambda one: case_service.assign(write.caller, one, owner)
        )

    @router.post("/Cases/{id}/recheck", response_model=Case)
    async def recheck(write: OperatorWrite, case_id: CaseId, body: OnCase | None = None) -> Response:
        return await _act_on_one(
            write, case_id, body or OnCase(), lambda one: case_service.recheck(write.caller, one)
        )

    @router.post("/Cases/{id}/decision", response_model=Case)
    async def decide(write: OperatorWrite, case_id: CaseId, body: Decide) -> Response:
        decision = (body.outcome, body.evidence, body.receipt)
        return await _act_on_one(
            write, case_id, body, lambda one: case_service.decide(write.caller, one, *decision)
        )

    @router.post("/Cases/{id}/approve", response_model=Case)
    async def approve(write: OperatorWrite, case_id: CaseId, body: OnCase | None = None) -> Response:
        return await _act_on_one(
            write, case_id, body or OnCase(), lambda one: case_service.approve(write.caller, one)
        )

    @router.post("/Cases/{id}/reject", response_model=Case)
    async def reject(write: OperatorWrite, case_id: CaseId, body: Rejection | None = None) -> Response:
        reason = body.reason if body else None
        return await _act_on_one(
            write, case_id, body or OnCase(), lambda one: case_service.reject(write.caller, one, reason)
        )

    @router.post("/CaseActions", response_model=BulkResult)
    async def act_on_many(write: OperatorWrite, body: BulkAction) -> Response:
        """Takes the same action on many cases. The reply lists those that refused it. The rest change."""

        async def action() -> BulkResult:
            acted = await _act_on_many(case_service, write.caller, body)
            refused = [
                RefusedCase(case_id=id_, code=why.code, detail=str(why)) for id_, why in acted.refused.items()
            ]
            return BulkResult(done=len(acted.done), refused=refused)

        return await write.once(action)

    return router


def _act_on_many(case_service: CaseService, operator: str, body: BulkAction) -> Awaitable[ActionResult]:
    if body.action == "decision" and body.outcome and body.evidence:
        return case_service.decide(operator, body.cases, body.outcome, body.evidence)
    if body.action == "assign":
        return case_service.assign(operator, body.cases, _owner(body, operator))
    if body.action == "reject":
        return case_service.reject(operator, body.cases, body.reason)
    return (case_service.approve if body.action == "approve" else case_service.recheck)(operator, body.cases)


def connector_router(service: ConnectorService) -> APIRouter:
    router = api_router("Providers")

    @router.get("/Providers")
    async def list_providers(_: Operator) -> Page[ProviderState]:
        return Page(items=await service.states(), next_cursor=None)

    @router.post("/Providers/{name}/{action}", response_model=ProviderState)
    async def pause_or_resume(
        write: OperatorWrite, name: str, action: Literal["pause", "resume"]
    ) -> Response:
        """A pause stops the connector's submits until an operator resumes it. Queries continue."""
        if name not in service.connectors:
            raise Problem(404, "provider_not_found", f"The connectors are {', '.join(service.connectors)}.")
        return await write.once(lambda: service.set_paused(write.caller, name, action == "pause"))

    return router
