"""What a call is about, as the keyword arguments of kopf's handlers. Each is made when it is first needed."""

import contextvars
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from kopje._context import Context
from kopje._host import Call
from kopje._json import Json, read

from ._arguments import names_seen_by
from ._bodies import Body
from ._diffs import Diff, diff
from ._events import LocalObjectLogger, Logger, ObjectLogger
from ._fields import FieldPath, replaced, resolve
from ._handlers import Handler, Reason
from ._operator import Memory, operator
from ._patches import Patch
from ._resources import Resource, discovered

_OF_OBJECT = ("body", "spec", "meta", "status", "labels", "annotations", "name", "namespace", "uid")
_OF_ADMISSION = ("dryrun", "warnings", "userinfo", "headers", "sslpeer", "operation", "subresource")


@lru_cache(256)
def _resource(text: str) -> Resource:
    return discovered(read(text)[0])


class Cause:
    """That of a handler with an object."""

    names: tuple[str, ...] = ("logger", "memo", "resource", "patch", *_OF_OBJECT)
    is_retried = False
    spec = property(lambda self: self.body.spec)
    meta = property(lambda self: self.body.meta)
    status = property(lambda self: self.body.status)
    labels = property(lambda self: self.meta.labels)
    annotations = property(lambda self: self.meta.annotations)
    name = property(lambda self: self.raw["metadata"].get("name"))
    namespace = property(lambda self: self.raw["metadata"].get("namespace"))
    uid = property(lambda self: self.raw["metadata"].get("uid"))
    memo = property(lambda self: self.memory.memo)

    def __init__(self, call: Call) -> None:
        self.call = call
        self.patch = Patch()

    def arguments_for(self, function: Callable[..., Any], **more: Any) -> dict[str, Any]:
        seen = names_seen_by(function)
        arguments = {name: getattr(self, name) for name in self.names if seen is None or name in seen}
        # Only by name, since kopf has no such argument.
        if seen is not None and "cx" in seen:
            arguments["cx"] = self.cx
        others = more | operator.indexes
        return arguments | (others if seen is None else {name: others[name] for name in seen & others.keys()})

    @cached_property
    def cx(self) -> Context:
        return Context(self.call, None)

    @cached_property
    def raw(self) -> Json:
        return self._parse(self.call.object())

    def _parse(self, text: str | None) -> Json:
        """Without kopje's records, which an operator that copies annotations would not know to leave out."""
        raw: Json = read(text)
        annotations = raw["metadata"].get("annotations", {})
        records = [annotations.pop(key) for key in list(annotations) if key.startswith("kopje.dev/")]
        if records and operator.reads_own_state and raw["kind"] != "Secret":
            for place in operator.settings.persistence.diffbase_storage.places():
                if "annotation" in place and (handled := self._last_handled(raw)) is not None:
                    annotations[place["annotation"]] = json.dumps(handled, separators=(",", ":")) + "\n"
        return raw

    def _last_handled(self, raw: Json) -> Json | None:
        return self._essence(raw)

    def _essence(self, body: Mapping[str, Any]) -> Json:
        storages = operator.settings.persistence
        fields = [path for selector, path in operator.fields if selector.check(self.resource)]
        built = storages.diffbase_storage.build(body=Body(body), extra_fields=fields)
        cleared: Json = storages.progress_storage.clear(essence=built)
        return cleared

    def values_of(self, path: FieldPath) -> tuple[Any, Any]:
        """A field's old and new value."""
        return None, resolve(self.raw, path)

    @cached_property
    def body(self) -> Body:
        return Body(self.raw)

    @cached_property
    def resource(self) -> Resource:
        return _resource(self.call.resources(False))

    @cached_property
    def memory(self) -> Memory:
        return operator.recall(self.uid)

    @cached_property
    def logger(self) -> Logger:
        return ObjectLogger(body=self.raw, settings=operator.settings)


class ActivityCause(Cause):
    names = ("logger", "memo", "settings", "activity")
    settings = property(lambda _: operator.settings)
    memo = property(lambda _: operator.memo)

    def __init__(self, call: Call, activity: str) -> None:
        super().__init__(call)
        self.activity = activity
        self.logger = logging.getLogger(f"kopf.activities.{activity}")


class LocalCause(Cause):
    """That of a handler which runs so often that its lines never become Events."""

    @cached_property
    def logger(self) -> Logger:
        return LocalObjectLogger(body=self.raw, settings=operator.settings)


class EventCause(LocalCause):
    names = (*Cause.names, "type", "event")
    type = property(lambda self: self.cx.type)
    event = property(lambda self: {"type": self.type, "object": self.raw})


class _LiveBody(Body):
    def __init__(self, cause: "DaemonCause") -> None:
        self._cause = cause

    def _target(self) -> Json:
        return self._cause.newest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Body, (self._target(),)


class DaemonCause(Cause):
    names = (*Cause.names, "stopped")
    stopped: Any
    _text: str | None = None

    def newest(self) -> Json:
        # There is none once the call has ended.
        if (text := self.call.object()) not in (None, self._text):
            self._text, self.raw = text, self._parse(text)
        return self.raw

    @cached_property
    def body(self) -> Body:
        return _LiveBody(self)


class ChangeCause(Cause):
    names = (*Cause.names, "reason", "old", "new", "diff")

    def __init__(self, call: Call, trigger: str, input_field: FieldPath) -> None:
        """`input_field` is the only field that the host compares for the handler, if any."""
        super().__init__(call)
        self.trigger, self._input_field = trigger, input_field
        self.is_retried = trigger == "update" and call.attempt() > 1

    @cached_property
    def old_input(self) -> Json | None:
        old: Json | None = read(self.call.old_input())
        return old

    def _last_handled(self, raw: Json) -> Json | None:
        old = self.old_input
        if self.trigger != "update":
            return None if old is None or self.trigger == "create" else self._essence(old)
        if old is None:
            # Only the digest of a Secret or of a large object outlasts a restart.
            return {}
        if self._input_field:
            return self._essence(replaced(raw, self._input_field, resolve(old, self._input_field)))
        # The host compares only the essence, so the fields that other handlers name are unchanged.
        authored = dict.fromkeys(("labels", "annotations")) | old.get("metadata", {})
        return self._essence(old | {"status": raw.get("status"), "metadata": raw["metadata"] | authored})

    @cached_property
    def old(self) -> Json | None:
        return self._last_handled(self.raw)

    @cached_property
    def new(self) -> Json:
        # A copy, since a handler may change what is in its body.
        return self._essence(read(self.call.object()))

    @cached_property
    def diff(self) -> Diff:
        return diff(self.old, self.new)

    def values_of(self, path: FieldPath) -> tuple[Any, Any]:
        return resolve(self.old, path), resolve(self.new, path)

    @cached_property
    def reason(self) -> Reason:
        if self.trigger in ("create", "update", "delete"):
            return Reason(self.trigger)
        if "deletionTimestamp" in self.raw["metadata"]:
            return Reason.DELETE
        if self.old is None or self.diff:
            return Reason.CREATE if self.old is None else Reason.UPDATE
        return Reason.RESUME if self.trigger == "resume" else Reason.NOOP


class AdmissionCause(LocalCause):
    names = (*Cause.names, *_OF_ADMISSION, "old", "new", "diff")
    dryrun = property(lambda self: self.cx.dryrun)
    userinfo = property(lambda self: self.cx.userinfo)
    operation = property(lambda self: self.cx.operation)
    subresource = property(lambda self: self.cx.subresource or None)
    new = property(lambda self: None if self.operation == "DELETE" else self.body)
    diff = property(lambda self: diff(self.old, self.new))

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.warnings: list[str] = []
        self.headers: dict[str, str] = {}
        self.sslpeer: dict[str, Any] = {}

    @cached_property
    def old(self) -> Body | None:
        text = self.call.old_object()
        return None if text is None else Body(self._parse(text))


@dataclass
class Invocation:
    """One run of a handler's function."""

    handler: Handler
    cause: Cause
    subhandlers: list[Handler] = field(default_factory=list)
    has_executed: bool = False
    """Whether it has run its sub-handlers itself."""


current: contextvars.ContextVar[Invocation] = contextvars.ContextVar("invocation")
