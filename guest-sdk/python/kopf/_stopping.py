"""What a daemon gets as `stopped`."""

import asyncio
import contextlib
from collections.abc import Generator
from enum import Flag
from typing import Any

from kopje._host import Call


class DaemonStoppingReason(Flag):
    DONE = 1
    FILTERS_MISMATCH = 2
    RESOURCE_DELETED = 4
    OPERATOR_PAUSING = 8
    OPERATOR_EXITING = 16
    DAEMON_SIGNALLED = 32
    DAEMON_CANCELLED = 64
    DAEMON_ABANDONED = 128


_REASONS = {
    "deleted": DaemonStoppingReason.RESOURCE_DELETED,
    "unmatched": DaemonStoppingReason.FILTERS_MISMATCH,
    "paused": DaemonStoppingReason.OPERATOR_PAUSING,
    "standby": DaemonStoppingReason.OPERATOR_PAUSING,
}


class Stopped:
    """True once the daemon is asked to stop. This form is for one that blocks."""

    def __init__(self, call: Call, wait_until: Any) -> None:
        self._call, self._wait_until = call, wait_until
        self._event = asyncio.Event()
        self._reason: DaemonStoppingReason | None = None

    def __bool__(self) -> bool:
        return self.reason is not None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {bool(self)}, reason={self.reason}>"

    @property
    def reason(self) -> DaemonStoppingReason | None:
        # Blocking code may ask before the event loop has heard of it.
        if self._reason is None and (why := self._call.stop_reason()) is not None:
            self._reason = _REASONS.get(why, DaemonStoppingReason.OPERATOR_EXITING)
        return self._reason

    def is_set(self, reason: DaemonStoppingReason | None = None) -> bool:
        return self.reason is not None and (reason is None or reason in self.reason)

    def add_reason(self, reason: DaemonStoppingReason | None = None) -> None:
        self._reason = self.reason | reason if self.reason and reason else self.reason or reason
        self._event.set()

    def wait(self, timeout: float | None = None) -> Any:
        self._wait_until(self.is_set, timeout)
        return self

    async def pause(self, timeout: float | None = None) -> "Stopped":
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        if self._event.is_set():
            # A set event does not yield, and a daemon that ignores the answer would never let others run.
            await asyncio.sleep(0)
        return self


class AsyncStopped(Stopped):
    def wait(self, timeout: float | None = None) -> Any:
        return self.pause(timeout)

    def __await__(self) -> Generator[Any, None, Stopped]:
        return self.pause().__await__()


DaemonStopped = SyncDaemonStopperChecker = AsyncDaemonStopperChecker = Stopped
