"""What the decorators collect: handlers, in registries."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from enum import StrEnum
from typing import Any, NewType

from ._errors import ErrorsMode
from ._fields import FieldPath
from ._resources import Selector

HandlerId = NewType("HandlerId", str)

CHANGES = ("create", "update", "field", "resume", "delete")
ACTIVITIES = ("startup", "login", "cleanup", "probe")
WEBHOOKS = ("validate", "mutate")


class Reason(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RESUME = "resume"
    NOOP = "noop"
    FREE = "free"
    GONE = "gone"


@dataclass(eq=False)
class Handler:
    kind: str
    """Its decorator's name."""
    fn: Callable[..., Any]
    id: str
    selector: Selector | None = None
    param: Any = None
    errors: ErrorsMode | None = None
    timeout: float | None = None
    retries: int | None = None
    backoff: float | None = None
    labels: Mapping[str, Any] | None = None
    annotations: Mapping[str, Any] | None = None
    when: Callable[..., Any] | None = None
    field: FieldPath = ()
    value: Any = None
    old: Any = None
    new: Any = None
    options: dict[str, Any] = dataclass_field(default_factory=dict)
    """Those that only its kind has, if they are given."""

    def __str__(self) -> str:
        nouns = dict.fromkeys(ACTIVITIES, "Activity") | dict.fromkeys(WEBHOOKS, "Webhook")
        return f"{(nouns | {'timer': 'Timer', 'daemon': 'Daemon'}).get(self.kind, 'Handler')} {self.id!r}"

    @property
    def has_filters(self) -> bool:
        return bool(self.labels or self.annotations or self.when or self.field)

    @functools.cached_property
    def is_async(self) -> bool:
        function: Any = self.fn
        while not inspect.iscoroutinefunction(function):
            function = _inner(function)
            if function is None:
                return False
        return True


def _inner(function: Any) -> Any:
    return function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)


def name_of(function: Any) -> str:
    while (inner := _inner(function)) is not None:
        function = inner
    if getattr(function, "__name__", None) == "<lambda>":
        return f"lambda:{function.__code__.co_filename}:{function.__code__.co_firstlineno}"
    if not hasattr(function, "__qualname__"):
        raise ValueError(f"{function!r} has no name; give the handler an id=")
    return str(function.__qualname__)


registries: list["OperatorRegistry"] = []


class OperatorRegistry:
    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        registries.append(self)


_default = OperatorRegistry()


def get_default_registry() -> OperatorRegistry:
    return _default


def set_default_registry(registry: OperatorRegistry) -> None:
    global _default
    _default = registry
