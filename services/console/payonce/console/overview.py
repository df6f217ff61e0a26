"""The first page: what is at risk, what is waiting, and how the providers are."""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import Response
from pydantic import BaseModel, Field

from payonce.console import labels
from payonce.console.charts import chart
from payonce.console.page_requests import SignedIn, page_router
from payonce.console.sessions import Notice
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
    minutes, watch = visit.query(_Span).minutes, visit.console.watch
    cases = await visit.unless_away(
        "recovery", visit.rows("recovery", "open_cases", ages=[*_AGES.values()][1:])
    )
    unresolved = await visit.unless_away("processor", visit.rows("processor", "unresolved"))
    unsent = await visit.unless_away("processor", visit.rows("processor", "oldest_unsent"))
    # An escalated payment is counted by its case, as is a final one that is in dispute.
    unknown = [row for row in unresolved or () if row["status"] == "unknown"]
    providers = [
        (state, chart(watch.windows(state.provider), utc_now(), timedelta(minutes=minutes)))
        for state in await visit.console.connectors.states()
    ]
    return visit.page(
        "overview",
        cases=cases,
        ages=list(_AGES),
        unresolved=unresolved,
        unknown=unknown,
        unsent=unsent,
        providers=providers,
        minutes=minutes,
        lags=watch.lags(),
    )


@router.post("/providers/{name}/{action}")
async def pause_or_resume(visit: SignedIn, name: str, action: Literal["pause", "resume"]) -> Response:
    await visit.form()
    if name not in visit.console.connectors.connectors:
        raise Problem(
            404, "provider_not_found", f"The providers are {', '.join(visit.console.connectors.connectors)}."
        )
    await visit.console.connectors.set_paused(visit.operator, name, action == "pause")
    if action == "resume":
        return await visit.done("/", Notice(f"Resumed {labels.provider(name)}."))
    text = f"Paused {labels.provider(name)}. Nothing is sent to it until someone resumes it. Queries go on."
    return await visit.done("/", Notice(text, "warn"))
