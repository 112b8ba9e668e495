"""A handler's changes to its object: a merge patch, and functions that edit the body."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._bodies import RawBody
from ._diffs import diff
from ._fields import MutableView

PatchFn = Callable[[RawBody], None]


class MetaPatch(MutableView):
    @property
    def labels(self) -> MutableView:
        return MutableView(self._source, ("metadata", "labels"))

    @property
    def annotations(self) -> MutableView:
        return MutableView(self._source, ("metadata", "annotations"))


class Patch(dict[str, Any]):
    def __init__(
        self,
        src: Mapping[str, Any] | None = None,
        /,
        body: Mapping[str, Any] | None = None,
        fns: Iterable[PatchFn] = (),
    ) -> None:
        super().__init__(src or {})
        self._body = body
        self.fns = [*getattr(src, "fns", ()), *fns]

    def __bool__(self) -> bool:
        return bool(len(self) or self.fns)

    def __repr__(self) -> str:
        parts = [repr(dict(self))] * bool(len(self)) + [f"fns={self.fns!r}"] * bool(self.fns)
        return f"Patch({', '.join(parts)})"

    def clear(self) -> None:
        super().clear()
        self.fns.clear()

    @property
    def metadata(self) -> MetaPatch:
        return MetaPatch(self, ("metadata",))

    meta = metadata

    @property
    def spec(self) -> MutableView:
        return MutableView(self, ("spec",))

    @property
    def status(self) -> MutableView:
        return MutableView(self, ("status",))

    def as_json_patch(self, body: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
        before = dict(body or self._body or {})
        operations = []
        for operation, field, _, new in diff(before, _applied(self, before)):
            path = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in field)
            name = "replace" if operation == "change" else operation.value
            operations.append({"op": name, "path": path} | ({} if new is None else {"value": new}))
        return operations


def _merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, Mapping):
        return patch
    result = dict(value) if isinstance(value, Mapping) else {}
    for key, change in patch.items():
        if change is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), change)
    return result


def _applied(patch: Patch, body: RawBody) -> RawBody:
    result: RawBody = copy.deepcopy(_merged(body, patch))
    for function in patch.fns:
        function(result)
    return result


def as_merge_patch(patch: Patch, body: RawBody) -> dict[str, Any]:
    """What the patch and its functions change in this body."""
    changes: dict[str, Any] = {}
    for _, field, _, new in diff(body, _applied(patch, body)):
        MutableView(changes, field[:-1])[field[-1]] = new
    return changes
