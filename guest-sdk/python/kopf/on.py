"""The decorators that make a function a handler."""

from collections.abc import Callable
from typing import Any, TypeVar

from ._causes import current
from ._fields import parse_field
from ._handlers import CHANGES, Handler, get_default_registry, name_of
from ._resources import KEYWORDS, Selector

Function = TypeVar("Function", bound=Callable[..., Any])

_RETRIES = ("errors", "timeout", "retries", "backoff")
_FILTERS = ("labels", "annotations", "when", "field", "value")
_OF_CHANGE = (*KEYWORDS, *_FILTERS, *_RETRIES)
_OF_WEBHOOK = ("operation", "operations", "subresource", "persistent", "side_effects", "ignore_failures")
_CANCELLATION = ("cancellation_backoff", "cancellation_timeout", "cancellation_polling")


def refuse_unknown(kind: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    if unknown := sorted(options.keys() - {"id", "param", *known}):
        raise TypeError(f"{kind}() has no option {unknown[0]!r}; it has id, param, {', '.join(known)}")


def _handler(kind: str, function: Callable[..., Any], options: dict[str, Any], prefix: str = "") -> Handler:
    given = {name: value for name, value in options.items() if value is not None}
    path = parse_field(given.pop("field", None))
    tests = given.keys() & {"value", "old", "new"}
    if (tests and not path) or ("value" in tests and len(tests) > 1):
        raise TypeError("value=, old= and new= need a field=, and value= excludes the other two")
    if any(wanted is None for part in ("labels", "annotations") for wanted in given.get(part, {}).values()):
        raise ValueError("None is no filter for a label or an annotation; use kopf.PRESENT or kopf.ABSENT")
    suffix = f"/{'.'.join(path)}" if path and kind != "index" and not prefix else ""
    identifier = f"{prefix}{given.pop('id') if 'id' in given else name_of(function)}{suffix}"
    shared = {name: given.pop(name) for name in list(given) if name in Handler.__dataclass_fields__}
    return Handler(kind, function, identifier, field=path, options=given, **shared)


class _Decorator:
    def __init__(self, kind: str, *known: str) -> None:
        self._kind, self._known = kind, (*known, "registry")

    def __call__(self, *resource: Any, **options: Any) -> Callable[[Function], Function]:
        refuse_unknown(self._kind, options, self._known)
        if "group" in self._known:
            options["selector"] = Selector(*resource, **{key: options.pop(key, None) for key in KEYWORDS})
        elif resource:
            raise TypeError(f"@kopf.on.{self._kind}() needs its brackets, and takes no resource")
        if self._kind == "field" and not options.get("field"):
            raise TypeError("@kopf.on.field() needs a field=")
        registry = options.pop("registry", None) or get_default_registry()

        def decorate(function: Function) -> Function:
            registry.handlers.append(_handler(self._kind, function, options))
            return function

        return decorate


startup = _Decorator("startup", *_RETRIES)
cleanup = _Decorator("cleanup", *_RETRIES)
login = _Decorator("login", *_RETRIES)
probe = _Decorator("probe", *_RETRIES)
validate = _Decorator("validate", *KEYWORDS, *_FILTERS, *_OF_WEBHOOK)
mutate = _Decorator("mutate", *KEYWORDS, *_FILTERS, *_OF_WEBHOOK)
resume = _Decorator("resume", *_OF_CHANGE, "deleted")
create = _Decorator("create", *_OF_CHANGE)
update = _Decorator("update", *_OF_CHANGE, "old", "new")
delete = _Decorator("delete", *_OF_CHANGE, "optional")
field = _Decorator("field", *_OF_CHANGE, "old", "new")
index = _Decorator("index", *_OF_CHANGE)
event = _Decorator("event", *KEYWORDS, *_FILTERS)
daemon = _Decorator("daemon", *_OF_CHANGE, "initial_delay", *_CANCELLATION)
timer = _Decorator("timer", *_OF_CHANGE, "initial_delay", "interval", "sharp", "idle")


def subhandler(**options: Any) -> Callable[[Function], Function]:
    """Inside a change handler, makes a function a part of it that is retried on its own."""
    refuse_unknown("subhandler", options, (*_RETRIES, *_FILTERS, "old", "new"))
    parent = current.get(None)
    if parent is None or parent.handler.kind not in CHANGES:
        raise TypeError("a sub-handler belongs inside a create, update, delete, resume or field handler")

    def decorate(function: Function) -> Function:
        parent.subhandlers.append(_handler(parent.handler.kind, function, options, f"{parent.handler.id}/"))
        return function

    return decorate


def register(fn: Function, **options: Any) -> Function:
    return subhandler(**options)(fn)
