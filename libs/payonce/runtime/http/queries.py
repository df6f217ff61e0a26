"""Refuses query parameters that a route would ignore.

FastAPI ignores unknown parameters. So `refund?amount=500` would refund the whole payment, and a misspelt
filter would match everything.
"""

from typing import get_args, get_origin

from fastapi import params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import QueryParams

from payonce.runtime.http.problems import invalid_fields


class KnownParameters:
    def __init__(self, route: APIRoute) -> None:
        self._may_repeat: dict[str, bool] = {}
        # Every list accepts `limit` and `cursor`, so that a client can page through all lists in the same
        # way. A list that is always short ignores them and returns everything on one page.
        if "GET" in (route.methods or ()) and "items" in getattr(route.response_model, "model_fields", ()):
            self._may_repeat |= {"limit": False, "cursor": False}
        for field in get_flat_params(route.dependant):
            # We exclude the other kinds of parameter instead of looking for `Query`, because the fields of a
            # model that is declared with `Query()` are not marked as query parameters.
            if not isinstance(field.field_info, params.Path | params.Header | params.Cookie):
                kind = field.field_info.annotation
                self._may_repeat[field.alias] = list in map(get_origin, (kind, *get_args(kind)))

    def check(self, given: QueryParams) -> None:
        errors, seen = {}, set()
        for name, _ in given.multi_items():
            if name not in self._may_repeat:
                known = ", ".join(sorted(self._may_repeat)) or "none"
                errors[name] = f"This route has no such query parameter. It takes {known}."
            elif name in seen and not self._may_repeat[name]:
                errors[name] = "Give this query parameter only once."
            seen.add(name)
        if errors:
            raise invalid_fields(errors)
