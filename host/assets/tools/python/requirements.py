"""A kopf operator's requirements, and the changes that let them work in a plugin."""

import json
import re
from pathlib import Path

from commands import BuildError
from native import Failure
from operators import imported_by
from packages import Installed, Installer, name_of

# What kopf or its images bring, and operators therefore import without listing it.
_UNDECLARED = {
    "aiohttp": "aiohttp",
    "click": "click",
    "iso8601": "iso8601",
    "jsonpatch": "jsonpatch",
    "kubernetes": "kubernetes",
    "kubernetes_asyncio": "kubernetes-asyncio",
    "pykube": "pykube-ng",
    "pythonjsonlogger": "python-json-logger",
    "requests": "requests",
    "typing_extensions": "typing-extensions",
    "urllib3": "urllib3",
    "yaml": "pyyaml",
}
# What older Pythons and their setuptools had.
_REMOVED = {"cgi": "legacy-cgi", "imp": "zombie-imp", "asyncore": "pyasyncore", "pkg_resources": "setuptools<81"} | {
    module: f"standard-{module}" for module in ("distutils", "imghdr", "pipes", "telnetlib")
}
# Releases that go wrong on Python 3.14 without an error at import: from, up to, and what to take.
_TOO_OLD = [
    ("pydantic", (0,), (1, 10, 27), "pydantic>=1.10.27,<2"),
    ("pydantic", (2,), (2, 12), "pydantic>=2.12,<3"),
    ("typing-extensions", (0,), (4, 14), "typing-extensions>=4.14"),
    ("urllib3", (0,), (1, 26, 20), "urllib3>=1.26.20,<2"),
    ("aiohttp", (0,), (3, 13), "aiohttp>=3.13"),
]
# What those need in step with them.
_COMPANIONS = {
    "pydantic": ["pydantic-core", "annotated-types"],
    "aiohttp": ["yarl", "multidict", "aiosignal", "frozenlist"],
}
_PIN = re.compile(r"\s*[\w.-]+\s*(?:\[[^\]]*\])?\s*===?\s*(\d+(?:\.\d+)*)")


def read(path: Path, above: tuple[Path, ...] = ()) -> list[str]:
    """The lines of a file for pip, with those of the files that it names."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (OSError, UnicodeError) as error:
        raise BuildError(f"{path} cannot be read: {error}") from None
    lines = []
    for written in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", written).strip()
        if other := re.fullmatch(r"(?:-r|--requirement)[= ]?\s*(.+)", line):
            included = (path.parent / other[1]).resolve()
            lines += [] if included in above else read(included, (*above, path))
        elif other := re.fullmatch(r"(-c|--constraint|-f|--find-links)[= ]?\s*([^:]+)", line):
            lines.append(f"{other[1]} {(path.parent / other[2]).resolve()}")
        elif line and line.removeprefix("-e").strip() not in (".", "./"):
            lines.append(line)
    return lines


def _replace(requirements: list[str], name: str, line: str) -> list[str]:
    dropped = {name, *_COMPANIONS.get(name, ())}
    return [*(one for one in requirements if name_of(one) not in dropped), line]


def complete(listed: list[str], sources: Path) -> tuple[list[str], list[str]]:
    """What to install for the code in a folder, and what the user is to be told."""
    requirements, notes = [line for line in listed if name_of(line) != "kopf"], []
    for line in list(requirements):
        release = tuple(map(int, pin[1].split("."))) if (pin := _PIN.match(line)) else None
        for name, first, end, newer in _TOO_OLD:
            if release and name_of(line) == name and first <= release < end:
                requirements = _replace(requirements, name, newer)
                notes.append(f"Took {newer}, since {line} does not work on Python 3.14")
    names = set(map(name_of, requirements))
    imported = {name for path in sources.rglob("*.py") for name in imported_by(path.read_text("utf-8", "replace"))}
    own = {path.stem for path in sources.rglob("*") if path.suffix == ".py" or (path / "__init__.py").exists()}
    for module in sorted(imported & _UNDECLARED.keys() - own):
        if names.isdisjoint((_UNDECLARED[module], module)):
            requirements.append(_UNDECLARED[module])
            notes.append(f"Added {_UNDECLARED[module]}, which the operator imports and its requirements lack")
    return requirements, notes


def install(installer: Installer) -> Installed:
    """The client `kubernetes` needs native code from release 37 on, so an older one is taken if that is allowed."""
    installer.overrides = [newer for *_, newer in _TOO_OLD if newer in installer.requirements]
    try:
        installer.preferences = ["kubernetes<37"]
        return installer.install([])
    except BuildError:
        installer.preferences = []
        return installer.install([])


def loosen(installer: Installer, installed: Installed, failures: list[Failure]) -> str | None:
    """Changes the requirements so that one more import may work, and says how. None if nothing would help."""
    pinned = {name_of(line): line for line in installer.requirements if _PIN.match(line)}
    for failure in failures:
        for module in sorted(_REMOVED.keys() & failure["missing"]):
            if _REMOVED[module] not in installer.requirements:
                installer.requirements = _replace(installer.requirements, name_of(_REMOVED[module]), _REMOVED[module])
                return f"Added {_REMOVED[module]}, since Python 3.14 has no {module}"
        packages = (installer.package_of(folder) for folder in reversed(failure.get("libraries", [])))
        name = next((package for package in packages if package in pinned), None)
        if name is not None and failure.get("isImport"):
            installer.requirements = _replace(installer.requirements, name, name)
            return f"Took a newer {name}, since {installed.versions[name]} fails on Python 3.14 with {failure['error']}"
    return None
