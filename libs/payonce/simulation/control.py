"""The control API under /simulator. It reads the history, sets faults and switches, and plants movements."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, TypeVar
from uuid import UUID

from aiohttp import web
from pydantic import AwareDatetime, Field, RootModel, ValidationError
from pydantic_core import to_json

from payonce.schemas.base import utc_now
from payonce.simulation.engine import Engine
from payonce.simulation.faults import Fault
from payonce.simulation.history import Operation
from payonce.simulation.indexed_file import IndexedFile
from payonce.simulation.inputs import ControlInput, FailureCode, Seconds
from payonce.simulation.installed import list_behaviours
from payonce.simulation.interface import AnySimulator, StatementRequest
from payonce.simulation.planting import Planting

B = TypeVar("B", bound=ControlInput | RootModel[Any])


class _PageQuery(ControlInput):
    payment_id: UUID | None = None
    cursor: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1, le=10_000)] = 1000


class _ClearQuery(ControlInput):
    id: int | None = None
    payment_id: UUID | None = None


class _ReleaseBody(ControlInput):
    payment_id: UUID | None = None
    code: FailureCode | None = None


class _UnreachableBody(ControlInput):
    seconds: Seconds


class _StatementQuery(ControlInput):
    layout: str = "classic"
    provider: str | None = None
    start: AwareDatetime | None = Field(None, alias="from")
    end: AwareDatetime | None = Field(None, alias="to")
    payment_id: list[UUID] = []  # noqa: RUF012


def _json(body: object) -> web.Response:
    return web.Response(body=to_json(body), content_type="application/json")


def _invalid_request(detail: str) -> web.HTTPException:
    problem = {"status": 422, "code": "invalid_request", "detail": detail}
    return web.HTTPUnprocessableEntity(
        text=to_json(problem).decode(), content_type="application/problem+json"
    )


def _parse(model: type[B], given: bytes | dict[str, Any]) -> B:
    try:
        parsed = (
            model.model_validate_json(given or b"{}")
            if isinstance(given, bytes)
            else model.model_validate(given)
        )
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise _invalid_request("; ".join(problem.removeprefix(": ") for problem in problems)) from None
    return parsed  # type: ignore[return-value]


class ControlApi:
    """`refuse_connections(seconds)` starts an outage, and returns the URL that stays open during it."""

    def __init__(self, engine: Engine, refuse_connections: Callable[[float], Awaitable[str]]) -> None:
        self._engine, self._history = engine, engine.history
        self._refuse_connections = refuse_connections

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._healthy),
            web.get("/readyz", self._healthy),
            web.get("/metrics", self._metrics),
            web.get("/simulator/summary", self._summary),
            web.get("/simulator/movements", self._movements),
            web.get("/simulator/calls", self._calls),
            web.get("/simulator/callbacks", self._callbacks),
            web.get("/simulator/statement", self._statement),
            web.get("/simulator/behaviours", self._behaviours),
            web.get("/simulator/faults", self._faults),
            web.post("/simulator/faults", self._arm),
            web.delete("/simulator/faults", self._clear),
            web.post("/simulator/release", self._release),
            web.post("/simulator/movements", self._plant),
            web.post("/simulator/unreachable", self._unreachable),
            web.get("/simulator/switches", self._switches),
            web.patch("/simulator/switches", self._switches),
        ]

    async def _healthy(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        samples = {
            "movements_total": len(self._history.movement_lines),
            "calls_total": len(self._history.calls),
            "callbacks_total": len(self._history.callbacks),
            "moved_twice": len(self._history.moved_twice),
            "pending": len(self._history.pending),
        }
        return web.Response(text="".join(f"payonce_simulator_{name} {n}\n" for name, n in samples.items()))

    async def _summary(self, request: web.Request) -> web.Response:
        history = self._history
        totals: dict[str, dict[str, Any]] = {}
        for (currency, kind), count in history.counts.items():
            amount = history.totals_minor[currency, kind]
            totals.setdefault(currency, {})[kind] = {"count": count, "amountMinor": amount}
        return _json(
            {
                "movements": len(history.movement_lines),
                "totals": totals,
                "movedTwice": sorted(history.moved_twice),
                "pending": len(history.pending),
                "held": self._engine.held,
                "callbacksToSend": self._engine.callbacks_to_send,
                "calls": len(history.calls),
            }
        )

    def _page(
        self,
        request: web.Request,
        file: IndexedFile[Any],
        lines: Sequence[int],
        of_payment: Callable[[str], list[Any]],
    ) -> web.Response:
        page = _parse(_PageQuery, dict(request.query))
        end = page.cursor + page.limit
        if page.payment_id:
            found = of_payment(str(page.payment_id))
            items, total = found[page.cursor : end], len(found)
        else:
            items, total = [file[line] for line in lines[page.cursor : end]], len(lines)
        return _json({"items": items, "nextCursor": end if end < total else None})

    async def _movements(self, request: web.Request) -> web.Response:
        return self._page(
            request, self._history.operations, self._history.movement_lines, self._history.movements_of
        )

    async def _calls(self, request: web.Request) -> web.Response:
        calls = self._history.calls
        return self._page(request, calls, range(len(calls)), calls.find)

    async def _callbacks(self, request: web.Request) -> web.Response:
        callbacks = self._history.callbacks
        return self._page(request, callbacks, range(len(callbacks)), callbacks.find)

    async def _statement(self, request: web.Request) -> web.StreamResponse:
        wanted = _parse(
            _StatementQuery, {**request.query, "paymentId": request.query.getall("paymentId", [])}
        )
        simulator, history = self._statement_writer(wanted), self._history
        lines = history.movement_lines[::-1]
        chosen = [each for id in set(wanted.payment_id) for each in history.movements_of(str(id))]
        chosen.sort(key=lambda movement: movement.at, reverse=True)

        def newest_first() -> Iterator[Operation]:
            movements: Iterable[Operation] = (
                chosen if wanted.payment_id else (history.operations[n] for n in lines)
            )
            return (movement for movement in movements if movement.provider == simulator.provider)

        pieces = simulator.statement(
            StatementRequest(wanted.layout, wanted.start, wanted.end or utc_now(), newest_first)
        )
        response = web.StreamResponse(headers={"Content-Type": simulator.statement_layouts[wanted.layout]})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(0)  # so that a long statement does not hold up the providers' calls
        return response

    def _statement_writer(self, wanted: _StatementQuery) -> AnySimulator:
        """The layout chooses the provider, unless several providers have a layout of that name."""
        candidates = [
            each for name, each in self._engine.simulators.items() if wanted.provider in (None, name)
        ]
        writers = [each for each in candidates if wanted.layout in each.statement_layouts]
        if not writers:
            layouts = ", ".join(layout for each in candidates for layout in each.statement_layouts)
            raise _invalid_request(
                f"layout is one of {layouts}" if layouts else "that provider has no statement here"
            )
        if len(writers) > 1:
            raise _invalid_request(f"give a provider: {' or '.join(each.provider for each in writers)}")
        return writers[0]

    async def _behaviours(self, request: web.Request) -> web.Response:
        classes = {provider: type(simulator) for provider, simulator in self._engine.simulators.items()}
        items = [
            {
                "name": each.name,
                "does": each.does,
                "providers": each.providers,
                "rails": [rail.name for rail in each.rails or ()],
                "calls": each.calls,
                "honest": each.honest,
            }
            for each in list_behaviours(classes).values()
        ]
        return _json({"items": items})

    async def _faults(self, request: web.Request) -> web.Response:
        return _json({"items": [armed.describe() for armed in self._engine.faults]})

    async def _arm(self, request: web.Request) -> web.Response:
        faults = _parse(RootModel[list[Fault]], await request.read()).root
        try:
            return _json({"items": [armed.describe() for armed in self._engine.faults.arm(faults)]})
        except ValueError as error:
            raise _invalid_request(str(error)) from None

    async def _clear(self, request: web.Request) -> web.Response:
        wanted = _parse(_ClearQuery, dict(request.query))
        self._engine.faults.clear(
            lambda armed: (
                wanted.id in (None, armed.id) and wanted.payment_id in (None, armed.fault.payment_id)
            )
        )
        return await self._faults(request)

    async def _release(self, request: web.Request) -> web.Response:
        wanted = _parse(_ReleaseBody, await request.read())
        payment_id = str(wanted.payment_id) if wanted.payment_id else None
        return _json({"released": self._engine.release(payment_id, wanted.code)})

    async def _plant(self, request: web.Request) -> web.Response:
        planting = _parse(Planting, await request.read())
        try:
            return _json(self._engine.plant(planting))
        except ValueError as error:
            raise _invalid_request(str(error)) from None

    async def _unreachable(self, request: web.Request) -> web.Response:
        seconds = _parse(_UnreachableBody, await request.read()).seconds
        return _json({"controlUrl": await self._refuse_connections(seconds)})

    async def _switches(self, request: web.Request) -> web.Response:
        given = _parse(type(self._engine.switches), await request.read())
        changed = given.model_dump(by_alias=False, exclude_unset=True)
        self._engine.switches = self._engine.switches.model_copy(update=changed)
        return _json(self._engine.switches)
