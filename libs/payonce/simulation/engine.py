"""Applies the faults to each call, and takes each accepted payment from pending to paid or failed."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from pydantic import create_model

from payonce.schemas.base import utc_now
from payonce.simulation.behaviours import NO_EFFECTS, Effects
from payonce.simulation.callbacks import Callback, CallbackSender
from payonce.simulation.calls import Call, Reply
from payonce.simulation.faults import Faults
from payonce.simulation.history import History, Operation, ReceivedCall
from payonce.simulation.inputs import Switches
from payonce.simulation.interface import AnySimulator
from payonce.simulation.planting import Planting


@dataclass
class _AwaitedRelease:
    """It is made as soon as a payment is accepted, so that an early `release` is not missed."""

    payment_id: str | None
    is_waiting: bool = False
    failure_code: asyncio.Future[str | None] = field(default_factory=asyncio.Future)

    async def wait(self) -> str | None:
        self.is_waiting = True
        return await self.failure_code


def combined_switches(classes: Iterable[type[Switches]]) -> type[Switches]:
    """Returns one model that has every provider's switches."""
    subclasses = dict.fromkeys(each for each in classes if each is not Switches)
    return create_model("AllSwitches", __base__=(*subclasses, Switches))


class Engine:
    def __init__(self, history: History, switches: Switches) -> None:
        self.history = history
        self.switches = switches
        self.faults = Faults(history.count_earlier)
        self.simulators: dict[str, AnySimulator] = {}  # by provider
        self._sender = CallbackSender(history)
        self._tasks: set[asyncio.Task[None]] = set()
        self._releases: list[_AwaitedRelease] = []

    # These are for a provider's simulator.

    async def answer(
        self, request: web.Request, call: Call, denial: Reply | None, act: Callable[[Effects], Reply]
    ) -> web.Response:
        """Answers an HTTP call with what `act` returns, unless a fault changes it.

        Give a `denial` if the caller's credentials are wrong. No fault applies to such a call, so that a
        stale token cannot use up a fault.
        """
        effects = NO_EFFECTS if denial else self.faults.effects_on(call)
        if effects.act_after:
            await self._spawn(asyncio.sleep(effects.act_after))
        reply = denial or (Reply(200, b"{}") if effects.instead == "nothing" else act(effects))
        early_callback = reply.wait_for
        if effects.reply == "garbled":
            reply = Reply(200, reply.body[: len(reply.body) // 2])
        elif effects.reply and effects.reply != "cut":
            reply = self.simulators[call.provider].error_reply(effects.reply, call)
        self.log_call(call, effects, None if effects.reply == "cut" else reply.status)
        if early_callback:
            await early_callback
        if wait := self.switches.latency_seconds + effects.reply_after:
            await asyncio.sleep(wait)
        if effects.reply == "cut":
            await _reset_connection(request, effects.hang_for)
        return web.Response(
            status=reply.status, body=reply.body, headers=reply.headers, content_type=reply.content_type
        )

    def log_call(self, call: Call, effects: Effects, status: int | None) -> None:
        """`answer` does this itself. Call it for a call that does not come by HTTP."""
        self.history.calls.append(
            ReceivedCall(
                call=call.name,
                provider=call.provider,
                rail=call.rail.name,
                payment_id=call.payment_id,
                at=utc_now(),
                status=status,
                behaviours=effects.behaviours,
            )
        )

    def accept(self, operation: Operation, effects: Effects, *first: Callback) -> asyncio.Task[None] | None:
        """Stores a pending operation, and settles it later. The `first` callbacks are sent before that.

        If its callback must arrive before the reply, this returns a task for `Reply.wait_for`.
        """
        self.history.operations.append(operation)
        release = self._await_release(operation, effects)
        task = self._spawn(self._settle(operation, effects, release, first))
        return task if effects.callback_early and release is None else None

    def answer_by_callback(self, callback: Callback, effects: Effects) -> asyncio.Task[None] | None:
        """Sends the answer to a query later. It returns a task as `accept` does."""

        async def send() -> None:
            await self._wait_before_result(effects)
            await self._call_back(callback, effects)

        task = self._spawn(send())
        return task if effects.callback_early else None

    # These are for the server and its control API.

    @property
    def held(self) -> int:
        return len(self._releases)

    @property
    def callbacks_to_send(self) -> int:
        """Counts the payments and callbacks that will go on by themselves. It is zero when all is idle."""
        return len(self._tasks) - sum(release.is_waiting for release in self._releases)

    def add(self, simulator: AnySimulator) -> None:
        self.simulators[simulator.provider] = simulator
        accounts = {simulator.forcing_account(each.number): each for each in simulator.forcing_accounts}
        self.faults.add_provider(simulator.provider, simulator.behaviours, accounts)

    def resume(self) -> None:
        """Goes on with the payments that were pending when the process last stopped."""
        for operation in list(self.history.pending.values()):
            if operation.provider in self.simulators:
                release = self._await_release(operation, NO_EFFECTS)
                self._spawn(self._settle(operation, NO_EFFECTS, release, ()))

    def release(self, payment_id: str | None, code: str | None) -> int:
        """Lets held payments settle and held callbacks go. With a `code`, the payments fail."""
        chosen = [each for each in self._releases if payment_id in (None, each.payment_id)]
        self._releases = [each for each in self._releases if payment_id not in (None, each.payment_id)]
        for release in chosen:
            release.failure_code.set_result(code)
        return len(chosen)

    def plant(self, planting: Planting) -> Operation:
        """Moves money that nobody asked for. Raises ValueError if its provider could not have done so."""
        original = None
        if planting.copy_of:
            original = next(iter(self.history.movements_of(str(planting.copy_of))), None)
            if original is None:
                raise ValueError(f"No money has moved for {planting.copy_of}")
        simulator = self.simulators.get(original.provider if original else planting.provider or "")
        if simulator is None:
            raise ValueError(f"provider is one of {', '.join(self.simulators)}")
        movement = simulator.plant(planting, original)
        movement = movement.model_copy(update={"planted": True, **simulator.settle(movement)._asdict()})
        self.history.operations.append(movement)
        return movement

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._sender.close()

    async def _settle(
        self,
        operation: Operation,
        effects: Effects,
        release: _AwaitedRelease | None,
        first: tuple[Callback, ...],
    ) -> None:
        simulator = self.simulators[operation.provider]
        code = operation.code
        if effects.false_failure:
            untrue = operation.model_copy(update={"state": "failed", "code": effects.false_failure})
            if untrue_callback := simulator.callback(untrue, NO_EFFECTS):
                first = (*first, untrue_callback)
        if first or not operation.hold:
            await self._wait_before_result(effects)
        for callback in first:
            await self._sender.send(callback)
        if release and operation.hold:
            code = await release.wait() or code
        elif effects.settle_after:
            await asyncio.sleep(effects.settle_after)
        outcome = {"state": "failed"} if code else {"state": "paid", **simulator.settle(operation)._asdict()}
        settled = operation.model_copy(update={"at": utc_now(), "code": code, "hold": None, **outcome})
        self.history.operations.append(settled)
        if release:
            await release.wait()
        await self._call_back(simulator.callback(settled, effects), effects)

    async def _wait_before_result(self, effects: Effects) -> None:
        if not effects.callback_early:
            await asyncio.sleep(self.switches.latency_seconds + self.switches.result_seconds)

    async def _call_back(self, callback: Callback | None, effects: Effects) -> None:
        if callback is None or not effects.callback_copies:
            return
        if effects.callback_after:
            await asyncio.sleep(effects.callback_after)
        for _ in range(effects.callback_copies):
            await self._sender.send(callback)

    def _await_release(self, operation: Operation, effects: Effects) -> _AwaitedRelease | None:
        if not (operation.hold or effects.callback_held):
            return None
        self._releases.append(release := _AwaitedRelease(operation.payment_id))
        return release

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


async def _reset_connection(request: web.Request, after_seconds: float) -> None:
    deadline = time.monotonic() + after_seconds
    while request.transport and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(left, 0.25))
    if (transport := request.transport) and not transport.is_closing():
        # A linger time of zero makes the system send a reset instead of an orderly close.
        linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        transport.abort()
