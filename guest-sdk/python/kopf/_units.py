"""Turns kopf's handlers into the host's. A *unit* is one of the host's, with the decorators that it stands for."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import kopje
from kopje._filters import subscription
from kopje._host import Handler as Declared
from kopje._host import Registry, Subscription
from kopje._json import millis, write

from . import _pauses
from ._fields import FieldPath
from ._filters import ABSENT, PRESENT
from ._handlers import ACTIVITIES, CHANGES, WEBHOOKS, Handler
from ._operator import operator
from ._resources import Selector

LONGEST_GRACE = 300
_ONCE = 100 * 365 * 86400
_SHORTEST_INTERVAL = 0.01
_DISCOVERY_INTERVAL = 5
_WATCHABLE_METADATA = {"labels", "annotations", "ownerReferences", "name", "namespace", "uid"}
_WATCHABLE_METADATA |= {"creationTimestamp", "deletionTimestamp"}
# A `resume` has `create` too, so that it has a record from which to tell that an object is not new.
_TRIGGERS = {"field": ["create", "update"], "resume": ["create", "resume"]}


@dataclass
class Unit:
    kind: str
    """`change`, a decorator's name, `deleted field`, `finalizer` for that of a daemon, or `discovery`."""
    handlers: list[Handler] = field(default_factory=list)
    subresource: str | None = None
    id: str = ""

    @property
    def selectors(self) -> list[Selector]:
        return list(dict.fromkeys(handler.selector for handler in self.handlers if handler.selector))

    @property
    def input_field(self) -> FieldPath:
        """The one that the host compares. With none it compares the essence."""
        is_updated = self.kind == "change" and any(one.kind in ("update", "field") for one in self.handlers)
        return watchable(self.handlers[0].field) if is_updated else ()


def watchable(path: FieldPath) -> FieldPath:
    """Empty for the metadata that changes with kopje's own writes."""
    return () if path[:1] == ("metadata",) and _WATCHABLE_METADATA.isdisjoint(path[1:2]) else path


def path_text(path: FieldPath) -> str:
    return "".join(f"[{write(key)}]" for key in path)


def _keys(handler: Handler) -> list[tuple[str, object, str | None]]:
    """Those of its units. kopf calls a function once for each id, however many of its decorators match."""
    kind, options = handler.kind, handler.options
    same = (id(handler.fn), handler.id)
    if kind in WEBHOOKS:
        subresource = options.get("subresource")
        return [(kind, handler, one) for one in ([None, "status", "scale"] if subresource == "*" else [subresource])]
    if kind in ("index", "probe"):
        return [(kind, handler.id, None)]
    if kind in ("create", "update", "field", "resume"):
        return [("change", same, None), *[("deleted field", same, None)] * (kind == "field")]
    key = (same, repr(options))
    return [] if kind in ACTIVITIES else [(kind, key, None), *[("finalizer", key, None)] * (kind == "daemon")]


def units_of(handlers: list[Handler], taken: Collection[str]) -> dict[str, Unit]:
    """By the host's ids, which avoid those that are taken."""
    by_key: dict[object, Unit] = {}
    for handler in handlers:
        for kind, key, subresource in _keys(handler):
            by_key.setdefault((kind, key, subresource), Unit(kind, subresource=subresource)).handlers.append(handler)
    units = [Unit("startup"), Unit("cleanup"), *by_key.values()]
    if any(callable(one.name) for unit in units if unit.kind not in WEBHOOKS for one in unit.selectors):
        units.append(Unit("discovery"))
    used = set(taken)
    # Records carry the ids of change handlers, so those are the first to choose.
    for unit in sorted(units, key=lambda unit: unit.kind != "change"):
        wanted = unit.handlers[0].id if unit.handlers else f"kopf.{unit.kind}"
        name = re.sub(r"[^\w.-]", "_", wanted.replace("/", "."), flags=re.ASCII)[:100] or "_"
        second = f"{name}-{unit.kind.split()[0]}"
        unit.id = next(one for one in (name, second, *(f"{second}-{n}" for n in range(2, 1001))) if one not in used)
        used.add(unit.id)
    return {unit.id: unit for unit in units}


def _needs_predicate(unit: Unit) -> bool:
    if unit.kind == "change":
        # kopf handles an object if the filters of any change handler let it through.
        unfiltered = {one.selector for one in operator.handlers if one.kind in CHANGES and not one.has_filters}
        return not unfiltered.issuperset(unit.selectors)
    if unit.kind not in ("delete", "finalizer", "timer", "daemon"):
        return False
    first = unit.handlers[0]
    if len(unit.handlers) > 1:
        return any(handler.has_filters for handler in unit.handlers)
    return bool(first.annotations or first.when or first.field or any(map(callable, (first.labels or {}).values())))


def subscription_of(unit: Unit, resources: list[str]) -> Subscription:
    """The host applies plain label filters itself, so that other objects cost no call."""
    labels = unit.handlers[0].labels if len(unit.handlers) == 1 and unit.kind != "change" else None
    tokens = {PRESENT: kopje.PRESENT, ABSENT: kopje.ABSENT}
    plain = {
        key: tokens.get(one, one)
        for key, one in (labels or {}).items()
        if isinstance(one, str) or one in (PRESENT, ABSENT)
    }
    return subscription(unit.id, resources, {"labels": plain} if plain else {}, _needs_predicate(unit))


def grace_of(daemon: Handler) -> float:
    options = daemon.options
    return float(
        min(options.get("cancellation_backoff", 0) + options.get("cancellation_timeout", LONGEST_GRACE), LONGEST_GRACE)
    )


def _triggers(unit: Unit) -> list[str]:
    if unit.kind == "change":
        return list(dict.fromkeys(name for one in unit.handlers for name in _TRIGGERS.get(one.kind, [one.kind])))
    return [{"deleted field": "delete", "finalizer": "delete", "discovery": "timer"}.get(unit.kind, unit.kind)]


def _declare_options(declared: Declared, unit: Unit) -> None:
    first = unit.handlers[0]
    options = first.options
    if unit.input_field:
        declared.field(path_text(unit.input_field))
    if options.get("optional") or unit.kind == "deleted field":
        declared.optional()
    if unit.kind in ("timer", "daemon") and not callable(delay := options.get("initial_delay", 0)):
        declared.initial_delay(millis(delay))
    if unit.kind == "daemon":
        declared.grace(millis(grace_of(first)))
    if unit.kind == "timer":
        if "idle" in options:
            declared.idle(millis(options["idle"]))
        if "interval" in options or "idle" not in options:
            declared.interval(millis(max(options.get("interval", _ONCE), _SHORTEST_INTERVAL)))
        if options.get("sharp") and "interval" in options:
            declared.sharp()
    if unit.kind in WEBHOOKS:
        default = ["CREATE", "UPDATE", "CONNECT", *["DELETE"] * (unit.kind == "validate")]
        given = [*options.get("operations", ()), *filter(None, [options.get("operation")])]
        for operation in default if not given or "*" in given else given:
            declared.operation(operation)
        if unit.subresource:
            declared.subresource(unit.subresource)
        if options.get("ignore_failures"):
            declared.fail_open()


def _blocks(unit: Unit) -> bool:
    """Whether it takes the worker for its whole call. The host then has such calls take turns."""
    if unit.kind in (*WEBHOOKS, "probe", "finalizer"):
        return False
    return any(not handler.is_async and not _pauses.pausing(handler.fn) for handler in unit.handlers)


def declare(registry: Registry, units: Collection[Unit]) -> None:
    registry.resident()
    registry.event_loop()
    registry.needs("events.", ["create"])
    indexes = [unit.id for unit in units if unit.kind == "index"]
    for unit in units:
        with registry.handler(unit.id) as declared:
            for trigger in _triggers(unit):
                declared.trigger(trigger)
            if not _blocks(unit):
                declared.asynchronous()
            declared.as_in_kopf(unit.handlers[0].id if unit.handlers and unit.kind != "finalizer" else "")
            if unit.kind == "discovery":
                declared.interval(millis(_DISCOVERY_INTERVAL))
                registry.subscribe("", Subscription(unit.id))
            if unit.handlers:
                _declare_options(declared, unit)
            for index in indexes if unit.selectors and unit.kind != "index" else ():
                declared.reads(index)
        if unit.kind in WEBHOOKS and any(callable(one.name) and one.group is None for one in unit.selectors):
            raise TypeError(f"{unit.handlers[0]} would be asked about every resource; give its selector a group=")
        if names := [one.host_name for one in unit.selectors if unit.kind in WEBHOOKS or not callable(one.name)]:
            registry.subscribe("", subscription_of(unit, names))
