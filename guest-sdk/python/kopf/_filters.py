"""Whether a handler's filters let it run."""

from collections.abc import Callable, Collection, Mapping
from enum import Enum
from typing import Any

from ._causes import Cause
from ._fields import resolve
from ._handlers import CHANGES, Handler

Callback = Callable[..., Any]


class MetaFilterToken(Enum):
    PRESENT = 1
    ABSENT = 2


PRESENT, ABSENT = MetaFilterToken.PRESENT, MetaFilterToken.ABSENT


def not_(fn: Callback) -> Callback:
    return lambda *value, **kwargs: not fn(*value, **kwargs)


def all_(fns: Collection[Callback]) -> Callback:
    return lambda *value, **kwargs: all(fn(*value, **kwargs) for fn in fns)


def any_(fns: Collection[Callback]) -> Callback:
    return lambda *value, **kwargs: any(fn(*value, **kwargs) for fn in fns)


def none_(fns: Collection[Callback]) -> Callback:
    return not_(any_(fns))


def _fits(wanted: Any, value: Any, cause: Cause) -> bool:
    if isinstance(wanted, MetaFilterToken):
        return (value is not None) == (wanted is PRESENT)
    return bool(wanted(value, **cause.arguments_for(wanted)) if callable(wanted) else wanted == value)


def _has_all(wanted: Mapping[str, Any] | None, part: str, cause: Cause) -> bool:
    return all(_fits(one, resolve(cause.raw, ("metadata", part, key)), cause) for key, one in (wanted or {}).items())


def is_for_resource(handler: Handler, cause: Cause) -> bool:
    return handler.selector is None or handler.selector.check(cause.resource)


def concerns(handler: Handler, cause: Cause) -> bool:
    """Whether the object passes the filters, whatever has changed in it."""
    if not handler.has_filters:
        return True
    if not _has_all(handler.labels, "labels", cause) or not _has_all(handler.annotations, "annotations", cause):
        return False
    if handler.field:
        values = (
            cause.values_of(handler.field)[::-1] if handler.kind in CHANGES else [resolve(cause.raw, handler.field)]
        )
        if not any(_fits(PRESENT if handler.value is None else handler.value, value, cause) for value in values):
            return False
    return handler.when is None or bool(handler.when(**cause.arguments_for(handler.when)))


def wants(handler: Handler, cause: Cause) -> bool:
    """Whether the change passes them too."""
    if handler.field and handler.kind in ("update", "field"):
        old, new = cause.values_of(handler.field)
        tests = [(wanted, value) for wanted, value in ((handler.old, old), (handler.new, new)) if wanted is not None]
        # An update that has failed may be half done, so it runs again even if the edit is reverted.
        if (old == new and not cause.is_retried) or not all(_fits(wanted, value, cause) for wanted, value in tests):
            return False
    return concerns(handler, cause)
