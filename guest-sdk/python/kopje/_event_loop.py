"""Runs `async` handlers: one call to its end, or in a resident instance all calls at once."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from . import _dispatch, _registry
from ._context import AsyncStopped, Context
from ._host import Call
from ._wasi.selecting import NOTICES

current_call: contextvars.ContextVar[Call] = contextvars.ContextVar("call")
_Start = Callable[[Call, contextvars.Context], None]


class _Running(Protocol):
    def take_notice(self) -> None: ...


running: dict[int, _Running] = {}


class AsyncCall:
    def __init__(self, call: Call, variables: contextvars.Context) -> None:
        self._call, self._id = call, call.id()
        self._stop = asyncio.Event()
        self._has_begun = False
        self.task = loop().create_task(self._run(), context=variables)
        running[self._id] = self

    async def _run(self) -> None:
        self._has_begun = True
        try:
            with _dispatch.failures_reported(self._call):
                if not self._call.is_cancelled():
                    handler = _registry.handlers[self._call.handler()]
                    context = Context(self._call, handler.field)
                    context.stopped = AsyncStopped(context, self._pause)
                    await _dispatch.run_async(handler, context)
        finally:
            del running[self._id]
            self._call.finish()

    async def _pause(self, seconds: float | None) -> None:
        while not self._call.flush() and not self._stop.is_set():
            await asyncio.sleep(0.02)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stop.wait()
        # A set event does not yield, and a handler that ignores the answer would never let others run.
        await asyncio.sleep(0)

    def take_notice(self) -> None:
        self._stop.set()
        # A task that is cancelled before its first step would never reach its `finally`.
        if self._has_begun and self._call.is_cancelled():
            self.task.cancel()


@cache
def loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _take_notices(call: Call) -> None:
    while (identifier := call.next_notice()) is not None:
        if identifier in running:
            running[identifier].take_notice()


def run_alone(call: Call) -> None:
    """The tasks that the handler leaves behind end with it, as under `asyncio.run`."""
    loop().add_reader(NOTICES, _take_notices, call)
    try:
        loop().run_until_complete(AsyncCall(call, contextvars.copy_context()).task)
        if tasks := asyncio.all_tasks(loop()):
            for task in tasks:
                task.cancel()
            loop().run_until_complete(asyncio.wait(tasks))
    finally:
        loop().remove_reader(NOTICES)


def _run_blocking(call: Call) -> None:
    # It may run a loop of its own.
    asyncio._set_running_loop(None)
    with _dispatch.failures_reported(call):
        handler = _registry.handlers[call.handler()]
        _dispatch.run(handler, Context(call, handler.field))
    asyncio._set_running_loop(loop())
    call.finish()


def _start(call: Call, variables: contextvars.Context) -> None:
    if _registry.is_async(call.handler()):
        AsyncCall(call, variables)
    else:
        loop().call_soon(_run_blocking, call, context=variables)


def _take_calls(start: _Start, background: Call) -> None:
    while (call := background.next_call()) is not None:
        variables = contextvars.copy_context()
        variables.run(current_call.set, call)
        start(call, variables)
    _take_notices(background)


def _entering_calls(run: Callable[[Any], None], background: Call) -> Callable[[Any], None]:
    """Tells the host whose code each step of the loop is."""

    def run_step(handle: Any) -> None:
        call = handle._context.get(current_call)
        if call is None or handle._loop is not loop():
            return run(handle)
        call.enter()
        try:
            run(handle)
        finally:
            background.enter()

    return run_step


def take_calls_with(start: _Start, background: Call) -> None:
    asyncio.Handle._run = _entering_calls(asyncio.Handle._run, background)  # type: ignore[method-assign,assignment]
    loop().add_reader(NOTICES, _take_calls, start, background)


def serve(background: Call) -> None:
    """Never returns. The host drops the instance when its version ends."""
    take_calls_with(_start, background)
    while True:
        try:
            loop().run_forever()
        except (SystemExit, KeyboardInterrupt):
            logging.getLogger("kopje").exception("a task has tried to exit, which a plugin cannot")
