"""Paging with cursors.

A cursor is the sort key of the last item shown, so a late page is as fast as the first one.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import AfterValidator, AwareDatetime, BeforeValidator, TypeAdapter
from pydantic_core import to_json

from payonce.runtime.http.problems import Problem
from payonce.schemas.base import Model
from payonce.schemas.ids import Uuid

T = TypeVar("T")
K = TypeVar("K")

MAX_PAGE_SIZE = 1000


def _require_time_of_day(given: object) -> object:
    # Without this check, pydantic would read `2026` or `20260831` as seconds since 1970.
    if isinstance(given, str) and ":" not in given:
        raise ValueError("write a time with its zone, such as 2026-08-31T23:59:59Z")
    return given


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 3000:
        raise ValueError("the year must be from 1970 to 2999")
    return moment.astimezone(UTC)


# A time in a filter or a cursor. It is converted to UTC, because RFC 3339 allows offsets that Postgres
# refuses.
Moment = Annotated[AwareDatetime, BeforeValidator(_require_time_of_day), AfterValidator(_in_utc)]

# The sort key of a list that is ordered by time. Items with the same time are ordered by id.
BY_AGE: TypeAdapter[tuple[datetime, str]] = TypeAdapter(tuple[Moment, Uuid])


class Page(Model, Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True)
class PageRequest:
    limit: int = 100
    cursor: str | None = None

    def after(self, sort_key: TypeAdapter[K]) -> K | None:
        if not self.cursor:
            return None
        try:
            return sort_key.validate_json(base64.urlsafe_b64decode(self.cursor))
        except ValueError:
            raise Problem(
                422, "invalid_field", "Send a nextCursor as it was given.", field="cursor"
            ) from None

    def page(self, rows: Sequence[T], sort_key: Callable[[T], object]) -> Page[T]:
        """Makes a page. Pass it up to `limit + 1` rows: the extra row shows that there is another page."""
        items = list(rows[: self.limit])
        more = len(rows) > self.limit
        cursor = base64.urlsafe_b64encode(to_json(sort_key(items[-1]))).decode() if more else None
        return Page(items=items, next_cursor=cursor)


async def _page_request(
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = 100,
    cursor: Annotated[str | None, Query(max_length=500)] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


Paging = Annotated[PageRequest, Depends(_page_request)]
