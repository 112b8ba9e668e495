"""What runs in the interpreter during `kopje build`, which runs it twice.

`prepare` imports the libraries into the snapshot from which every instance starts. `try_out` also runs the project's
own modules, to find their mistakes, and its interpreter is thrown away.
"""

import contextlib
import functools
import gc
import importlib
import io
import json
import logging
import os
import py_compile
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from . import _build, _registry, _wasi
from ._guest import PROJECT, Guest, load_handlers
from ._imports import Import, Project

_PACKAGES, _SCRATCH = "/2", "/3"
# What a library imports only when it is first used. In a plugin, that would compile it in each new instance.
_LATE_IMPORTS = {
    "kopje": ("_strptime", "ast", "difflib", "encodings.ascii", "encodings.idna", "encodings.latin_1", "unicodedata"),
    "asyncio": ("kopje._event_loop",),
    "botocore": ("netrc", "botocore.plugin"),
    "hashlib": ("hmac",),
    "httpx": ("httpcore", "certifi", "anyio._backends._asyncio", "anyio.streams.tls"),
    "jinja2": ("jinja2.debug", "jinja2.ext"),
    "requests": ("netrc",),
}


@contextlib.contextmanager
def _building() -> Iterator[None]:
    _wasi.install()
    _build.is_running = True
    # As the host sets it, for the libraries that read it once.
    os.environ["HOME"] = "/home/plugin"
    yield
    _build.is_running = False


def _import(library: Import) -> None:
    __import__(library.module, fromlist=library.names)
    for path in library.attributes:
        with contextlib.suppress(AttributeError):
            functools.reduce(getattr, path, sys.modules[library.module])


def _from_handlers() -> Project:
    project = Project(PROJECT)
    project.follow("handlers")
    return project


def _try_imports(project: Project) -> list[tuple[Import, Exception]]:
    failures = []
    for library in project.libraries:
        try:
            _import(library)
        except Exception as error:  # noqa: BLE001 - whether it matters is found out by `try_out`
            failures.append((library, error))
    if project.has_async:
        importlib.import_module("asyncio")
    return failures


def prepare(name: str, version: str) -> None:
    Guest.name, Guest.version = name, version
    import_libraries(_from_handlers)


def import_libraries(read_project: Callable[[], Project]) -> None:
    with _building():
        project = read_project()
        _try_imports(project)
        for module in [late for library, names in _LATE_IMPORTS.items() if library in sys.modules for late in names]:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
    for path in project.files:
        py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    # The root logger passes everything on, and what libraries log for debugging holds credentials.
    for library in ["asyncio", *(entry.removesuffix(".py") for entry in os.listdir(_PACKAGES))]:
        if library.isidentifier() and not logging.getLogger(library).level:
            logging.getLogger(library).setLevel(logging.WARNING)
    sys.dont_write_bytecode = True
    # Or each instance's first collection would go through all of the libraries.
    gc.collect()
    gc.freeze()


def _failure(error: BaseException, place: str | None = None) -> dict[str, Any]:
    missing: list[str] = []
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ImportError) and cause.name:
            missing += [cause.name, f"{cause.name}.{getattr(cause, 'name_from', None)}"]
        cause = cause.__cause__ or cause.__context__
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(("/1/", "/python/importlib"))]
    own = [f"{frame.filename[3:]}:{frame.lineno}" for frame in report.stack if frame.filename.startswith("/0/")]
    return {
        "place": place or (own[-1] if own else "the plugin"),
        "error": f"{type(error).__name__}: {error}",
        "traceback": "".join(report.format()).replace('File "/0/', 'File "').replace('File "/2/', 'File "'),
        "missing": missing,
        "libraries": [frame.filename.split("/")[2] for frame in report.stack if frame.filename.startswith("/2/")],
    }


def _try_handlers(load: Callable[[], None]) -> dict[str, Any] | None:
    unset: list[str] = []
    look_up = type(os.environ).__getitem__

    def noting_unset(environment: Any, name: str) -> Any:
        try:
            return look_up(environment, name)
        except KeyError:
            unset.append(name)
            raise

    type(os.environ).__getitem__ = noting_unset  # type: ignore[method-assign]
    try:
        load()
    except BaseException as error:  # noqa: BLE001 - a module may also exit
        lacks_setup = bool(unset) or isinstance(error, OSError | _registry.NoConfigYet)
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
        is_mistake = isinstance(error, ImportError | NameError) or callers & {"check_handlers", "refuse_unknown"}
        return _failure(error) | {"mayLoad": lacks_setup and not is_mistake}
    return None


def try_out() -> None:
    try_program(_from_handlers, load_handlers, lambda _: [])


def try_program(
    read_project: Callable[[], Project], load: Callable[[], None], audit: Callable[[Project], list[str]]
) -> None:
    """Leaves its findings in the scratch folder, with the standard library, which only it can read."""
    sys.dont_write_bytecode = True
    findings: dict[str, Any] = {"imports": [], "handlers": None}
    with _building(), contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            project = read_project()
            failures = _try_imports(project)
        except (SyntaxError, ImportError) as error:
            findings["handlers"] = _failure(error) | {"mayLoad": False}
        else:
            findings["imports"] = [_failure(error, one.place) for one, error in failures if not one.is_optional]
            findings["handlers"] = _try_handlers(load)
            findings["warnings"] = audit(project)
    for folder, _, names in os.walk("/python") if not os.path.exists(f"{_SCRATCH}/python") else ():
        os.makedirs(_SCRATCH + folder)
        for name in names:
            shutil.copyfile(f"{folder}/{name}", f"{_SCRATCH}{folder}/{name}")
    with open(f"{_SCRATCH}/findings.json", "w") as file:
        json.dump(findings, file)
    raise SystemExit
