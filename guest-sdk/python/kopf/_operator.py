"""What all of an instance's calls share, and what it remembers of each object."""

import asyncio
import copy
import time
from dataclasses import dataclass, field
from typing import Any

from kopje._host import Call

from ._fields import FieldPath
from ._handlers import Handler, OperatorRegistry
from ._resources import Selector
from ._settings import OperatorSettings

_SWEEP_INTERVAL = 60


class Memo(dict[Any, Any]):
    """Its keys also work as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None

    def __delattr__(self, key: str) -> None:
        if key not in self:
            raise AttributeError(key)
        del self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        self[key] = value

    def __copy__(self) -> "Memo":
        return type(self)(self)


@dataclass(slots=True)
class Memory:
    memo: Any
    notes: dict[Any, Any] = field(default_factory=dict)
    """This package's own."""


class Operator:
    background: Call
    """It stands for the instance, once that serves."""

    def __init__(self) -> None:
        self.registry: OperatorRegistry | None = None
        self.settings = OperatorSettings()
        self.memo: Any = Memo()
        self.handlers: list[Handler] = []
        self.fields: list[tuple[Selector, FieldPath]] = []
        """Those that its handlers name outside the essence. kopf adds them to it."""
        self.indexes: dict[str, Any] = {}
        self.workers: asyncio.Semaphore | None = None
        self.reads_own_state = False
        """Whether its code looks for kopf's last handled configuration."""
        self.memories: dict[str, Memory] = {}
        self._next_sweep = 0.0

    def recall(self, uid: str) -> Memory:
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_INTERVAL
            for gone in self.background.forgotten(list(self.memories)):
                del self.memories[gone]
        if uid not in self.memories:
            self.memories[uid] = Memory(copy.copy(self.memo))
        return self.memories[uid]


operator = Operator()
