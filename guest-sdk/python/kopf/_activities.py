"""The calls for the operator as a whole: its start, its end, its probes, and the resources that its functions choose."""

import asyncio
import logging
import time
from collections.abc import Iterable

from kopje._errors import ApiError, refusals
from kopje._host import Call
from kopje._json import read, write

from . import _login
from ._causes import ActivityCause
from ._errors import ErrorsMode, PermanentError, TemporaryError
from ._execution import Outcome, Progress, attempt, errors_mode
from ._handlers import WEBHOOKS, Handler
from ._operator import operator
from ._resources import discovered, host_name
from ._settings import without_effect
from ._units import Unit, path_text, subscription_of, watchable

_LONGEST_START = 300
_LONGEST_CLEANUP = 5

log = logging.getLogger("kopf")
_last_catalog = ""


def _has_failed(handler: Handler, outcome: Outcome) -> bool:
    is_deliberate = isinstance(outcome.error, TemporaryError | PermanentError)
    return outcome.error is not None and (is_deliberate or errors_mode(handler) is not ErrorsMode.IGNORED)


async def _run_all(call: Call, kind: str, longest: float) -> list[Outcome]:
    """Retries the handlers of an activity for at most this long, and returns their failures."""
    cause, began = ActivityCause(call, kind), time.time()
    unique = {(handler.fn, handler.id): handler for handler in operator.handlers if handler.kind == kind}
    state = {handler: Progress(0, began) for handler in unique.values()}
    failures = []
    while state:
        handler = min(state, key=lambda one: state[one].due)
        progress = state.pop(handler)
        await asyncio.sleep(progress.due - time.time())
        outcome = await attempt(handler, cause, progress)
        # A surprise is not waited out, so that it shows as the reason why the plugin does not start.
        is_planned = isinstance(outcome.error, TemporaryError) or handler.backoff is not None or handler.retries
        if outcome.delay is not None and is_planned and time.time() + outcome.delay - began <= longest:
            log.warning("%s", outcome.message)
            state[handler] = Progress(progress.retries + 1, began, time.time() + outcome.delay)
        elif _has_failed(handler, outcome):
            failures.append(outcome)
    return failures


def _for_host() -> dict[str, object]:
    persistence, watching = operator.settings.persistence, operator.settings.watching
    if watching.shard_selectors or any(
        callable(one.name) for one in [*watching.label_selectors, *watching.field_selectors]
    ):
        raise ValueError("settings.watching has a shard selector, or one for a function; split by namespace or label")
    state = {
        "finalizer": persistence.finalizer,
        "diffBase": persistence.diffbase_storage.places(),
        "progress": persistence.progress_storage.places(),
        "fields": [(selector.host_name, path_text(path)) for selector, path in operator.fields if watchable(path)],
    }
    selectors = [(one.host_name, labels, "") for one, labels in watching.label_selectors.items()]
    selectors += [(one.host_name, "", fields) for one, fields in watching.field_selectors.items()]
    return {"state": state, "selectors": selectors}


async def start(call: Call) -> None:
    for failure in await _run_all(call, "startup", _LONGEST_START):
        if failure.delay is None:
            return call.fail_permanently(failure.message)
        return call.fail(failure.message)
    await _login.login_via_async_client()
    _login.login_via_client()
    for failure in await _run_all(call, "login", 0):
        log.warning("%s That does not matter, since the host has the credentials.", failure.message)
    if unused := without_effect(operator.settings):
        log.info("These settings mean nothing here: %s", ", ".join(unused))
    if limit := operator.settings.queueing.worker_limit:
        operator.workers = asyncio.Semaphore(limit)
    call.set_kopf_settings(write(_for_host()))


async def clean_up(call: Call) -> None:
    for failure in await _run_all(call, "cleanup", _LONGEST_CLEANUP):
        call.fail(failure.message)


async def probe(call: Call, unit: Unit) -> None:
    for handler in unit.handlers:
        outcome = await attempt(handler, ActivityCause(call, "probe"), Progress(0, time.time()))
        if _has_failed(handler, outcome):
            call.fail(outcome.message)
        elif outcome.result is not None:
            call.set_result(write(outcome.result))


def follow_discovery(call: Call, units: Iterable[Unit]) -> None:
    """Subscribes to the resources that the operator's functions choose, and unsubscribes from the others."""
    global _last_catalog
    if (catalog := call.resources(True)) == _last_catalog:
        return
    resources = [one for one in map(discovered, read(catalog)) if {"list", "watch"} <= set(one.verbs)]
    for unit in units:
        if unit.kind in WEBHOOKS or not any(callable(one.name) for one in unit.selectors):
            continue
        for resource in resources:
            key = f"{unit.id}/{host_name(resource)}"[-253:]
            choosing = [one for one in unit.selectors if one.check(resource)]
            # One that is also named has its subscription already.
            if not choosing or not all(callable(one.name) for one in choosing):
                call.unsubscribe(key)
                continue
            try:
                with refusals():
                    call.subscribe(key, subscription_of(unit, [host_name(resource)]))
            except ApiError as error:
                log.warning("%s does not get %r: %s", unit.handlers[0], resource, error)
    _last_catalog = catalog
