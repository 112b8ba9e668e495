"""Takes the host's calls, and runs each as a task."""

import asyncio
import contextvars
from functools import partial

from kopje import _dispatch, _event_loop, _registry
from kopje._context import Context
from kopje._host import Call

from . import _activities, _handling, _worker
from ._handlers import WEBHOOKS
from ._operator import operator
from ._units import Unit

units: dict[str, Unit] = {}


class _Task:
    def __init__(self, call: Call, variables: contextvars.Context) -> None:
        self._call, self._id = call, call.id()
        self._has_begun = False
        self._daemon: _handling.Daemon | None = None
        self._task = _event_loop.loop().create_task(self._run(), context=variables)
        _event_loop.running[self._id] = self

    async def _run(self) -> None:
        self._has_begun = True
        try:
            with _dispatch.failures_reported(self._call):
                if not self._call.is_cancelled():
                    await self._dispatch(self._call)
        finally:
            del _event_loop.running[self._id]
            self._call.finish()

    async def _dispatch(self, call: Call) -> None:
        unit, trigger = units.get(call.handler()), call.cause()
        if unit is None:
            handler = _registry.handlers[call.handler()]
            await _worker.run(partial(_dispatch.run, handler, Context(call, handler.field)))
        elif trigger == "predicate":
            _handling.predicate(call, unit)
        elif unit.kind in ("change", "delete", "deleted field"):
            await _handling.change(call, unit, trigger)
        elif unit.kind == "daemon":
            await self._run_daemon(call, unit)
        elif unit.kind in WEBHOOKS:
            await _handling.admit(call, unit)
        elif unit.kind in ("event", "timer", "index"):
            await getattr(_handling, unit.kind)(call, unit)
        elif unit.kind == "probe":
            await _activities.probe(call, unit)
        elif unit.kind == "discovery":
            _activities.follow_discovery(call, units.values())
        elif unit.kind != "finalizer":
            await (_activities.start if unit.kind == "startup" else _activities.clean_up)(call)

    async def _run_daemon(self, call: Call, unit: Unit) -> None:
        if call.stop_reason() is not None:
            return
        self._daemon = _handling.Daemon(call, unit)
        try:
            await self._daemon.run()
        except asyncio.CancelledError:
            if call.stop_reason() is None:
                raise

    def take_notice(self) -> None:
        if self._daemon is not None:
            self._daemon.stop(self._task)
        # A task that is cancelled before its first step would never reach its `finally`.
        if self._has_begun and self._call.is_cancelled():
            self._task.cancel()


def _start(call: Call, variables: contextvars.Context) -> None:
    (_event_loop.AsyncCall if _registry.is_async(call.handler()) else _Task)(call, variables)


def serve(background: Call) -> None:
    """Never returns."""
    operator.background = background
    _event_loop.take_calls_with(_start, background)
    _worker.serve()
