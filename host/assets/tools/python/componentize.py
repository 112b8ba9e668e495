"""Runs componentize-py: once to try the plugin's own modules, and once for the snapshot."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import files
from commands import BuildError, note
from native import Failure
from operators import Entries


class Build:
    def __init__(self, scratch: Path, sdk: Path, name: str, version: str) -> None:
        self.scratch, self._given_sdk, self._identity = scratch, sdk, f"{name!r}, {version!r}"
        self._start_code, self._arguments = "from kopje._snapshot import Guest, prepare, try_out", ""
        # The interpreter has these as /0, /1, /2 and /3.
        self.own, self._sdk, self.packages, self._entries = (
            self.scratch / folder for folder in ("project", "sdk", "packages", "entry")
        )
        self._snapshot: subprocess.Popen[str] | None = None
        self.failures: list[Failure] = []
        self._warnings: list[str] = []
        self._entries.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self._sdk, ignore_errors=True)
        self._stage_package("kopje")

    def _stage_package(self, name: str) -> None:
        shutil.copytree(self._given_sdk / name, self._sdk / name, ignore=shutil.ignore_patterns("__pycache__"))

    def begin_as_kopf(self, entries: Entries) -> None:
        self._stage_package("kopf")
        # kopf imports asyncio, which must find the SDK's sockets.
        self._start_code = (
            "from kopje import _wasi\n_wasi.install()\nfrom kopf._snapshot import Guest, prepare, try_out"
        )
        self._arguments = f"{entries.files!r}, {entries.modules!r}, {entries.folders!r}"

    def _start(self, entry: str, code: str) -> "subprocess.Popen[str]":
        (self._entries / f"{entry}.py").write_text(code)
        # Or componentize-py would take in whatever the user's own Python has installed.
        empty = self.scratch / "empty"
        (empty / "site-packages").mkdir(parents=True, exist_ok=True)
        paths = [f"--python-path={folder}" for folder in (self.own, self._sdk, self.packages, self._entries)]
        command = [
            str(Path(sys.executable).with_name("componentize-py")),
            f"--wit-path={self._given_sdk / 'wit'}",
            "--world=plugin",
        ]
        command += ["componentize", entry, *paths, f"--output={self.scratch / 'plugin.wasm'}"]
        environment = os.environ | {"VIRTUAL_ENV": str(empty), "RUST_BACKTRACE": "0"}
        output, errors = subprocess.PIPE, subprocess.STDOUT
        return subprocess.Popen(command, cwd=self.scratch, env=environment, stdout=output, stderr=errors, text=True)

    def stop_snapshot(self) -> None:
        if self._snapshot is not None:
            self._snapshot.kill()
            self._snapshot.communicate()

    def _finish(self, snapshot: "subprocess.Popen[str]") -> None:
        output = snapshot.communicate()[0]
        if snapshot.returncode != 0:
            raise BuildError(output)

    def try_out(self) -> list[Failure]:
        """Runs the project's modules. The snapshot is made meanwhile, since they usually work."""
        self.stop_snapshot()
        found = self._entries / "findings.json"
        found.unlink(missing_ok=True)
        prepare = f"{self._start_code}\nprepare({self._identity}, {self._arguments})\n"
        self._snapshot = self._start("kopje_entry", prepare)
        output = self._start("kopje_trial", f"{self._start_code}\ntry_out({self._arguments})\n").communicate()[0]
        if not found.exists():
            shutil.rmtree(self._entries / "python", ignore_errors=True)
            raise BuildError(output)
        findings = json.loads(found.read_text())
        own = [findings["handlers"]] if findings["handlers"] else []
        # An import that is not reached at load may be in a function that never runs.
        late = [one | {"mayLoad": True, "isImport": True} for one in findings["imports"]]
        self.failures, self._warnings = own + late, findings.get("warnings", [])
        return self.failures

    def finish(self) -> None:
        for warning in self._warnings:
            note(f"Warning: {warning}")
        for failure in self.failures:
            place, error = failure["place"], failure["error"]
            if not failure["mayLoad"]:
                raise BuildError(f"{failure['traceback']}\n{place} cannot be loaded, as it says above")
            if failure.get("isImport"):
                note(f"Warning: the import at {place} will fail, with {error}")
            else:
                note(
                    f"Warning: with no env, config or folders, {place} stops with {error}. The rest is checked at load"
                )
        assert self._snapshot is not None
        self._finish(self._snapshot)
        self._snapshot = None
        files.embed(self.scratch / "plugin.wasm", self.own, self._sdk, self.packages, self._entries / "python")

    def with_first_sdk(self) -> None:
        """The SDK of kopje 1.0 runs the project's modules into the snapshot, and reads no files later."""
        note("sdk/ is that of kopje 1.0, which has no sockets or async. Delete it to get the newest")
        imports = "from kopje._guest import Guest, prepare\nimport handlers"
        self._finish(self._start("kopje_entry", f"{imports}\nprepare({self._identity})\n"))
