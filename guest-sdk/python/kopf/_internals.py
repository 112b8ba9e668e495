"""kopf's private modules, from which operators import public names all the same."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGES = ("_cogs", "_core", "_kits", "clients", "engines", "reactor", "storage", "structs", "toolkits", "utilities")


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> Any:
        own = [module for key, module in sys.modules.items() if key.startswith("kopf") and type(module) is ModuleType]
        for value in [vars(module)[name] for module in own if name in vars(module) and not name.startswith("__")]:
            if not isinstance(value, ModuleType):
                return value
        # The import system then tries the name as a module.
        raise AttributeError(f"kopje's kopf has no {self.__name__}.{name}; use kopf's documented names")


class Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        parts = name.split(".")
        is_private = parts[0] == "kopf" and len(parts) > 1 and parts[1] in _PACKAGES and name.islower()
        return ModuleSpec(name, self, is_package=True) if is_private else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass
