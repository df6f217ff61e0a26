"""Waiting for a condition, in place of sleeping."""

import asyncio
import inspect
import time

_ANYTHING_TRUE = object()


def eventually(check, equals=_ANYTHING_TRUE, *, seconds=60):
    """Calls `check` until it gives something true (or `equals`), and returns that.

    A failed assertion inside `check` means "not yet".
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        try:
            return _judge(check(), equals)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


async def eventually_async(check, equals=_ANYTHING_TRUE, *, seconds=60):
    """The same inside an event loop, where `check` may be async."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while True:
        try:
            value = check()
            return _judge(await value if inspect.isawaitable(value) else value, equals)
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)


def _judge(value, equals):
    if equals is _ANYTHING_TRUE:
        assert value, f"still {value!r}"
    else:
        assert value == equals, f"still {value!r}, not {equals!r}"
    return value
