"""The two exports of a kopf operator. Its own modules are run in `register`, as `kopf run` would run them."""

import ast
import contextlib
import importlib.util
import logging
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import ClassVar

from kopje import _dispatch, _guest, _registry
from kopje._host import Call, Registry

from . import _calls, _events, _servers, _units, _worker
from ._embedding import Started
from ._handlers import WEBHOOKS, get_default_registry, registries
from ._indexes import Index
from ._operator import operator


def _run_file(position: int, path: str) -> ModuleType:
    """By its path, since it may have the name of a standard module."""
    sys.path.insert(0, os.path.dirname(path))
    name = f"__kopf_script_{position}__{os.path.basename(path).removesuffix('.py')}"
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _run_main(module: ModuleType) -> None:
    """Runs what is under `if __name__ == "__main__"`, if the operator needs that."""
    if not module.__file__:
        return
    with open(module.__file__, "rb") as file:
        source = file.read()
    if b"__main__" not in source:
        return
    tree = ast.parse(source, module.__file__)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    starts = [call for call in calls if ast.unparse(call.func) in ("kopf.run", "kopf.operator", "kopf.spawn_tasks")]
    passes_state = any(one.arg in ("registry", "settings", "memo") for call in starts for one in call.keywords)
    if passes_state or not any(registry.handlers for registry in registries):
        blocks = [node for node in tree.body if isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)]
        main = ast.Module([statement for block in blocks for statement in block.body])
        exec(compile(main, module.__file__, "exec", dont_inherit=True), vars(module))  # noqa: S102 - the operator's own


class Guest(_guest.Guest):
    files: ClassVar[list[str]]
    modules: ClassVar[list[str]]
    folders: ClassVar[list[str]]
    """Where its modules are looked for, beside the folders of its files."""

    @classmethod
    def load(cls) -> None:
        os.chdir(_guest.PROJECT)
        sys.argv[:] = cls.files[:1] or cls.modules[:1]
        sys.path[:0] = cls.folders
        _worker.install()
        _servers.install()
        with contextlib.suppress(Started):
            loaded = [_run_file(position, path) for position, path in enumerate(cls.files)]
            for module in loaded + [importlib.import_module(name) for name in cls.modules]:
                _run_main(module)
        _dispatch.check_handlers()
        # An operator that has a registry of its own was started with that.
        chosen = operator.registry or get_default_registry()
        operator.handlers = chosen.handlers or [handler for registry in registries for handler in registry.handlers]
        if not operator.handlers and not _registry.handlers:
            raise LookupError(f"{', '.join(cls.files + cls.modules)} has no handlers; name the files that have them")
        watching = (handler for handler in operator.handlers if handler.kind not in ("index", *WEBHOOKS))
        outside = (one for one in watching if one.field[:1] in (("metadata",), ("status",)))
        operator.fields = list(dict.fromkeys((one.selector, one.field) for one in outside if one.selector))
        _calls.units.update(_units.units_of(operator.handlers, _registry.handlers))
        indexes = {unit.handlers[0].id: unit.id for unit in _calls.units.values() if unit.kind == "index"}
        operator.indexes = {name: Index(name, host_id) for name, host_id in indexes.items()}

    def register(self, registry: Registry) -> None:
        registry.name(self.name)
        registry.version(self.version)
        _guest.log_to_host()
        to_host = logging.getLogger().handlers[0]
        to_host.addFilter(lambda record: not hasattr(record, "is_outcome"))
        _events.configure(debug=any(map(os.environ.get, ("KOPF_RUN_DEBUG", "KOPF_RUN_VERBOSE"))))
        _events.object_log.addHandler(_events.Poster())
        try:
            self.load()
            _units.declare(registry, _calls.units.values())
            _registry.register(registry)
        except BaseException as error:  # noqa: BLE001 - whatever escapes would be a trap with no message
            registry.fail(_dispatch.describe(error))

    def handle(self, call: Call) -> None:
        if call.cause() == "background":
            _calls.serve(call)
        call.fail_permanently("a kopf operator keeps its globals; remove `resident: false` from its YAML")
