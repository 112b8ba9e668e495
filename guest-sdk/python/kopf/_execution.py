"""Runs a handler once, with its sub-handlers, and says by kopf's rules what follows."""

import inspect
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from kopje._dispatch import describe
from kopje._errors import ApiError, refusals
from kopje._json import read, write

from . import _pauses, _worker, lifecycles, on
from ._arguments import names_seen_by
from ._causes import Cause, ChangeCause, Invocation, current
from ._diffs import diff
from ._errors import ErrorsMode, HandlerChildrenRetry, PermanentError, TemporaryError
from ._events import object_log
from ._filters import wants
from ._handlers import WEBHOOKS, Handler
from ._operator import operator

_ARE_IGNORED = ("event", "index")


@dataclass
class Progress:
    """Of one handler at one change. Times are seconds since 1970."""

    retries: int
    started: float
    due: float = 0


@dataclass
class Outcome:
    result: Any = None
    error: BaseException | None = None
    message: str = ""
    delay: float | None = None
    """Until the next attempt. None if there is none."""


def _arguments(handler: Handler, cause: Cause, progress: Progress) -> dict[str, Any]:
    more = {"param": handler.param, "retry": progress.retries}
    seen = names_seen_by(handler.fn)
    if seen is None or not seen.isdisjoint(("started", "runtime")):
        more["started"] = datetime.fromtimestamp(progress.started, UTC)
        more["runtime"] = timedelta(seconds=time.time() - progress.started)
    if handler.field and isinstance(cause, ChangeCause):
        old, new = cause.values_of(handler.field)
        more |= {"old": old, "new": new, "diff": diff(old, new)}
    return cause.arguments_for(handler.fn, **more)


async def _invoke(handler: Handler, cause: Cause, progress: Progress) -> Any:
    invocation = Invocation(handler, cause)
    token = current.set(invocation)
    try:
        function, arguments = handler.fn, _arguments(handler, cause, progress)
        # Someone waits for a webhook or a probe, so it does not queue behind the worker's job.
        if handler.is_async or handler.kind in (*WEBHOOKS, "probe"):
            result = function(**arguments)
        elif pausing := _pauses.pausing(function):
            result = await _pauses.run(pausing(**arguments))
        else:
            result = await _worker.run(partial(function, **arguments))
        if inspect.iscoroutine(result):
            result = await result
        if invocation.subhandlers and not invocation.has_executed:
            await execute()
        return result
    finally:
        current.reset(token)


def _outcome_of(error: BaseException, handler: Handler, progress: Progress) -> Outcome:
    """The wording is kopf's, since alerts on an operator's Events look for it."""
    if isinstance(error, HandlerChildrenRetry):
        return Outcome(error=error, message=f"{handler} has unfinished sub-handlers.", delay=error.delay or 0)
    backoff = operator.settings.execution.default_backoff if handler.backoff is None else handler.backoff
    delay = (error.delay or 0) if isinstance(error, TemporaryError) else backoff
    is_late = handler.timeout is not None and time.time() - progress.started + delay >= handler.timeout
    is_last = handler.retries is not None and progress.retries + 1 >= handler.retries
    will_retry, mode = not is_late and not is_last, errors_mode(handler)
    if isinstance(error, TemporaryError):
        limit = f"time out after {handler.timeout} seconds" if is_late else f"exceed {handler.retries} retries"
        how = "temporarily" if will_retry else f"temporarily but will {limit}"
    elif isinstance(error, PermanentError):
        how, will_retry = "permanently", False
    elif mode is not ErrorsMode.TEMPORARY:
        how, will_retry = (
            f"with an exception and will {'ignore it' if mode is ErrorsMode.IGNORED else 'stop now'}",
            False,
        )
    else:
        limit = f"time out in {handler.timeout} seconds" if is_late else f"exceed {handler.retries} retries"
        sequel = f"try again in {backoff} seconds" if will_retry else f"stop now (it would {limit} on the next attempt)"
        how = f"with an exception and will {sequel}"
    message = f"{handler} failed {how}: {str(error) or repr(error)}"
    return Outcome(error=error, message=message, delay=delay if will_retry else None)


def errors_mode(handler: Handler) -> ErrorsMode:
    default = ErrorsMode.PERMANENT if handler.kind in WEBHOOKS else ErrorsMode.TEMPORARY
    return handler.errors or (ErrorsMode.IGNORED if handler.kind in _ARE_IGNORED else default)


def _tell_loggers(handler: Handler, cause: Cause, outcome: Outcome) -> None:
    """For Events and for the operator's own log handlers. The host logs each outcome itself."""
    is_heard = operator.settings.posting.loggers or len(object_log.handlers) > 1
    if is_heard and handler.kind != "index" and not isinstance(outcome.error, HandlerChildrenRetry):
        trace = None if isinstance(outcome.error, TemporaryError | PermanentError) else outcome.error
        level = logging.INFO if outcome.error is None else logging.ERROR
        cause.logger.log(level, outcome.message or f"{handler} succeeded.", exc_info=trace, extra={"is_outcome": True})


async def attempt(handler: Handler, cause: Cause, progress: Progress) -> Outcome:
    runtime = time.time() - progress.started
    if handler.timeout is not None and progress.retries and runtime >= handler.timeout:
        outcome = Outcome(
            error=PermanentError(), message=f"{handler} has timed out after {timedelta(seconds=runtime)}."
        )
    elif handler.retries is not None and progress.retries >= handler.retries:
        outcome = Outcome(error=PermanentError(), message=f"{handler} has exceeded {progress.retries} retries.")
    else:
        try:
            outcome = Outcome(await _invoke(handler, cause, progress))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - kopf's rules say what becomes of it
            outcome = _outcome_of(error, handler, progress)
    _tell_loggers(handler, cause, outcome)
    if outcome.error is not None and not isinstance(outcome.error, TemporaryError | PermanentError):
        outcome.message += f" [{describe(outcome.error).rpartition('(')[2].rstrip(')')}]"
    return outcome


def deliver(handler: Handler, cause: Cause, result: Any) -> None:
    """Puts a result into status, under the handler's id."""
    if isinstance(result, Mapping):
        cause.patch.status.setdefault(handler.id, {}).update(result)
    elif result is not None:
        cause.patch.status[handler.id] = result


class _Steps:
    """Sub-handlers' progress, as the steps of the call. What does not fit the record stays in memory."""

    def __init__(self, cause: Cause) -> None:
        self._cause, self._key = cause, ("steps", cause.call.idempotency_key(), hash(repr(getattr(cause, "new", 0))))

    def read(self, name: str) -> Progress | None:
        """None once it has finished."""
        saved = self._cause.memory.notes.get(self._key, {}).get(name) or read(self._cause.call.step(name))
        return None if saved is True else Progress(*saved) if saved else Progress(0, time.time())

    def write(self, name: str, progress: Progress | None) -> None:
        saved = progress is None or [progress.retries, round(progress.started, 3), round(progress.due, 3)]
        try:
            with refusals():
                self._cause.call.finish_step(name, write(saved))
        except ApiError:
            self._cause.memory.notes.setdefault(self._key, {})[name] = saved


async def execute(
    *,
    fns: Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] | None = None,
    handlers: Iterable[Handler] | None = None,
    registry: Any = None,
    lifecycle: lifecycles.Lifecycle | None = None,
    cause: object = None,
) -> None:
    """Runs sub-handlers. Unless all of them have then finished, it raises, and the parent is called again."""
    parent = current.get()
    if sum(given is not None for given in (fns, handlers, registry)) > 1:
        raise TypeError("give only one of fns, handlers and registry")
    if fns is not None:
        count = len(parent.subhandlers)
        for name, function in fns.items() if isinstance(fns, Mapping) else ((None, one) for one in fns):
            on.register(function, id=name)
        chosen, parent.subhandlers = parent.subhandlers[count:], parent.subhandlers[:count]
    elif handlers is not None or registry is not None:
        chosen = [replace(one, selector=None) for one in (registry.handlers if handlers is None else handlers)]
    elif parent.has_executed:
        return
    else:
        chosen, parent.has_executed = parent.subhandlers, True
    await _run_subhandlers(chosen, parent.cause, lifecycle or lifecycles.get_default_lifecycle())


async def _run_subhandlers(handlers: list[Handler], cause: Cause, lifecycle: lifecycles.Lifecycle) -> None:
    steps = _Steps(cause)
    wanted = {handler.id: handler for handler in handlers if wants(handler, cause)}
    state = {name: progress for name in wanted if (progress := steps.read(name))}
    due = [wanted[name] for name, progress in state.items() if progress.due <= time.time()]
    for handler in lifecycle(due, state=state, **cause.arguments_for(lifecycle)) if due else ():
        progress = state[handler.id]
        outcome = await attempt(handler, cause, progress)
        deliver(handler, cause, outcome.result)
        if outcome.error is not None and not isinstance(outcome.error, HandlerChildrenRetry):
            logging.getLogger("kopf").warning("%s", outcome.message)
        if outcome.delay is None:
            del state[handler.id]
        else:
            state[handler.id] = Progress(progress.retries + 1, progress.started, time.time() + outcome.delay)
        steps.write(handler.id, state.get(handler.id))
    if state:
        raise HandlerChildrenRetry(delay=max(0, min(progress.due for progress in state.values()) - time.time()))
