"""The pages for signing in and out, and the audit log."""

from http import HTTPStatus

from fastapi import Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from payonce.console import sessions
from payonce.console.page_requests import (
    COOKIE,
    PAGE_SIZE,
    Anyone,
    PageContext,
    SignedIn,
    filled,
    local_address,
    page_router,
)
from payonce.schemas.ids import Slug, Uuid

router = page_router()


class _AuditQuery(BaseModel):
    operator: Slug | None = None
    cursor: Uuid | None = None


def _with_cookie(visit: PageContext, response: Response, token: str) -> Response:
    scheme = visit.request.headers.get("x-forwarded-proto", visit.request.url.scheme)
    response.set_cookie(COOKIE, token, httponly=True, samesite="lax", secure=scheme.startswith("https"))
    return response


@router.get("/sign-in")
async def sign_in_form(visit: Anyone, next: str = "/") -> Response:
    # This cookie does not sign anyone in. It only gives the form a CSRF token, and signing in replaces it.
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
        "recovery", "audit", operator=asked.operator, cursor=asked.cursor, limit=PAGE_SIZE + 1
    )
    cursor = entries.pop()["entry_id"] if len(entries) > PAGE_SIZE else None
    return visit.page("audit", entries=entries, cursor=cursor, asked=asked, operators=await visit.operators())


@router.get("/audit/{entry}")
async def audit_subjects(visit: SignedIn, entry: Uuid) -> Response:
    rows = await visit.rows("recovery", "audit_subjects", entry_id=entry)
    return visit.page("audit_subjects", subjects=[row["subject"] for row in rows])
