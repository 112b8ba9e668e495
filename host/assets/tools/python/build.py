"""Builds a Python project or a kopf operator into a component. Its argument is the request, as JSON.

What it prints on standard output is shown to the user, as is standard error if it fails.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import files
import native
import operators
import requirements
from commands import BuildError, note
from componentize import Build
from native import Failure
from packages import Installed, Installer

_TOOLS = Path(__file__).parent
_MOST_LISTED = 10


def _installer(build: Build, root: Path, wanted: list[str]) -> Installer:
    # WASI has no time zones of its own.
    needs_zones = wanted or any(b"zoneinfo" in path.read_bytes() for path in build.own.rglob("*.py"))
    return Installer(
        build.packages, wanted + ["tzdata"] * bool(needs_zones), [root / "wheels", build.scratch / "wheels"]
    )


def _install(build: Build, installer: Installer, install: Callable[[], Installed]) -> Installed:
    installed = Installed.load(build.packages)
    if installed is None or installed.wanted != installer.wanted():
        shutil.rmtree(build.scratch / "wheels", ignore_errors=True)
        (build.scratch / "wheels").mkdir()
        installed = install()
        installed.save(build.packages)
    return installed


def _supply(
    build: Build, installer: Installer, installed: Installed, try_out: Callable[[], list[Failure]]
) -> Installed:
    return native.supply(installer, installed, try_out, build.scratch / "wheels", _TOOLS / "extensions")


def _finish(build: Build, installed: Installed, data: list[str]) -> None:
    installed.save(build.packages)
    build.finish()
    for line in installed.notes:
        note(line)
    if data:
        more = f" and {len(data) - _MOST_LISTED} more" * (len(data) > _MOST_LISTED)
        note(f"The plugin holds these files too: {', '.join(data[:_MOST_LISTED])}{more}")


def _build_project(build: Build, root: Path, dependencies: list[str]) -> None:
    data = files.stage(root, build.own)
    installer = _installer(build, root, dependencies)
    installed = _install(build, installer, lambda: installer.install([]))
    if not (root / "sdk/kopje/_snapshot.py").exists():
        return build.with_first_sdk()
    _finish(build, _supply(build, installer, installed, build.try_out), data)


def _requirements_of(root: Path, operator: dict[str, Any], entries: operators.Entries) -> list[str]:
    given = [Path(file) for file in operator["requirementFiles"]]
    if not given and not operator["dependencies"]:
        folders = [
            *(root / Path(file).parent for file in entries.files),
            *(root / one for one in entries.folders),
            root,
        ]
        given = [file for folder in folders if (file := folder / "requirements.txt").is_file()][:1]
        for file in given:
            note(f"Took the requirements from {file.relative_to(root)}")
    return [line for file in given for line in requirements.read(file)] if given else operator["dependencies"]


def _build_operator(build: Build, root: Path, operator: dict[str, Any]) -> None:
    is_project = not operator["files"] and not operator["modules"]
    if is_project:
        entries = operators.find_entries(root)
    else:
        folders = [folder for folder in (".", "src") if (root / folder).is_dir()]
        names = [str(Path(file).relative_to(root)) for file in operator["files"]]
        entries = operators.Entries(names, operator["modules"], folders)
    data = operators.stage(root, entries, [Path(path) for path in operator["includes"]], is_project, build.own)
    build.begin_as_kopf(entries)
    wanted, notes = requirements.complete(_requirements_of(root, operator, entries), build.own)
    installer = _installer(build, root, wanted)
    asked_for = installer.wanted()
    installed = _install(build, installer, lambda: requirements.install(installer))
    changes: list[str] = []
    while True:
        installed = _supply(build, installer, installed, build.try_out)
        if not (change := requirements.loosen(installer, installed, build.failures)):
            break
        changes.append(change)
        installed = requirements.install(installer)
    installed.wanted = asked_for
    installed.notes += changes
    for line in notes:
        note(line)
    _finish(build, installed, data)
    files.add_section(build.scratch / "plugin.wasm", b"kopje:kopf", b"")


def main(text: str) -> None:
    request = json.loads(text)
    build = Build(Path(request["scratch"]), Path(request["sdk"]), request["name"], request["version"])
    try:
        if request["operator"] is None:
            _build_project(build, Path(request["root"]), request["dependencies"] or [])
        else:
            _build_operator(build, Path(request["root"]), request["operator"])
    finally:
        build.stop_snapshot()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BuildError as error:
        sys.exit(str(error))
