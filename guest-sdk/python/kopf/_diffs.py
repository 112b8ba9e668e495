"""The differences between two states. Maps recurse, lists compare whole, and None is an absent value."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Self

from ._fields import FieldPath


class DiffOperation(StrEnum):
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"

    def __repr__(self) -> str:
        return repr(self.value)


class DiffItem(NamedTuple):
    operation: DiffOperation
    field: FieldPath
    old: Any
    new: Any

    @property
    def op(self) -> DiffOperation:
        return self.operation

    def __repr__(self) -> str:
        return repr(tuple(self))


class Diff(tuple[DiffItem, ...]):
    def __new__(cls, items: Iterable[Any] = (), /) -> Self:
        return super().__new__(cls, (DiffItem(*item) for item in items))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def _items(old: Any, new: Any, path: FieldPath) -> Iterator[DiffItem]:
    if old == new:
        return
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _items(old.get(key), new.get(key), (*path, key))
    else:
        changed = DiffOperation.REMOVE if new is None else DiffOperation.CHANGE
        yield DiffItem(DiffOperation.ADD if old is None else changed, path, old, new)


def diff(old: Any, new: Any) -> Diff:
    return Diff(_items(old, new, ()))
