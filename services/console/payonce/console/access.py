"""Signing in and out, and the record of who did what."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Path, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from payonce.console import sessions
from payonce.console.page_requests import (
    COOKIE,
    PAGE_SIZE,
    Anyone,
    SignedIn,
    Visit,
    filled,
    local_address,
    page_router,
)
from payonce.recovery.case_service import MOST_AT_ONCE
from payonce.schemas.ids import Slug

router = page_router()

_LAST_ID = 2**62
_RUN = 4 * MOST_AT_ONCE


class _AuditQuery(BaseModel):
    operator: Slug | None = None
    cursor: Annotated[int, Field(ge=1, le=_LAST_ID)] = _LAST_ID


def _with_cookie(visit: Visit, response: Response, token: str) -> Response:
    scheme = visit.request.headers.get("x-forwarded-proto", visit.request.url.scheme)
    response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=scheme.startswith("https"))
    return response


@router.get("/sign-in")
async def sign_in_form(visit: Anyone, next: str = "/") -> Response:
    # The cookie is no session yet. It gives this form its CSRF token, and signing in replaces it.
    return _with_cookie(visit, visit.page("sign_in", next=local_address(next), refused=False), visit.token)


@router.post("/sign-in")
async def sign_in(visit: Anyone) -> Response:
    form = filled(await visit.form())
    address = local_address(form.get("next"))
    if token := await sessions.open_session(visit.case_service.database, form.get("key", "")):
        return _with_cookie(visit, RedirectResponse(address, HTTPStatus.SEE_OTHER), token)
    return visit.page("sign_in", 401, next=address, refused=True)


@router.post("/sign-out")
async def sign_out(visit: SignedIn) -> Response:
    await visit.form()
    await sessions.close_session(visit.case_service.database, visit.token, visit.operator)
    response = RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
    response.delete_cookie(COOKIE)
    return response


@router.get("/audit")
async def audit_trail(visit: SignedIn) -> Response:
    asked = visit.query(_AuditQuery)
    entries = await visit.rows(
        "recovery", "audit", operator=asked.operator, from_id=asked.cursor, run=_RUN, limit=PAGE_SIZE + 1
    )
    # The last entry of a full run may be cut short, so it starts the next page.
    more = len(entries) > PAGE_SIZE or (len(entries) > 1 and entries[0]["read"] == _RUN)
    cursor = entries.pop()["id"] if more else None
    return visit.page("audit", entries=entries, cursor=cursor, asked=asked, operators=await visit.operators())


@router.get("/audit/{entry}")
async def audit_subjects(visit: SignedIn, entry: Annotated[int, Path(ge=1, le=_LAST_ID)]) -> Response:
    rows = await visit.rows("recovery", "audit_subjects", id=entry, run=_RUN)
    return visit.page("audit_subjects", subjects=[row["subject"] for row in rows])
