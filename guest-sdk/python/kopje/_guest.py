"""The two exports. The plugin's own modules are imported in `register`, so that they see its environment."""

import importlib
import logging
import os
import sys
from typing import ClassVar

from wit_world import exports
from wit_world.imports import runtime

from . import _dispatch, _registry
from ._context import Context
from ._host import Call, Registry

PROJECT = "/0"
"""Where the project's files are, in the build and in the plugin."""


class _HostLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = {logging.ERROR: runtime.Level.ERROR, logging.WARNING: runtime.Level.WARN}
        levels[logging.INFO] = runtime.Level.INFO
        level = next((level for least, level in levels.items() if record.levelno >= least), runtime.Level.DEBUG)
        runtime.log(level, self.format(record))


def log_to_host() -> None:
    logging.basicConfig(level=logging.DEBUG, format="%(message)s", handlers=[_HostLog()], force=True)


def load_handlers() -> None:
    os.chdir(PROJECT)
    importlib.import_module("handlers")
    _dispatch.check_handlers()


class Guest(exports.Guest):
    name: ClassVar[str]
    version: ClassVar[str]

    def register(self, registry: Registry) -> None:
        registry.name(self.name)
        registry.version(self.version)
        log_to_host()
        try:
            load_handlers()
            # The plugin may have replaced the handlers of the log.
            log_to_host()
            _registry.register(registry)
        except BaseException as error:  # noqa: BLE001 - whatever escapes would be a trap with no message
            registry.fail(_dispatch.describe(error))
        if "asyncio" in sys.modules or any(map(_registry.is_async, _registry.handlers)):
            registry.event_loop()

    def handle(self, call: Call) -> None:
        with _dispatch.failures_reported(call):
            identifier = call.handler()
            if _registry.is_async(identifier) or call.cause() == "background":
                # A plugin with no async code is smaller without asyncio.
                from . import _event_loop

                (_event_loop.serve if call.cause() == "background" else _event_loop.run_alone)(call)
            else:
                handler = _registry.handlers[identifier]
                _dispatch.run(handler, Context(call, handler.field))
