"""What the two providers have in common: a call meets its faults, and a payment runs its course."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

from aiohttp import web
from pydantic_core import from_json, to_json

from payonce.local.simulators.behaviours import Plan, ProviderName, provider_of
from payonce.local.simulators.courier import Callback, Courier
from payonce.local.simulators.faults import NORMAL, Call, Faults
from payonce.local.simulators.record import Operation, ReceivedCall, Record
from payonce.local.simulators.settings import Switches
from payonce.schemas.base import utc_now

_USUAL_FAILURE = {"transfer": "account_closed", "push": "1032", "b2c": "2040", "reversal": "R000002"}


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] | None = None
    content_type: str = "application/json"
    after: asyncio.Task[None] | None = None  # an early callback, which the reply waits for


def json_reply(status: int, body: object, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, to_json(body), headers)


async def read_object(request: web.Request) -> dict[str, Any] | None:
    try:
        body = from_json(await request.read(), allow_inf_nan=False)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


class Voice(Protocol):
    """The parts of a payment's course that each provider words its own way."""

    def settlement(self, operation: Operation) -> dict[str, Any]:
        """The fields that an operation gains when it is paid."""

    def callback(self, operation: Operation, plan: Plan) -> Callback | None: ...

    def false_reply(self, name: str, call: Call) -> Reply:
        """The error that a plan's `reply` names."""


@dataclass
class _Hold:
    """Made when the payment is taken on, so that a release cannot come too early."""

    payment_id: str | None
    reached: bool = False
    released: asyncio.Future[str | None] = field(default_factory=asyncio.Future)

    async def wait(self) -> str | None:
        self.reached = True
        return await self.released


class Engine:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.switches = Switches()
        self.faults = Faults(record.count_earlier)
        self.voices: dict[ProviderName, Voice] = {}
        self.courier = Courier(record)
        self._tasks: set[asyncio.Task[None]] = set()
        self._holds: list[_Hold] = []

    @property
    def held(self) -> int:
        return len(self._holds)

    @property
    def callbacks_to_send(self) -> int:
        """Payments and callbacks that will go on by themselves. At zero, the simulators are at rest."""
        return len(self._tasks) - sum(hold.reached for hold in self._holds)

    async def answer(
        self, request: web.Request, call: Call, denial: Reply | None, act: Callable[[Plan], Reply]
    ) -> web.Response:
        """A caller that is denied meets no fault, so a stale token cannot use one up."""
        provider = provider_of(call.rail)
        plan = NORMAL if denial else self.faults.plan(call)
        if plan.act_after:
            await self.spawn(asyncio.sleep(plan.act_after))
        reply = denial or (Reply(200, b"{}") if plan.instead == "nothing" else act(plan))
        early_callback = reply.after
        if plan.reply == "garbled":
            reply = Reply(200, reply.body[: len(reply.body) // 2])
        elif plan.reply and plan.reply != "cut":
            reply = self.voices[provider].false_reply(plan.reply, call)
        self.record.calls.append(
            ReceivedCall(
                call=call.name,
                provider=provider,
                rail=call.rail,
                payment_id=call.payment_id,
                at=utc_now(),
                status=None if plan.reply == "cut" else reply.status,
                behaviours=plan.behaviours,
            )
        )
        if early_callback:
            await early_callback
        if wait := self.switches.latency_seconds + plan.reply_after:
            await asyncio.sleep(wait)
        if plan.reply == "cut":
            await _cut(request, plan.hang_for)
        return web.Response(
            status=reply.status, body=reply.body, headers=reply.headers, content_type=reply.content_type
        )

    def take_on(self, operation: Operation, plan: Plan, reply: Reply, *warnings: Callback) -> Reply:
        """Records a pending operation and lets it run its course, which `warnings` open."""
        self.record.operations.append(operation)
        hold = self._hold(operation, plan)
        return self.follow(reply, plan, self._run(operation, plan, hold, warnings), held=hold is not None)

    def follow(self, reply: Reply, plan: Plan, work: Coroutine[Any, Any, None], held: bool = False) -> Reply:
        """Starts the work that a reply promises."""
        task = self.spawn(work)
        if plan.callback_early and not held:
            reply.after = task
        return reply

    def resume(self) -> None:
        """Carries on with what was pending when the process last stopped."""
        for operation in list(self.record.pending.values()):
            self.spawn(self._run(operation, NORMAL, self._hold(operation, NORMAL), ()))

    def release(self, payment_id: str | None, code: str | None) -> int:
        """Lets held payments settle (failing with `code`, if given) and held callbacks go."""
        chosen = [hold for hold in self._holds if payment_id in (None, hold.payment_id)]
        self._holds = [hold for hold in self._holds if payment_id not in (None, hold.payment_id)]
        for hold in chosen:
            hold.released.set_result(code)
        return len(chosen)

    async def pause_before_result(self, plan: Plan) -> None:
        if not plan.callback_early:
            await asyncio.sleep(self.switches.latency_seconds + self.switches.result_seconds)

    async def call_back(self, callback: Callback | None, plan: Plan) -> None:
        if callback is None or not plan.callback_copies:
            return
        if plan.callback_after:
            await asyncio.sleep(plan.callback_after)
        for _ in range(plan.callback_copies):
            await self.courier.deliver(callback)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.courier.close()

    async def _run(
        self, operation: Operation, plan: Plan, hold: _Hold | None, warnings: tuple[Callback, ...]
    ) -> None:
        voice = self.voices[operation.provider]
        code = operation.code
        if plan.false_alarm is not None:
            lie = {"state": "failed", "code": failure_code(plan.false_alarm, operation.rail)}
            if alarm := voice.callback(operation.model_copy(update=lie), NORMAL):
                warnings = (*warnings, alarm)
        if warnings or not operation.hold:
            await self.pause_before_result(plan)
        for warning in warnings:
            await self.courier.deliver(warning)
        if hold and operation.hold:
            code = await hold.wait() or code
        elif plan.settle_after:
            await asyncio.sleep(plan.settle_after)
        outcome = {"state": "failed"} if code else {"state": "paid", **voice.settlement(operation)}
        settled = operation.model_copy(update={"at": utc_now(), "code": code, "hold": None, **outcome})
        self.record.operations.append(settled)
        if hold:
            await hold.wait()
        await self.call_back(voice.callback(settled, plan), plan)

    def _hold(self, operation: Operation, plan: Plan) -> _Hold | None:
        if not (operation.hold or plan.callback_held):
            return None
        self._holds.append(hold := _Hold(operation.payment_id))
        return hold


def failure_code(planned: str | None, rail: str) -> str | None:
    return None if planned is None else planned or _USUAL_FAILURE[rail]


async def _cut(request: web.Request, after_seconds: float) -> None:
    deadline = time.monotonic() + after_seconds
    while request.transport and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(left, 0.25))
    if (transport := request.transport) and not transport.is_closing():
        # Lingering for no time turns the close into a reset.
        linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        transport.abort()
