"""The files that a plugin finds when it runs. They travel in its component, and the host unpacks them."""

import gzip
import io
import os
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

_SECTION = b"kopje:files"
_NOT_THE_PLUGINS = {"dist", "sdk", "tests", "wheels", "plugin.yaml", "kubeconfig"}
_MADE_BY_TOOLS = {"__pycache__", "node_modules", "target"}
_OF_EVERY_PROJECT = {"README.md", "crds.yaml", "pyproject.toml", "sample.yaml"}
_UNUSABLE = {"__pycache__", "_pyrepl", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtledemo", "venv"}


def _walk(root: Path, skipped: set[str]) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = sorted(set(folders) - skipped)
        yield from (Path(folder, name) for name in sorted(names))


def stage(project: Path, to: Path) -> list[str]:
    """Copies the project's code and data, and returns the names of the data."""

    def ignored(folder: str, names: list[str]) -> set[str]:
        hidden = {name for name in names if name.startswith(".") or Path(folder, name, "pyvenv.cfg").exists()}
        made = {name for name in _MADE_BY_TOOLS if not Path(folder, name, "__init__.py").exists()}
        return hidden | made | (_NOT_THE_PLUGINS if Path(folder) == project else set())

    shutil.rmtree(to, ignore_errors=True)
    shutil.copytree(project, to, ignore=ignored, ignore_dangling_symlinks=True, copy_function=shutil.copyfile)
    return data_in(to)


def data_in(staged: Path) -> list[str]:
    names = (str(path.relative_to(staged)) for path in _walk(staged, set()) if path.suffix != ".py")
    return [name for name in names if name not in _OF_EVERY_PROJECT]


def _leb128(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _leb128(number >> 7)


def embed(component: Path, project: Path, sdk: Path, packages: Path, standard_library: Path) -> None:
    """Each folder goes where the interpreter had it during the build."""
    folders = [("0", project, set()), ("1", sdk, {"__pycache__"}), ("2", packages, {"__pycache__"})]
    packed = io.BytesIO()
    stream = gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0)
    with stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for mount, root, skipped in [*folders, ("python", standard_library, _UNUSABLE)]:
            for path in _walk(root, skipped):
                # An extension is linked in, and Python only has to find a file of its name.
                content = b"" if path.suffix == ".so" else path.read_bytes()
                entry = tarfile.TarInfo(f"{mount}/{path.relative_to(root).as_posix()}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    add_section(component, _SECTION, packed.getvalue())


def add_section(component: Path, name: bytes, content: bytes) -> None:
    body = _leb128(len(name)) + name + content
    wasm = component.read_bytes()
    # At the start, since the host does not count custom sections at the end as part of a build.
    component.write_bytes(wasm[:8] + b"\0" + _leb128(len(body)) + body + wasm[8:])
