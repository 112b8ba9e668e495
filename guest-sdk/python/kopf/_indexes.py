"""Indexes with any hashable key and any value.

The host keeps the rows, so that it drops those of objects that are gone, and every instance can read them. A row is filed
under its key's hash, which is the same in all instances of one build. It names the key and the value that its own instance
holds, and has them pickled for any other.
"""

import base64
import contextlib
import os
import pickle
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from kopje._json import read, write

from ._causes import Cause
from ._operator import operator

K = TypeVar("K")
V = TypeVar("V")

_LARGEST_PICKLE = 64 * 1024


def set_rows(cause: Cause, index: str, result: Any) -> None:
    notes, rows = cause.memory.notes, {}
    for pair in result.items() if isinstance(result, Mapping) else [(None, result)]:
        token, pickled = os.urandom(6).hex(), b""
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(pair)
        shared = base64.b64encode(pickled).decode() if len(pickled) <= _LARGEST_PICKLE else ""
        rows[token] = pair
        cause.call.add_row(str(hash(pair[0])), write([cause.uid, token, shared]))
    # The host has the earlier rows until the call has ended.
    notes["rows", index], notes["earlier rows", index] = rows, notes.get(("rows", index), {})


class Store(Collection[V]):
    """The values under one key."""

    def __init__(self, values: list[V]) -> None:
        self._values = values

    def __iter__(self) -> Iterator[V]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, value: object) -> bool:
        return value in self._values

    def __repr__(self) -> str:
        return repr(self._values)


class Index(Mapping[K, Store[V]]):
    def __init__(self, name: str, host_id: str) -> None:
        self._name, self._host_id = name, host_id

    def _pair(self, row: str) -> Any:
        uid, token, shared = read(row)
        notes = operator.memories[uid].notes if uid in operator.memories else {}
        for age in ("rows", "earlier rows"):
            if token in notes.get((age, self._name), ()):
                return notes[age, self._name][token]
        if not shared:
            raise RuntimeError(f"the index {self._name!r} has a value that cannot be pickled for this instance")
        return pickle.loads(base64.b64decode(shared))

    def _under(self, bucket: str) -> dict[K, list[V]]:
        found: dict[K, list[V]] = {}
        for key, value in map(self._pair, operator.background.lookup(self._host_id, bucket)):
            found.setdefault(key, []).append(value)
        return found

    def __getitem__(self, key: K) -> Store[V]:
        return Store(self._under(str(hash(key)))[key])

    def __iter__(self) -> Iterator[K]:
        return iter([key for bucket in operator.background.index_keys(self._host_id) for key in self._under(bucket)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(operator.background.index_keys(self._host_id))

    def __repr__(self) -> str:
        return repr(dict(self))
