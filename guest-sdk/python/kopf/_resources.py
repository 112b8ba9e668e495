"""Resources, and the ways to name them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any
from urllib.parse import urlencode

_VERSION = re.compile(r"v\d+((alpha|beta)\d+)?")


class Marker(Enum):
    EVERYTHING = 1


EVERYTHING = Marker.EVERYTHING


@dataclass(frozen=True, repr=False)
class Resource:
    group: str
    version: str
    plural: str
    kind: str | None = field(default=None, compare=False)
    singular: str | None = field(default=None, compare=False)
    shortcuts: Collection[str] = field(default=frozenset(), compare=False)
    categories: Collection[str] = field(default=frozenset(), compare=False)
    subresources: Collection[str] = field(default=frozenset(), compare=False)
    namespaced: bool | None = field(default=None, compare=False)
    preferred: bool = field(default=True, compare=False)
    verbs: Collection[str] = field(default=frozenset(), compare=False)

    def __repr__(self) -> str:
        return host_name(self).rstrip(".")

    def __iter__(self) -> Iterator[str]:
        return iter((self.group, self.version, self.plural))

    def get_url(
        self,
        *,
        server: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        subresource: str | None = None,
        params: Mapping[str, str] | None = None,
    ) -> str:
        if subresource and not name:
            raise ValueError("a subresource needs the name of an object")
        if (namespace and not self.namespaced) or (name and self.namespaced and not namespace):
            raise ValueError(f"an object of {self!r} has {'a' if self.namespaced else 'no'} namespace")
        scope = f"namespaces/{namespace}" if namespace else None
        parts = [f"apis/{self.group}" if self.group else "api", self.version, scope, self.plural, name, subresource]
        query = f"?{urlencode(params)}" if params else ""
        return f"{(server or '').rstrip('/')}/{'/'.join(filter(None, parts))}{query}"


def host_name(resource: Resource) -> str:
    return f"{resource.plural}.{resource.version}.{resource.group}"


def discovered(served: Mapping[str, Any]) -> Resource:
    """From the host's description."""
    texts = {key: served[key] for key in ("group", "version", "plural", "kind", "namespaced", "preferred")}
    sets = {key: frozenset(served[key]) for key in ("categories", "subresources", "verbs")}
    singular = served["singular"] or served["kind"].lower()
    return Resource(**texts, **sets, singular=singular, shortcuts=frozenset(served["shortNames"]))  # type: ignore[arg-type]


Name = str | Marker | Callable[[Resource], bool]
KEYWORDS = ("group", "version", "kind", "plural", "singular", "shortcut", "category")


@dataclass(frozen=True, init=False)
class Selector:
    group: str | None
    version: str | None
    name: Name
    name_is: str | None
    """Which of a resource's names it must be, such as `kind`. None for any."""

    def __init__(self, *parts: Any, **keywords: str | None) -> None:
        given = [part for part in parts if part is not None]
        names = [(key, name) for key in KEYWORDS[2:] if (name := keywords.get(key))]
        group, version = keywords.get("group"), keywords.get("version")
        name_is, name = (None, given.pop()) if given else names[0] if names else (None, None)
        if not name or len(given) > 2 or len(names) > (name_is is not None):
            raise TypeError("name one resource, as in ('example.com', 'v1', 'widgets'), or kopf.EVERYTHING")
        if len(given) == 1 and ("/" in given[0] or given[0] == "v1"):
            given = ["", "v1"] if given[0] == "v1" else given[0].rsplit("/", 1)
        elif not given and isinstance(name, str) and "." in name:
            name, _, rest = name.partition(".")
            first, _, others = rest.partition(".")
            given = [others, first] if _VERSION.fullmatch(first) else [rest]
        group, version = given + [group, version][len(given) :]
        vars(self).update(group=group, version=version, name=name, name_is=name_is)

    def check(self, resource: Resource) -> bool:
        if self.group not in (None, resource.group) or self.version not in (None, resource.version):
            return False
        if not isinstance(self.name, str):
            is_event = resource.plural == "events" and resource.group in ("", "events.k8s.io")
            return not is_event and (isinstance(self.name, Marker) or bool(self.name(resource)))
        names: dict[str, Collection[str | None]] = {"shortcut": resource.shortcuts}
        names |= {key: [getattr(resource, key)] for key in ("kind", "plural", "singular")}
        if self.name_is is None:
            return any(self.name in some for some in names.values())
        return self.name in (names | {"category": resource.categories})[self.name_is]

    @property
    def host_name(self) -> str:
        """As the host takes it. For a function, that stands for all that the function could choose."""
        name = self.name if isinstance(self.name, str) else "*"
        if self.version is not None:
            return f"{name}.{self.version}.{'*' if self.group is None else self.group}"
        return name if self.group is None else f"{name}.{self.group}"
