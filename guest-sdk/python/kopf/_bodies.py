"""An object as handlers see it, and references to it."""

from collections.abc import Mapping
from typing import Any, Literal

from ._fields import View

RawBody = dict[str, Any]
BodyEssence = dict[str, Any]
RawEvent = dict[str, Any]
ObjectReference = dict[str, Any]
OwnerReference = dict[str, Any]
RawEventType = Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"] | None
Labels = Mapping[str, str]
Annotations = Mapping[str, str]


def _key(name: str) -> Any:
    return property(lambda self: self.get(name))


class Meta(View):
    uid, name, namespace = _key("uid"), _key("name"), _key("namespace")
    creation_timestamp, deletion_timestamp = _key("creationTimestamp"), _key("deletionTimestamp")

    def __init__(self, body: Mapping[str, Any], /) -> None:
        super().__init__(body, ("metadata",))

    @property
    def labels(self) -> Labels:
        return View(self, ("labels",))

    @property
    def annotations(self) -> Annotations:
        return View(self, ("annotations",))


class Spec(View):
    def __init__(self, body: Mapping[str, Any], /) -> None:
        super().__init__(body, ("spec",))


class Status(View):
    def __init__(self, body: Mapping[str, Any], /) -> None:
        super().__init__(body, ("status",))


class Body(View):
    @property
    def metadata(self) -> Meta:
        return Meta(self)

    meta = metadata

    @property
    def spec(self) -> Spec:
        return Spec(self)

    @property
    def status(self) -> Status:
        return Status(self)


def _reference(body: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    metadata = body.get("metadata") or {}
    found = {"apiVersion": body.get("apiVersion"), "kind": body.get("kind")} | {key: metadata.get(key) for key in keys}
    return {key: value for key, value in found.items() if value}


def build_object_reference(body: Mapping[str, Any]) -> ObjectReference:
    return _reference(body, "name", "uid", "namespace")


def build_owner_reference(
    body: Mapping[str, Any], *, controller: bool | None = True, block_owner_deletion: bool | None = True
) -> OwnerReference:
    flags = {"controller": controller, "blockOwnerDeletion": block_owner_deletion}
    return {key: flag for key, flag in flags.items() if flag is not None} | _reference(body, "name", "uid")
