"""Calls a handler's function with the arguments that it names, and tells the host what came of it."""

import inspect
import logging
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from . import _registry
from ._context import Context
from ._errors import AdmissionError, IgnoredError, PermanentError, TemporaryError
from ._handler import Handler
from ._host import Call
from ._json import millis, write

_SDK = tuple(os.path.join(os.path.dirname(os.path.dirname(__file__)), name, "") for name in ("kopje", "kopf"))

# Closed for good, since a new name would override a handler's parameter that has a default. `cx` has what comes later.
_ARGUMENTS = frozenset(
    {"body", "spec", "status", "meta", "labels", "annotations", "reference", "name", "namespace", "uid"}
    | {"handler", "reason", "type", "event", "old", "new", "diff", "retry", "started", "runtime", "idempotency_key"}
    | {"param", "subscription_key", "source", "source_reference", "parent", "parent_reference"}
    | {"operation", "subresource", "userinfo", "dryrun", "target_version"}
    | {"cx", "patch", "memo", "store", "stopped", "logger", "warnings"}
)


def check_handlers() -> None:
    for handler in _registry.handlers.values():
        handler.check()
        _argument_names(handler.function)
        if "when" in handler.options:
            _argument_names(handler.options["when"])


@cache
def _argument_names(function: Callable[..., Any]) -> frozenset[str]:
    names: set[str] = set()
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            # Each argument costs a call to the host, and `**_` says that the rest are not wanted.
            names |= set() if parameter.name.startswith("_") else _ARGUMENTS - {"parent"}
        elif parameter.name in _ARGUMENTS or _registry.is_index(parameter.name):
            names.add(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            known = ", ".join(sorted(_ARGUMENTS))
            raise TypeError(f"{function.__name__} takes {parameter.name!r}, which is no index, and none of {known}")
    return frozenset(names)


def _invoke(function: Callable[..., Any], context: Context) -> Any:
    names = _argument_names(function)
    return function(**{n: context.index(n) if _registry.is_index(n) else getattr(context, n) for n in names})


def describe(error: BaseException) -> str:
    """Logs the traceback, and returns one line about it."""
    report = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in report.stack if not frame.filename.startswith(_SDK)]
    report.stack[:] = frames or report.stack
    for line in "".join(report.format()).splitlines():
        logging.getLogger("kopje").error("%s", line)
    own = [frame for frame in frames if frame.filename.startswith("/0/")] or frames
    place = f" ({own[-1].filename.rsplit('/', 1)[-1]}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


@contextmanager
def failures_reported(call: Call) -> Iterator[None]:
    try:
        yield
    except TemporaryError as error:
        call.fail_temporarily(str(error), None if error.delay is None else millis(error.delay))
    except PermanentError as error:
        call.fail_permanently(str(error))
    except IgnoredError as error:
        call.fail_ignored(str(error))
    except AdmissionError as error:
        call.deny(str(error))
    except BaseException as error:  # noqa: BLE001 - whatever escapes would be a trap with no message
        if not call.is_cancelled():
            call.fail(describe(error))


def _is_wanted(handler: Handler, context: Context) -> bool:
    call = context._call
    if context.reason == "predicate":
        call.set_matched(bool(_invoke(handler.options["when"], context)))
        return False
    if handler.field is None or handler.filters_by_field:
        return True
    # An unknown old value passes, as it does in the host, so that no change is missed.
    if context.reason == "update" and call.old_input() is None:
        return True
    return handler.wants(context.reason, context.old, context._narrowed(call.new_input() or call.object()))


def _hand_over(context: Context) -> None:
    context._hand_over()
    for warning in context.warnings:
        context._call.warn_requester(warning)


def _deliver(handler: Handler, context: Context, result: object) -> None:
    call = context._call
    if result is None:
        return
    if context.reason == "index":
        if not isinstance(result, Mapping) or not all(isinstance(key, str) for key in result):
            raise PermanentError("an index handler returns None, or a dict whose keys are strings")
        for key, value in result.items():
            call.add_row(key, write(value))
    elif context.reason == "convert":
        raise PermanentError("a convert handler returns nothing; change the object through patch")
    elif context.reason == "probe":
        call.set_result(write(result))
    elif context.reference and context.operation is None:
        call.patch(write({"status": {handler.id: result}}))


def run(handler: Handler, context: Context) -> None:
    if _is_wanted(handler, context):
        try:
            result = _invoke(handler.function, context)
        finally:
            _hand_over(context)
        _deliver(handler, context, result)


async def run_async(handler: Handler, context: Context) -> None:
    if _is_wanted(handler, context):
        try:
            result = await _invoke(handler.function, context)
        finally:
            _hand_over(context)
        _deliver(handler, context, result)
