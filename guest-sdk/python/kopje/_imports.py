"""Finds the libraries that a project imports, without running any of its code."""

import ast
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name


@dataclass
class Import:
    module: str
    names: list[str]
    place: str
    """Its file and line."""
    is_optional: bool
    """Whether it is in a `try` or an `if`."""
    attributes: set[tuple[str, ...]] = field(default_factory=set)
    """What the file reads from it. Some libraries import a part only then."""


@dataclass
class Project:
    root: str
    folders: list[str] = field(default_factory=list)
    """Where its modules are looked for before the root."""
    files: list[str] = field(default_factory=list)
    libraries: list[Import] = field(default_factory=list)
    has_async: bool = False

    def follow(self, module: str) -> None:
        """Reads one of the project's modules, the packages above it, and all of its own that those import."""
        package = module.rpartition(".")[0]
        if package:
            self.follow(package)
        for stem in self._stems(module):
            self.follow_file(f"{stem}/__init__.py", module)
            self.follow_file(f"{stem}.py", package)

    def follow_file(self, path: str, package: str = "") -> None:
        if os.path.isfile(path) and path not in self.files:
            self.files.append(path)
            self._read(path, package)

    def _stems(self, module: str) -> list[str]:
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        return [] if is_standard else [os.path.join(one, *module.split(".")) for one in (*self.folders, self.root)]

    def _is_own(self, module: str) -> bool:
        stems = self._stems(module.partition(".")[0])
        paths = [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py")]
        # An entry file may lie in a folder that merely has a library's name.
        in_folders = (own for stem in stems for own in self.files if own.startswith(f"{stem}/"))
        return any(map(os.path.isfile, paths)) or any(os.path.dirname(own) not in self.folders for own in in_folders)

    def _read(self, path: str, package: str) -> None:
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        nodes = list(ast.walk(tree))
        self.has_async |= any(isinstance(node, ast.AsyncFunctionDef) for node in nodes)
        chains = {chain for node in nodes if isinstance(node, ast.Attribute) and (chain := chain_of(node))}
        for statement, is_optional in _statements(tree, False):
            place = f"{os.path.relpath(path, self.root)}:{statement.lineno}"
            for alias in statement.names:
                if isinstance(statement, ast.Import):
                    module, names = alias.name, []
                    bound = (alias.asname,) if alias.asname else tuple(alias.name.split("."))
                elif statement.level > len(package.split(".")) - (not package):
                    continue  # It reaches above the project, so it can only fail.
                else:
                    module = resolve_name("." * statement.level + (statement.module or ""), package)
                    names, bound = [alias.name], (alias.asname or alias.name,)
                # A folder with no __init__.py may be a package of the project's too.
                self.follow(".".join([module, *names]))
                if not self._is_own(module):
                    used = {(*names, *chain[len(bound) :]) for chain in chains if chain[: len(bound)] == bound}
                    self.libraries.append(Import(module, names, place, is_optional, used))


def chain_of(node: ast.expr) -> tuple[str, ...] | None:
    if isinstance(node, ast.Attribute) and (start := chain_of(node.value)):
        return (*start, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


def _statements(node: ast.AST, is_optional: bool) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, is_optional
        return
    never_runs = isinstance(node, ast.If) and ast.unparse(node.test).endswith(("TYPE_CHECKING", "== '__main__'"))
    for child in node.orelse if isinstance(node, ast.If) and never_runs else ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child, is_optional or isinstance(node, ast.Try | ast.If))
