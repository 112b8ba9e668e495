"""kopf's storages. Here they only say where kopf's state is to be taken over from, and what is no part of the essence."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ._fields import FieldSpec, parse_field, replaced, resolve

ProgressRecord = dict[str, Any]
_Place = dict[str, Any]

_PREFIX = "kopf.zalando.org"
_OF_OTHERS = ("kopje.dev/", "child.kopje.dev/", "host.kopje.dev/", "kubectl.kubernetes.io/last-applied-configuration")


def _without_prefix(essence: Any, prefix: str) -> Any:
    annotations = resolve(essence, ("metadata", "annotations")) or {}
    kept = {key: value for key, value in annotations.items() if not key.startswith(f"{prefix}/")}
    return essence if kept == annotations else replaced(essence, ("metadata", "annotations"), kept or None)


def _authored(annotations: Mapping[str, str]) -> dict[str, str]:
    def is_state(key: str) -> bool:
        prefix, slash, _ = key.partition("/")
        is_kopfs = (
            prefix.startswith("kopf.") or prefix.endswith(f".{_PREFIX}") or f"{prefix}/kopf-managed" in annotations
        )
        return bool(slash) and (is_kopfs or key.startswith(_OF_OTHERS))

    return {key: value for key, value in annotations.items() if not is_state(key)}


class DiffBaseStorage:
    ignored_fields: Iterable[FieldSpec] = ()

    def __init__(self, ignored_fields: Iterable[FieldSpec] | None = None) -> None:
        self.ignored_fields = list(ignored_fields or ())

    def places(self) -> list[_Place]:
        return []

    def build(self, *, body: Mapping[str, Any], extra_fields: Iterable[FieldSpec] | None = None) -> dict[str, Any]:
        essence = {key: value for key, value in body.items() if key not in ("apiVersion", "kind", "metadata", "status")}
        metadata = body.get("metadata") or {}
        parts = {"labels": metadata.get("labels"), "annotations": _authored(metadata.get("annotations") or {})}
        if any(parts.values()):
            essence["metadata"] = {key: part for key, part in parts.items() if part}
        for path in map(parse_field, extra_fields or ()):
            if path[0] in ("metadata", "status") and path[:2] != ("metadata", "annotations"):
                essence = replaced(essence, path, resolve(body, path))
        for field in self.ignored_fields:
            essence = replaced(essence, parse_field(field), None)
        return essence

    def fetch(self, *, body: Mapping[str, Any]) -> dict[str, Any] | None:
        for place in self.places():
            path = place.get("field") or ["metadata", "annotations", place["annotation"]]
            if text := resolve(body, tuple(path)):
                stored: dict[str, Any] = json.loads(text)
                return stored
        return None

    def store(self, **_: Any) -> None:
        """The host keeps the state."""


class AnnotationsDiffBaseStorage(DiffBaseStorage):
    def __init__(
        self,
        *,
        prefix: str = _PREFIX,
        key: str = "last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
        v1: bool = True,
    ) -> None:
        super().__init__(ignored_fields)
        self.prefix, self.key, self.v1 = prefix, key, v1

    def places(self) -> list[_Place]:
        return [{"annotation": f"{self.prefix}/{self.key}"}]

    def build(self, *, body: Mapping[str, Any], extra_fields: Iterable[FieldSpec] | None = None) -> dict[str, Any]:
        essence: dict[str, Any] = _without_prefix(super().build(body=body, extra_fields=extra_fields), self.prefix)
        return essence


class StatusDiffBaseStorage(DiffBaseStorage):
    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
    ) -> None:
        super().__init__(ignored_fields)
        self.field = parse_field(field.format(name=name) if isinstance(field, str) else field)

    def places(self) -> list[_Place]:
        return [{"field": self.field}]


class MultiDiffBaseStorage(DiffBaseStorage):
    def __init__(self, storages: Collection[DiffBaseStorage]) -> None:
        super().__init__()
        self.storages = storages

    def places(self) -> list[_Place]:
        return [place for storage in self.storages for place in storage.places()]

    def build(self, *, body: Mapping[str, Any], extra_fields: Iterable[FieldSpec] | None = None) -> dict[str, Any]:
        essence = super().build(body=body, extra_fields=extra_fields)
        for storage in self.storages:
            essence = storage.build(body=essence, extra_fields=extra_fields)
        return essence

    def fetch(self, *, body: Mapping[str, Any]) -> dict[str, Any] | None:
        return next((found for storage in self.storages if (found := storage.fetch(body=body)) is not None), None)


class ProgressStorage:
    def places(self) -> list[_Place]:
        return []

    def clear(self, *, essence: dict[str, Any]) -> dict[str, Any]:
        for place in self.places():
            is_field = "field" in place
            essence = (
                replaced(essence, place["field"], None) if is_field else _without_prefix(essence, place["annotation"])
            )
        return essence

    def fetch(self, **_: Any) -> ProgressRecord | None:
        """The host keeps the progress."""
        return None

    store = purge = touch = flush = fetch


class AnnotationsProgressStorage(ProgressStorage):
    def __init__(
        self, *, prefix: str = _PREFIX, verbose: bool = False, touch_key: str = "touch-dummy", v1: bool = True
    ) -> None:
        self.prefix, self.verbose, self.touch_key, self.v1 = prefix, verbose, touch_key, v1

    def places(self) -> list[_Place]:
        return [{"annotation": self.prefix}]


class StatusProgressStorage(ProgressStorage):
    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.progress",
        touch_field: FieldSpec = "status.{name}.dummy",
    ) -> None:
        self.field, self.touch_field = (
            parse_field(one.format(name=name) if isinstance(one, str) else one) for one in (field, touch_field)
        )

    def places(self) -> list[_Place]:
        return [{"field": self.field}]


class MultiProgressStorage(ProgressStorage):
    def __init__(self, storages: Collection[ProgressStorage]) -> None:
        self.storages = storages

    def places(self) -> list[_Place]:
        return [place for storage in self.storages for place in storage.places()]


class SmartProgressStorage(MultiProgressStorage):
    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.progress",
        touch_key: str = "touch-dummy",
        touch_field: FieldSpec = "status.{name}.dummy",
        prefix: str = _PREFIX,
        v1: bool = True,
        verbose: bool = False,
    ) -> None:
        in_annotations = AnnotationsProgressStorage(prefix=prefix, verbose=verbose, touch_key=touch_key, v1=v1)
        super().__init__([in_annotations, StatusProgressStorage(name=name, field=field, touch_field=touch_field)])
