"""Paths to fields, and views of the dicts that they lead to."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

FieldPath = tuple[str, ...]
FieldSpec = str | FieldPath | list[str] | None


def parse_field(field: FieldSpec) -> FieldPath:
    if field is None or isinstance(field, list | tuple):
        return tuple(field or ())
    if not isinstance(field, str):
        raise TypeError(f"a field is a string such as 'spec.size', or a list of keys, and not {field!r}")
    return tuple(field.split("."))


def resolve(value: Any, path: FieldPath) -> Any:
    """None if the field is absent."""
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def replaced(value: Any, path: FieldPath, new: Any) -> Any:
    """A copy with the field set, or with None removed. Maps that the removal leaves empty go too."""
    if not path:
        return new
    copy = dict(value) if isinstance(value, Mapping) else {}
    inner = replaced(copy.get(path[0]), path[1:], new)
    if inner is None or (new is None and not inner):
        copy.pop(path[0], None)
    else:
        copy[path[0]] = inner
    return copy


class View(Mapping[str, Any]):
    """Looks its dict up at each access, so that it follows its source. An absent dict is empty."""

    def __init__(self, source: Mapping[str, Any], path: FieldPath = ()) -> None:
        self._source, self._path = source, path

    def _target(self) -> Mapping[str, Any]:
        return resolve(self._source, self._path) or {}

    def __getitem__(self, key: str) -> Any:
        return self._target()[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self._target().get(key, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self._target())

    def __len__(self) -> int:
        return len(self._target())

    def __repr__(self) -> str:
        return repr(dict(self._target()))


class MutableView(View, MutableMapping[str, Any]):
    """Makes its dict when a key is first set."""

    def __setitem__(self, key: str, value: Any) -> None:
        target: Any = self._source
        for step in self._path:
            if target.get(step) is None:
                target[step] = {}
            target = target[step]
        target[key] = value

    def __delitem__(self, key: str) -> None:
        del (resolve(self._source, self._path) or {})[key]
