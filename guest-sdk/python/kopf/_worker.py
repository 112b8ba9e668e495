"""Stands in for kopf's threads.

Blocking code runs outside the event loop, one job at a time. Whenever a job waits, the loop runs, so `async` handlers,
webhooks and probes go on beside it.
"""

import asyncio
import collections
import contextlib
import contextvars
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kopje import _event_loop
from kopje._host import Call
from kopje._wasi import streams
from kopje._wasi.streams import Stream
from wit_world.imports import runtime

from ._operator import operator

_LONGEST_DAEMON_STEP = 60


@dataclass
class _Job:
    function: Callable[[], Any]
    call: Call
    variables: contextvars.Context
    future: asyncio.Future[tuple[Any, BaseException | None]]
    began: float = 0


_jobs: collections.deque[_Job] = collections.deque()
_running: _Job | None = None
_own_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_plain_wait = streams.wait


def is_lock_held() -> bool:
    """Other code would then find the lock taken, and no thread would ever release it."""
    return any(lock.locked() for lock in _own_locks)


async def run(function: Callable[[], Any]) -> Any:
    """A job that has begun cannot be cancelled, so its caller waits for its end."""
    call = _event_loop.current_call.get(operator.background)
    job = _Job(function, call, contextvars.copy_context(), _event_loop.loop().create_future())
    _jobs.append(job)
    try:
        result, error = await job.future
    except asyncio.CancelledError:
        while job is _running:
            job.future = _event_loop.loop().create_future()
            with contextlib.suppress(asyncio.CancelledError):
                await job.future
        raise
    if error is not None:
        raise error
    return result


def _run_job(job: _Job) -> None:
    global _running
    _running, job.began = job, time.monotonic()
    asyncio._set_running_loop(None)
    job.call.enter()
    outcome: tuple[Any, BaseException | None]
    try:
        outcome = job.variables.run(job.function), None
    except BaseException as error:  # noqa: BLE001 - it is raised where the job is awaited
        outcome = None, error
    _running = None
    operator.background.enter()
    asyncio._set_running_loop(_event_loop.loop())
    if not job.future.done():
        job.future.set_result(outcome)


def _step_loop() -> None:
    loop: Any = _event_loop.loop()
    try:
        loop._run_once()
    except (SystemExit, KeyboardInterrupt):
        logging.getLogger("kopf").exception("a task has tried to exit, which a plugin cannot")


def _may_run_loop() -> bool:
    return _running is not None and asyncio._get_running_loop() is None and not is_lock_held()


def _wait_beside_loop(
    reading: Sequence[Stream], writing: Sequence[Stream], timeout: float | None, is_over: Callable[[], bool]
) -> set[int]:
    assert _running is not None
    job, loop = _running, _event_loop.loop()
    internals: Any = loop
    deadline = None if timeout is None else loop.time() + timeout
    while not is_over():
        selector = internals._selector
        readers, writers = (
            [streams.by_descriptor[one] for one in descriptors if one in streams.by_descriptor]
            for descriptors in (selector._readers, selector._writers)
        )
        wakes = [deadline, 0 if internals._ready else None, *(timer.when() for timer in internals._scheduled[:1])]
        wake = min((time for time in wakes if time is not None), default=None)
        ready = _plain_wait([*reading, *readers], [*writing, *writers], True, wake and wake - loop.time())
        first_writer = len(reading) + len(readers)
        own = {one for one in ready if one < len(reading)}
        own |= {one - len(readers) for one in ready if first_writer <= one < first_writer + len(writing)}
        if own or (deadline is not None and loop.time() >= deadline):
            return own
        _leave_if_stuck(job)
        operator.background.enter()
        asyncio._set_running_loop(loop)
        # With something ready, the loop does not wait.
        loop.call_soon(int)
        _step_loop()
        asyncio._set_running_loop(None)
        job.call.enter()
    return set()


def _leave_if_stuck(job: _Job) -> None:
    """A daemon has no time limit. The host gives one that has ended its instance an instance of its own."""
    if _jobs and time.monotonic() - job.began > _LONGEST_DAEMON_STEP and job.call.cause() == "daemon":
        runtime.explain_trap("the daemon has kept the operator's blocking handlers waiting for a minute; make it async")
        os.abort()


def _wait(reading: Sequence[Stream], writing: Sequence[Stream], notices: bool, timeout: float | None) -> set[int]:
    if timeout == 0 or not _may_run_loop():
        return _plain_wait(reading, writing, notices, timeout)
    return _wait_beside_loop(reading, writing, timeout, bool)


def wait_until(is_over: Callable[[], bool], timeout: float | None) -> bool:
    """For blocking code that waits for something which the event loop does."""
    if _may_run_loop():
        _wait_beside_loop([], [], timeout, is_over)
    elif timeout is None:
        raise RuntimeError("this wait would never end, since a plugin has no other threads; give it a timeout")
    else:
        time.sleep(max(timeout, 0))
    return is_over()


def _wait_for_condition(condition: Any, timeout: float | None = None) -> bool:
    """Events, queues, semaphores and futures all wait here. `notify` releases the waiter."""
    waiter = threading.Lock()
    waiter.acquire()
    condition._waiters.append(waiter)
    saved = condition._release_save()
    try:
        return wait_until(lambda: not waiter.locked(), timeout)
    finally:
        condition._acquire_restore(saved)
        if waiter.locked():
            condition._waiters.remove(waiter)


def _noting_own(make: Callable[[], Any]) -> Callable[[], Any]:
    def make_lock() -> Any:
        lock = make()
        if sys._getframe(1).f_code.co_filename.startswith("/0/"):
            _own_locks.add(lock)
        return lock

    return make_lock


def install() -> None:
    """Must run before the operator's modules do."""
    vars(streams)["wait"] = _wait
    vars(threading).update(Lock=_noting_own(threading.Lock), RLock=_noting_own(threading.RLock))
    threading.Condition.wait = _wait_for_condition  # type: ignore[method-assign,assignment]
    asyncio.set_event_loop(_event_loop.loop())


def serve() -> None:
    """Never returns."""
    loop: Any = _event_loop.loop()
    loop._run_forever_setup()
    while True:
        if _jobs:
            job = _jobs.popleft()
            if not job.future.done():
                _run_job(job)
            if not loop._ready:
                loop.call_soon(int)
        _step_loop()
