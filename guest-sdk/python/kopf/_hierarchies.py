"""Makes objects the children of another. They may be dicts, pykube's objects or the Kubernetes clients' models."""

import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

from ._bodies import build_owner_reference
from ._causes import current
from ._fields import FieldSpec, parse_field

_Owner = Mapping[str, Any] | None
_Nested = FieldSpec | Iterable[FieldSpec]
_UNSET: Any = object()
_ATTRIBUTES = {"generateName": "generate_name", "ownerReferences": "owner_references"}
_ATTRIBUTES |= {"apiVersion": "api_version", "blockOwnerDeletion": "block_owner_deletion"}


def _client_of(model: object) -> Any:
    packages = (base.__module__.partition(".client.models")[0] for base in type(model).__mro__)
    found = next((package for package in packages if package in ("kubernetes", "kubernetes_asyncio")), None)
    return found and sys.modules[f"{found}.client"]


class _Metadata:
    """That of one object, by the API's own keys. It is made if it is absent."""

    def __init__(self, target: Any) -> None:
        self._client = _client_of(target)
        if self._client:
            target.metadata = target.metadata or self._client.V1ObjectMeta()
            self._metadata = target.metadata
        elif isinstance(target, MutableMapping):
            self._metadata = target.setdefault("metadata", {})
        else:
            raise TypeError(f"K8s object class is not supported: {type(target)}")
        # A model takes a dict for any of its parts.
        self._is_dict = isinstance(self._metadata, Mapping)

    def __getitem__(self, key: str) -> Any:
        return self._metadata.get(key) if self._is_dict else getattr(self._metadata, _ATTRIBUTES.get(key, key))

    def __setitem__(self, key: str, value: Any) -> None:
        if self._is_dict:
            self._metadata[key] = value
        else:
            setattr(self._metadata, _ATTRIBUTES.get(key, key), value)

    def remove(self, key: str) -> None:
        if self._is_dict:
            self._metadata.pop(key, None)
        else:
            self[key] = None

    def in_own_form(self, reference: dict[str, Any]) -> Any:
        if self._is_dict:
            return reference
        return self._client.V1OwnerReference(**{_ATTRIBUTES.get(key, key): value for key, value in reference.items()})


def _objects(objs: Any) -> Iterator[Any]:
    if any(base.__name__ == "APIObject" and base.__module__.startswith("pykube") for base in type(objs).__mro__):
        yield objs.obj
    elif isinstance(objs, Iterable) and not isinstance(objs, Mapping | str) and not _client_of(objs):
        for one in objs:
            yield from _objects(one)
    elif objs is not None:
        yield objs


def _uid(reference: Any) -> Any:
    return reference.get("uid") if isinstance(reference, Mapping) else reference.uid


def _owner(given: _Owner = None) -> Mapping[str, Any]:
    if given is not None:
        return given
    invocation = current.get(None)
    if invocation is None or "body" not in invocation.cause.names:
        raise LookupError("Owner must be set explicitly, since running outside of a handler.")
    return invocation.cause.body


def append_owner_reference(
    objs: Any, owner: _Owner = None, *, controller: bool | None = True, block_owner_deletion: bool | None = True
) -> None:
    reference = build_owner_reference(_owner(owner), controller=controller, block_owner_deletion=block_owner_deletion)
    for metadata in map(_Metadata, _objects(objs)):
        others = metadata["ownerReferences"] or []
        if reference.get("uid") not in map(_uid, others):
            metadata["ownerReferences"] = [*others, metadata.in_own_form(dict(reference))]


def remove_owner_reference(objs: Any, owner: _Owner = None) -> None:
    uid = build_owner_reference(_owner(owner)).get("uid")
    for metadata in map(_Metadata, _objects(objs)):
        metadata["ownerReferences"] = [one for one in metadata["ownerReferences"] or () if _uid(one) != uid]


def _with_nested(objs: Any, nested: _Nested) -> Iterator[Any]:
    paths = [parse_field(field) for field in ([nested] if isinstance(nested, str) else nested or ())]
    for root in _objects(objs):
        yield root
        for path in paths:
            part = root
            for key in path:
                names = {wire: name for name, wire in getattr(part, "attribute_map", {}).items()}
                part = part.get(key) if isinstance(part, Mapping) else getattr(part, names.get(key, key), None)
            if part is not None:
                yield part


def label(
    objs: Any,
    labels: Mapping[str, str | None] | None = _UNSET,
    *,
    forced: bool = False,
    nested: _Nested = None,
    force: bool | None = None,
) -> None:
    given = _owner().get("metadata", {}).get("labels", {}) if labels is _UNSET or labels is None else labels
    for metadata in map(_Metadata, _with_nested(objs, nested)):
        own = metadata["labels"] or {}
        own.update({key: value for key, value in given.items() if forced or force or key not in own})
        metadata["labels"] = own


def harmonize_naming(objs: Any, name: str | None = _UNSET, *, forced: bool = False, strict: bool = False) -> None:
    given = _owner().get("metadata", {}).get("name") if name is _UNSET or name is None else name
    if not given:
        raise LookupError("The owner has no name; give one.")
    for metadata in map(_Metadata, _objects(objs)):
        if forced or (metadata["name"] is None and metadata["generateName"] is None):
            metadata.remove("generateName" if strict else "name")
            metadata["name" if strict else "generateName"] = given if strict else f"{given}-"


def adjust_namespace(objs: Any, namespace: str | None = _UNSET, *, forced: bool = False) -> None:
    given = _owner().get("metadata", {}).get("namespace") if namespace is _UNSET else namespace
    for metadata in map(_Metadata, _objects(objs)):
        if forced or metadata["namespace"] is None:
            metadata["namespace"] = given


def adopt(
    objs: Any, owner: _Owner = None, *, forced: bool = False, strict: bool = False, nested: _Nested = None
) -> None:
    parent, children = _owner(owner), list(_objects(objs))
    metadata = parent.get("metadata", {})
    append_owner_reference(children, parent)
    harmonize_naming(children, metadata.get("name"), forced=forced, strict=strict)
    adjust_namespace(children, metadata.get("namespace"), forced=forced)
    label(children, metadata.get("labels") or {}, forced=forced, nested=nested)
