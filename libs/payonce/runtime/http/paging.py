"""Cursor paging. A cursor is the sort key of the last item shown, so a page costs the same at any depth."""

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


def _spelt_out(given: object) -> object:
    # pydantic would take `2026` or `20260831` for seconds since 1970.
    if isinstance(given, str) and ":" not in given:
        raise ValueError("write a time with its zone, such as 2026-08-31T23:59:59Z")
    return given


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 3000:
        raise ValueError("the year must be from 1970 to 2999")
    return moment.astimezone(UTC)


# A time in a filter or a cursor. RFC 3339 allows offsets that Postgres refuses.
Moment = Annotated[AwareDatetime, BeforeValidator(_spelt_out), AfterValidator(_in_utc)]

# The sort key of a list in order of time. The id breaks ties.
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
        """Fetch `limit + 1` rows: the extra one says that there is another page."""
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
