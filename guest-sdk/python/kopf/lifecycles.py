"""Choose which of the sub-handlers that are due run in one call of their parent."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Lifecycle = Callable[..., Sequence[Any]]


def all_at_once(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers


def one_by_one(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers[:1]


def randomized(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return shuffled(handlers)[:1]


def shuffled(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return random.sample(handlers, len(handlers))


def asap(handlers: Sequence[Any], *, state: Mapping[str, Any], **_: Any) -> Sequence[Any]:
    """The first of those with the fewest attempts."""
    return sorted(handlers, key=lambda handler: state[handler.id].retries)[:1]


_default: Lifecycle = asap


def get_default_lifecycle() -> Lifecycle:
    return _default


def set_default_lifecycle(lifecycle: Lifecycle | None) -> None:
    global _default
    _default = lifecycle or asap
