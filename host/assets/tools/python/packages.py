"""Installs a project's dependencies as the plugin's Python needs them.

It takes the wheels for Linux, and removes their native modules. Most packages then fall back to pure Python.
"""

import ast
import json
import os
import re
import shutil
import sys
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from commands import BuildError, run
from extensions import is_wasi_wheel

_FOR_PLUGIN = ("--python-version=3.14", "--python-platform=x86_64-manylinux_2_28")
_OLDER_PYTHONS = ("3.11", "3.8")
_UV_VARIABLES = {"index-url": "UV_INDEX_URL", "extra-index-url": "UV_EXTRA_INDEX_URL", "cert": "SSL_CERT_FILE"}


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


@dataclass
class Installed:
    """What is in the folder of packages."""

    wanted: list[str]
    """All that decides it."""
    versions: dict[str, str] = field(default_factory=dict)
    native: dict[str, str] = field(default_factory=dict)
    """The packages of the modules that were removed, by module."""
    rust: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user is told at each build."""

    def save(self, folder: Path) -> None:
        folder.with_suffix(".json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> "Installed | None":
        record = folder.with_suffix(".json")
        return Installed(**json.loads(record.read_text())) if record.exists() and folder.exists() else None


class Installer:
    def __init__(self, folder: Path, requirements: list[str], wheels: list[Path]) -> None:
        """`wheels` are the folders whose wheels come before the index's."""
        self.folder, self.requirements, self._wheels = folder, requirements, wheels
        self.preferences: list[str] = []
        """Constraints beside those of each installation."""
        self.overrides: list[str] = []
        """Requirements that count in place of any other on their package."""
        self._scratch = folder.with_name("resolution")
        self._environment: dict[str, str] = {}

    def wanted(self) -> list[str]:
        wheels = sorted(self._wheels[0].glob("*.whl"))
        return [*self.requirements, *(f"{wheel.name} {wheel.stat().st_mtime_ns}" for wheel in wheels)]

    def install(self, constraints: list[str]) -> Installed:
        self.folder.with_suffix(".json").unlink(missing_ok=True)
        for folder in (self.folder, self._scratch):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        installed = Installed(self.wanted())
        if self.requirements:
            pins = self._resolve(constraints, installed)
            self._fetch(pins, installed)
            self._remove_native_modules(installed)
        return installed

    def _uv(self, *arguments: str | Path) -> str:
        if not self._environment:
            self._environment = _pip_settings() | dict(os.environ)
        options = ("--quiet", "--no-config", "--native-tls", "--python", sys.executable)
        return run(Path(sys.executable).with_name("uv"), "pip", *arguments, *options, environment=self._environment)

    def _file(self, name: str, lines: list[str]) -> Path:
        (self._scratch / name).write_text("".join(f"{line}\n" for line in lines))
        return self._scratch / name

    def _own_wheels(self) -> list[str]:
        """uv knows no WASI platform, so it is shown such a wheel under the name of a pure one."""
        pins = []
        for wheel in [wheel for folder in self._wheels for wheel in sorted(folder.glob("*.whl"))]:
            name, version, *_ = wheel.stem.split("-")
            copy = self._scratch / (f"{name}-{version}-py3-none-any.whl" if is_wasi_wheel(wheel) else wheel.name)
            pins.append(f"{name} @ {Path(shutil.copy(wheel, copy)).as_uri()}")
        return pins

    def _resolve(self, constraints: list[str], installed: Installed) -> list[str]:
        files: list[str | Path] = [self._file("requirements", self.requirements)]
        files += ["--overrides", self._file("overrides", self.overrides), "--constraints"]
        files += [self._file("constraints", constraints + self.preferences + self._own_wheels()), "--excludes"]
        while True:
            # The SDK has a kopf of its own.
            excluded = self._file("excluded", ["kopf", *installed.native.values()])
            try:
                return self._uv("compile", *files, excluded, *_FOR_PLUGIN, "--no-header", "--no-annotate").splitlines()
            except BuildError as error:
                # Native code that is published only as source, which matters only if it is imported.
                unbuilt = re.search(r"Failed to build `([\w.-]+)==", str(error))
                if unbuilt is None or canonical(unbuilt[1]) in installed.native.values():
                    raise BuildError(f"the project's dependencies cannot be installed:\n{error}") from None
                installed.native[unbuilt[1].replace("-", "_")] = canonical(unbuilt[1])

    def _fetch(self, pins: list[str], installed: Installed) -> None:
        def install(some: list[str], *platform: str) -> bool:
            options = ("--no-deps", "--link-mode=copy", "--target", str(self.folder), *platform)
            try:
                self._uv("install", "--requirements", self._file("pins", some), *options)
            except BuildError as error:
                if not platform and "Failed to build" not in str(error):
                    raise BuildError(f"{some[0]} cannot be installed:\n{error}") from None
                return False
            return True

        if not install(pins, *_FOR_PLUGIN):
            for pin in pins:
                # A release that is older than Python 3.14 has its Python code in the wheels for older ones too.
                older = ((f"--python-version={version}", _FOR_PLUGIN[1], "--no-build") for version in _OLDER_PYTHONS)
                if not any(
                    install([pin], *platform) for platform in ((*_FOR_PLUGIN, "--no-build"), *older, _FOR_PLUGIN, ())
                ):
                    installed.native[name_of(pin).replace("-", "_")] = name_of(pin)

    def _remove_native_modules(self, installed: Installed) -> None:
        shutil.rmtree(self.folder / "bin", ignore_errors=True)
        for package in metadata.distributions(path=[str(self.folder)]):
            name = canonical(package.metadata["Name"])
            installed.versions[name] = package.version
            if "Generator: maturin" in (package.read_text("WHEEL") or ""):
                installed.rust.append(name)
            for file in package.files or ():
                path = self.folder / file
                if file.name == "direct_url.json":
                    # It holds a path of this machine.
                    path.unlink()
                elif re.search(r"\.(so(\.[\d.]+)?|dylib|pyd)$", file.name) and path.read_bytes()[:4] != b"\0asm":
                    path.unlink()
                    installed.native[".".join([*file.parts[:-1], file.name.partition(".")[0]])] = name

    def package_of(self, entry: str) -> str | None:
        """The package that has installed this file or folder."""
        packages = metadata.distributions(path=[str(self.folder)])
        found = (one for one in packages if any(file.parts[0] == entry for file in one.files or ()))
        return next((canonical(package.metadata["Name"]) for package in found), None)

    def needed_by(self, name: str) -> list[str]:
        """The packages that lead from one that the project names to this one."""
        requires = {
            canonical(package.metadata["Name"]): [*map(name_of, package.requires or ())]
            for package in metadata.distributions(path=[str(self.folder)])
        }
        chains = [[name_of(requirement)] for requirement in self.requirements]
        seen = set()
        for chain in chains:
            if chain[-1] == name:
                return chain[:-1]
            if chain[-1] not in seen:
                seen.add(chain[-1])
                chains += [[*chain, other] for other in requires.get(chain[-1], ())]
        return []


def _pip_settings() -> dict[str, str]:
    """The user's index, which uv does not read from pip's configuration."""
    lines = [line.partition("=") for line in run(sys.executable, "-I", "-m", "pip", "config", "list").splitlines()]
    # The environment comes first in the listing, and counts most.
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, _, value in reversed(lines)}
    return {variable: " ".join(settings[key].split()) for key, variable in _UV_VARIABLES.items() if key in settings}
