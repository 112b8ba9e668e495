"""The calls for one object: which of a unit's handlers runs, and what the host is told."""

import asyncio
import contextlib
import logging
import time

from kopje._host import Call
from kopje._json import millis

from . import _indexes, _worker
from ._causes import AdmissionCause, Cause, ChangeCause, DaemonCause, EventCause, LocalCause
from ._errors import AdmissionError, ErrorsMode, HandlerChildrenRetry, PermanentError, TemporaryError
from ._execution import Outcome, Progress, attempt, deliver, errors_mode
from ._filters import concerns, is_for_resource, wants
from ._handlers import CHANGES, Handler, Reason
from ._operator import operator
from ._stopping import AsyncStopped, DaemonStoppingReason, Stopped
from ._units import LONGEST_GRACE, Unit
from ._writing import hand_over

_EXIT_WAIT = 5
# A daemon that waits for `stopped` gets this many turns of the event loop to end by itself.
_TURNS_TO_EXIT = 10
# The share of its grace after which a daemon is ended here, before the host ends its whole instance.
_BEFORE_DEADLINE = 0.9
_MOST_VERDICTS = 32
_KINDS = {
    "create": ("create", "field"),
    "update": ("update", "field"),
    "resume": ("resume",),
    "delete": ("delete", "field"),
}

_verdicts: dict[object, bool] = {}


def _of_resource(unit: Unit, cause: Cause) -> list[Handler]:
    """With one named selector, the host has chosen the resource already."""
    selectors = unit.selectors
    if len(selectors) == 1 and not callable(selectors[0].name):
        return unit.handlers
    return [handler for handler in unit.handlers if is_for_resource(handler, cause)]


def _progress(call: Call) -> Progress:
    return Progress(call.attempt() - 1, call.started() / 1000)


def _report(call: Call, outcome: Outcome) -> None:
    if outcome.error is None:
        return
    if outcome.delay is None:
        # In kopf, a handler that has failed for good has finished.
        call.fail_ignored(outcome.message)
    elif isinstance(outcome.error, HandlerChildrenRetry):
        call.postpone(outcome.message, millis(outcome.delay))
    else:
        call.fail_temporarily(outcome.message, millis(outcome.delay))


async def _run(handler: Handler, cause: Cause, progress: Progress) -> None:
    cause.call.set_matched(True)
    try:
        outcome = await attempt(handler, cause, progress)
        deliver(handler, cause, outcome.result)
    finally:
        hand_over(cause)
    _report(cause.call, outcome)


async def _run_as_worker(handler: Handler, cause: Cause) -> None:
    async with operator.workers or contextlib.nullcontext():
        await _run(handler, cause, _progress(cause.call))


def predicate(call: Call, unit: Unit) -> None:
    is_change = unit.kind in ("change", "delete")
    cause = ChangeCause(call, "predicate", ()) if is_change else Cause(call)
    if unit.kind != "change":
        return call.set_matched(_first(unit, cause) is not None)
    # Every change handler of the resource is asked in turn, and the answer is the same for all.
    asked = call.object(), call.old_input()
    if asked not in _verdicts:
        if len(_verdicts) == _MOST_VERDICTS:
            del _verdicts[next(iter(_verdicts))]
        handlers = (one for one in operator.handlers if one.kind in CHANGES and is_for_resource(one, cause))
        _verdicts[asked] = any(concerns(handler, cause) for handler in handlers)
    call.set_matched(_verdicts[asked])


def _is_resumed_otherwise(handler: Handler, cause: ChangeCause) -> bool:
    """Whether the same function is about to run for the change that was missed, or must not run on a deletion."""
    if cause.reason is Reason.DELETE and not handler.options.get("deleted"):
        return True
    same = [one for one in operator.handlers if one.fn is handler.fn and one.id == handler.id and one is not handler]
    kinds = () if cause.reason is Reason.RESUME else _KINDS[cause.reason]
    return any(one.kind in kinds and is_for_resource(one, cause) and wants(one, cause) for one in same)


def _has_nothing_new(cause: ChangeCause, unit: Unit) -> bool:
    """Whether the operator's storages see no change where the host has seen one."""
    if cause.trigger == "create":
        storage = operator.settings.persistence.diffbase_storage
        # The host cannot read a storage of the operator's own.
        return not type(storage).__module__.startswith("kopf.") and storage.fetch(body=cause.body) is not None
    if cause.trigger == "update":
        return not cause.is_retried and cause.old == cause.new
    # kopf sees a deletion only while a finalizer of its own holds the object.
    finalizers = cause.meta.get("finalizers", ()) if unit.kind == "deleted field" else ["kopje.dev/"]
    return cause.trigger == "delete" and not any(name.startswith("kopje.dev/") for name in finalizers)


async def change(call: Call, unit: Unit, trigger: str) -> None:
    cause = ChangeCause(call, trigger, unit.input_field)
    handlers = [handler for handler in _of_resource(unit, cause) if handler.kind in _KINDS[trigger]]
    if not handlers or _has_nothing_new(cause, unit):
        return
    handler = next((handler for handler in handlers if wants(handler, cause)), None)
    if handler is not None and not (trigger == "resume" and _is_resumed_otherwise(handler, cause)):
        await _run_as_worker(handler, cause)


def _first(unit: Unit, cause: Cause) -> Handler | None:
    return next((handler for handler in _of_resource(unit, cause) if concerns(handler, cause)), None)


async def event(call: Call, unit: Unit) -> None:
    cause = EventCause(call)
    if handler := _first(unit, cause):
        await _run_as_worker(handler, cause)


def _own_delay(handler: Handler, cause: Cause) -> float:
    """The initial delay, if a function gives it and this instance has not waited for it yet."""
    delay = handler.options.get("initial_delay")
    if not callable(delay) or ("delayed", handler) in cause.memory.notes:
        return 0
    cause.memory.notes["delayed", handler] = True
    return float(delay(**cause.arguments_for(delay, param=handler.param)) or 0)


async def timer(call: Call, unit: Unit) -> None:
    cause = Cause(call)
    if handler := _first(unit, cause):
        if delay := _own_delay(handler, cause):
            call.finish_step("delay", "true")
            return call.postpone(f"{handler} waits for its initial delay.", millis(delay))
        progress = _progress(call)
        if progress.retries and call.step("delay"):
            progress = Progress(progress.retries - 1, time.time() if progress.retries == 1 else progress.started)
        await _run(handler, cause, progress)


class Daemon:
    def __init__(self, call: Call, unit: Unit) -> None:
        self._cause = DaemonCause(call)
        self._handler = _first(unit, self._cause)
        is_async = self._handler is not None and self._handler.is_async
        self._stopped = self._cause.stopped = (AsyncStopped if is_async else Stopped)(call, _worker.wait_until)

    async def run(self) -> None:
        if self._handler is not None:
            if (delay := _own_delay(self._handler, self._cause)) and await self._stopped.pause(delay):
                return
            try:
                await _run(self._handler, self._cause, _progress(self._cause.call))
            finally:
                self._stopped.add_reason(DaemonStoppingReason.DONE)

    def stop(self, task: asyncio.Task[None]) -> None:
        """As in kopf, it is cancelled only if it has a timeout for that, or if the operator is stopping."""
        self._stopped.add_reason()
        options = self._handler.options if self._handler else {}
        waits = [options.get("cancellation_backoff", 0)] if "cancellation_timeout" in options else []
        if waits and self._handler and not self._handler.is_async:
            # kopf cannot interrupt a thread, and gives it up only at the timeout.
            waits = [min(waits[0] + options["cancellation_timeout"], LONGEST_GRACE) * _BEFORE_DEADLINE]
        is_own = self._stopped.reason in (DaemonStoppingReason.RESOURCE_DELETED, DaemonStoppingReason.FILTERS_MISMATCH)
        if waits or not is_own:
            task.get_loop().call_later(min(waits + [_EXIT_WAIT] * (not is_own)), self._cancel, task)

    def _cancel(self, task: asyncio.Task[None], turns: int = _TURNS_TO_EXIT) -> None:
        if turns:
            task.get_loop().call_soon(self._cancel, task, turns - 1)
        elif task.cancel():
            self._stopped.add_reason(DaemonStoppingReason.DAEMON_CANCELLED)


async def index(call: Call, unit: Unit) -> None:
    """A failure is never retried. It keeps the object out of the index, for a time or for good."""
    cause = LocalCause(call)
    handler = _first(unit, cause)
    if handler is None:
        return
    key = ("index", handler)
    progress = cause.memory.notes.get(key) or Progress(0, time.time())
    if progress.due > time.time():
        return
    outcome = await attempt(handler, cause, progress)
    is_deliberate = isinstance(outcome.error, TemporaryError | PermanentError)
    if outcome.error is not None:
        logging.getLogger("kopf").warning("%s", outcome.message)
    if outcome.error is not None and (is_deliberate or errors_mode(handler) is not ErrorsMode.IGNORED):
        due = float("inf") if outcome.delay is None else time.time() + outcome.delay
        cause.memory.notes[key] = Progress(progress.retries + 1, progress.started, due)
        return
    cause.memory.notes.pop(key, None)
    if outcome.result is None:
        call.keep_rows()
    else:
        _indexes.set_rows(cause, handler.id, outcome.result)


async def admit(call: Call, unit: Unit) -> None:
    cause = AdmissionCause(call)
    if handler := _first(unit, cause):
        error = (await attempt(handler, cause, Progress(0, time.time()))).error
        for warning in cause.warnings:
            call.warn_requester(str(warning))
        if error is not None:
            code = error.code if isinstance(error, AdmissionError) else None
            call.deny_with_code(str(error) or repr(error), code or 500)
        elif unit.kind == "mutate":
            hand_over(cause)
