"""What runs in the interpreter while a kopf operator is built."""

import os
from functools import partial

from kopje import _snapshot
from kopje._guest import PROJECT
from kopje._imports import Project

from . import _audit
from ._guest import Guest
from ._operator import operator

__all__ = ["Guest", "prepare", "try_out"]


def _project(files: list[str], modules: list[str], folders: list[str]) -> Project:
    Guest.files, Guest.folders = ([os.path.normpath(f"{PROJECT}/{path}") for path in some] for some in (files, folders))
    Guest.modules = modules
    project = Project(PROJECT, [*map(os.path.dirname, Guest.files), *Guest.folders])
    for path in Guest.files:
        project.follow_file(path)
    for module in modules:
        project.follow(module)
    for path in project.files:
        with open(path, "rb") as file:
            operator.reads_own_state |= b"last-handled-configuration" in file.read()
    return project


def prepare(name: str, version: str, *entries: list[str]) -> None:
    """The entries are its files, its modules and the folders of those."""
    Guest.name, Guest.version = name, version
    _snapshot.import_libraries(partial(_project, *entries))


def try_out(*entries: list[str]) -> None:
    _snapshot.try_program(partial(_project, *entries), Guest.load, _audit.warnings)
