"""The first page: the money at risk, the waiting work, and the health of each connector."""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from payonce.console import labels
from payonce.console.charts import chart
from payonce.console.page_requests import SignedIn, page_router
from payonce.console.sessions import Banner
from payonce.runtime.http.problems import Problem
from payonce.schemas.base import utc_now

router = page_router()

_AGES = {
    "Under 1 h": timedelta(),
    "1 to 4 h": timedelta(hours=1),
    "4 to 24 h": timedelta(hours=4),
    "Over a day": timedelta(days=1),
}


class _Span(BaseModel):
    minutes: Annotated[int, Field(ge=5, le=60)] = 15


@router.get("/")
async def overview(visit: SignedIn) -> Response:
    minutes, kafka = visit.query(_Span).minutes, visit.console.kafka
    cases = await visit.unless_away(
        "recovery", visit.rows("recovery", "open_cases", ages=[*_AGES.values()][1:])
    )
    unresolved = await visit.unless_away("processor", visit.rows("processor", "unresolved"))
    unsent = await visit.unless_away("processor", visit.rows("processor", "oldest_unsent"))
    # Escalated and disputed payments are at risk too, but their cases already count them.
    unknown = [row for row in unresolved or () if row["status"] == "unknown"]
    connectors = [
        (state, chart(kafka.windows(state.connector), utc_now(), timedelta(minutes=minutes)))
        for state in await visit.console.connectors.states()
    ]
    return visit.page(
        "overview",
        cases=cases,
        ages=list(_AGES),
        unresolved=unresolved,
        unknown=unknown,
        unsent=unsent,
        connectors=connectors,
        minutes=minutes,
        lags=kafka.lags(),
    )


@router.post("/providers/{name}/{action}")
async def pause_or_resume(visit: SignedIn, name: str, action: Literal["pause", "resume"]) -> Response:
    await visit.form()
    service = visit.console.connectors
    if name not in service.connectors:
        raise Problem(404, "provider_not_found", f"The connectors are {', '.join(service.connectors)}.")
    await service.set_paused(visit.operator, name, action == "pause")
    if action == "resume":
        return await visit.done("/", Banner(f"Resumed {labels.provider(name)}."))
    text = f"Paused {labels.provider(name)}. It sends nothing until someone resumes it. Queries go on."
    return await visit.done("/", Banner(text, "warn"))
