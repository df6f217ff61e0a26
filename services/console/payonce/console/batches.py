"""A merchant's recent batches, and one batch's progress."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Response
from pydantic import BaseModel

from payonce.console.page_requests import PAGE_SIZE, PageContext, SignedIn, page_router
from payonce.console.payments import read_payments
from payonce.runtime.database import uuid_array
from payonce.runtime.http.paging import Moment
from payonce.runtime.http.problems import Problem
from payonce.schemas.ids import Slug, Uuid
from payonce.schemas.payments import FINAL, Status

router = page_router()

_BATCHES_PER_PAGE = 20
_PAYMENTS_READ = 25_000
_FIRST_ID = "00000000-0000-0000-0000-000000000000"
_LAST_ID = _FIRST_ID.replace("0", "f")


class _BatchListQuery(BaseModel):
    merchant: Slug | None = None
    before: Moment = datetime(2999, 1, 1, tzinfo=UTC)
    cursor: Uuid = _LAST_ID


class _BatchQuery(BaseModel):
    status: Status | None = None
    cursor: Uuid = _FIRST_ID


@router.get("/batches")
async def batches(visit: SignedIn) -> Response:
    shown = await visit.unless_away("processor", _recent_batches(visit, visit.query(_BatchListQuery)))
    return visit.page("batches", **shown or {"merchants": [], "batches": [], "older": None})


async def _recent_batches(visit: PageContext, asked: _BatchListQuery) -> dict[str, Any]:
    merchants = [row["merchant_id"] for row in await visit.rows("processor", "merchants")]
    merchant = asked.merchant or next(iter(merchants), "")
    position = {"before": asked.before, "from_id": asked.cursor, "limit": _BATCHES_PER_PAGE + 1}
    rows = await visit.rows(
        "processor", "recent_batches", merchant_id=merchant, run=_PAYMENTS_READ, **position
    )
    found, older = [row for row in rows if row["batch_id"]], None
    if len(found) > _BATCHES_PER_PAGE:
        extra = found.pop()
        older = visit.link(merchant=merchant, before=extra["latest_at"].isoformat(), cursor=extra["batch_id"])
    elif rows and rows[0]["read"] == _PAYMENTS_READ:
        older = visit.link(merchant=merchant, before=rows[0]["reached"].isoformat())
    ids = uuid_array(row["batch_id"] for row in found)
    progress = {row["id"]: row for row in await visit.rows("processor", "batch_progress", ids=ids)}
    return {
        "merchants": sorted(merchants),
        "merchant": merchant,
        "batches": [row | progress[row["batch_id"]] for row in found],
        "older": older,
    }


@router.get("/batches/{merchant_id}/{batch_id}")
async def batch(visit: SignedIn, merchant_id: Slug, batch_id: Uuid) -> Response:
    asked, which = visit.query(_BatchQuery), {"merchant_id": merchant_id, "batch_id": batch_id}
    figures = await visit.unless_away("processor", visit.rows("processor", "batch_figures", **which))
    if figures is None:
        raise Problem(503, "unavailable", "The processor is not running, so this batch cannot be shown.")
    if not figures:
        raise Problem(404, "batch_not_found", "This merchant has no such batch, or it is still on its way.")
    position = {
        "status": asked.status and asked.status.value,
        "from_id": asked.cursor,
        "limit": PAGE_SIZE + 1,
    }
    payments = read_payments(await visit.rows("processor", "batch_payments", **which, **position))
    return visit.page(
        "batch",
        **which,
        asked=asked,
        figures=figures,
        size=sum(row["count"] for row in figures),
        finished=sum(row["count"] for row in figures if row["status"] in FINAL),
        payments=payments[:PAGE_SIZE],
        cursor=payments[-1].payment_id if len(payments) > PAGE_SIZE else None,
    )
