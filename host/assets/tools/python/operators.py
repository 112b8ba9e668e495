"""Which files make up a kopf operator, and where it begins."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import files
from commands import BuildError, note

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.*)", re.MULTILINE)
_STRING = re.compile(r"\"([^\"\n]*)\"|'([^'\n]*)'")
_SUFFIX = re.compile(r"(?:^|[*}]|%s)(\.[a-z]\w{1,7})$")
_HANDLERS = re.compile(
    r"^\s*@(kopf\.)?(on\.\w+|timer|daemon|index)\(|kopf\.(on\.\w+|timer|daemon|index|run|operator)\(", re.MULTILINE
)
_CREDENTIALS = re.compile(rb"PRIVATE KEY-----|^kind: *[\"']?Config[\"']?\s*$", re.MULTILINE)
_NOT_CODE = {"dist", "build", "docs", "examples", "node_modules", "sdk", "test", "tests", "wheels", "__pycache__"}


@dataclass
class Entries:
    """Paths are relative to the operator's root."""

    files: list[str]
    modules: list[str]
    folders: list[str]
    """Where the modules are looked for."""


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def imported_by(source: str) -> set[str]:
    """The first names of the modules. It reads text, since this Python may be older than the source."""
    names = (module or listed for module, listed in _IMPORT.findall(source))
    return {name.strip().partition(".")[0].partition(" ")[0] for some in names for name in some.split(",")}


def _is_made(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__pycache__" or (path / "pyvenv.cfg").exists()


def _below(path: Path, skipped: set[str] | frozenset[str] = frozenset()) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name not in skipped and not _is_made(Path(folder, name)))
        yield from (
            Path(folder, name) for name in sorted(names) if not name.startswith(".") and Path(folder, name).is_file()
        )


def _package_root(path: Path, root: Path) -> Path:
    """The folder from which a file would be imported."""
    folder = path.parent
    while (folder / "__init__.py").exists() and folder != root:
        folder = folder.parent
    return folder


def find_entries(root: Path) -> Entries:
    """Those of a project: all of its files that have handlers."""
    sources = (path for path in _below(root, _NOT_CODE) if path.suffix == ".py" and not path.name.startswith("test_"))
    found = [path for path in sources if "kopf" in imported_by(text := _text(path)) and _HANDLERS.search(text)]
    if not found:
        raise BuildError(f"no file in {root} has kopf's handlers; name the operator's files, or give --module")
    entries = Entries([], [], [])
    for path in found:
        folder = _package_root(path, root)
        parts = path.relative_to(folder).with_suffix("").parts
        if (
            all(part.isidentifier() for part in parts)
            and parts[0] not in sys.stdlib_module_names
            and parts[-1] != "__main__"
        ):
            # As a module, so that it does not run twice if another imports it.
            entries.modules.append(".".join(parts).removesuffix(".__init__"))
        else:
            entries.files.append(str(path.relative_to(root)))
        entries.folders += [str(one.relative_to(root)) for one in (folder, path.parent)]
    entries.folders = list(dict.fromkeys(entries.folders))
    note(f"Found handlers in {', '.join(str(path.relative_to(root)) for path in found)}")
    return entries


def _named_files(root: Path, entries: Entries, includes: list[Path]) -> set[Path]:
    """A folder may hold much else, so this takes only what the code imports or names in a string."""
    chosen: set[Path] = set()
    folders = {root, *(root / folder for folder in entries.folders)}
    words = {module.partition(".")[0] for module in entries.modules}
    names: set[str] = set()
    suffixes: set[str] = set()
    waiting = [*(root / file for file in entries.files), *includes]
    while True:
        for path in {file for one in waiting for file in _below(one)} - chosen:
            chosen.add(path)
            if path.suffix == ".py" or path in waiting and str(path.relative_to(root)) in entries.files:
                source = _text(path)
                strings = [double or single for double, single in _STRING.findall(source)]
                paths = [text for text in strings if text and " " not in text]
                words |= imported_by(source) | {text.partition(".")[0] for text in paths if "import_module" in source}
                names |= {part for text in paths for part in re.split(r"[/{}]", text)}
                suffixes |= {found[1] for text in paths if (found := _SUFFIX.search(text))}
                folders |= {path.parent, _package_root(path, root)}
        beside = [path for folder in folders for path in folder.iterdir() if not _is_made(path)]
        waiting = [
            path
            for path in beside
            if (path.name in names and path.name not in _NOT_CODE)
            or (path.name.removesuffix(".py") in words and any(one.suffix == ".py" for one in _below(path)))
            or (path.suffix in suffixes and path.is_file())
        ]
        if all(file in chosen for path in waiting for file in _below(path)):
            return chosen


def stage(root: Path, entries: Entries, includes: list[Path], is_project: bool, to: Path) -> list[str]:
    """Copies the operator's code and data, and returns the names of the data."""
    if outside := [path for path in includes if not path.is_relative_to(root)]:
        raise BuildError(f"{outside[0]} is outside {root}; build from a folder that holds both")
    shutil.rmtree(to, ignore_errors=True)
    to.mkdir(parents=True)
    chosen = _named_files(root, entries, includes)
    if is_project:
        chosen |= {path for path in _below(root, _NOT_CODE) if path.suffix == ".py"}
    for path in sorted(chosen):
        name, content = path.relative_to(root), path.read_bytes()
        is_asked_for = path.suffix == ".py" or any(path.is_relative_to(one) for one in includes)
        if not is_asked_for and (path.name == "plugin.yaml" or path.suffix == ".wasm"):
            continue
        if not is_asked_for and _CREDENTIALS.search(content):
            note(f"Left out {name}, which seems to hold credentials. Mount it with `folders`, or give --include")
            continue
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        (to / name).write_bytes(content)
    return files.data_in(to)
