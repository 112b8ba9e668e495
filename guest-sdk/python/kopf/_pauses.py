"""Lets a blocking handler sleep without holding up the others, as it would on a thread of its own.

A function that calls `time.sleep` or `stopped.wait` in its own body is compiled again as a generator, which yields each
such call. Between two of them it runs as an ordinary job of the worker.
"""

import ast
import asyncio
import inspect
import time
from collections.abc import Callable, Generator, Iterator
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any

from . import _worker
from ._stopping import Stopped

_PAUSES = {"sleep", "wait"}
# A function with one of these probably blocks for good, wherever else it pauses.
_STREAMS = {"stream", "watch", "iter_lines", "listen", "serve_forever"}
_Yielded = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class _Yielding(ast.NodeTransformer):
    """Turns `f(*a, **k)` into `(yield f, (*a,), {**k})`, in one function's own scope."""

    def visit(self, node: ast.AST) -> Any:
        has_own_scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
        is_comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
        if isinstance(node, has_own_scope | is_comprehension):
            return node
        self.generic_visit(node)
        if not isinstance(node, ast.Call) or getattr(node.func, "attr", getattr(node.func, "id", "")) not in _PAUSES:
            return node
        keys: list[ast.expr | None] = [ast.Constant(one.arg) if one.arg else None for one in node.keywords]
        parts = [node.func, ast.Tuple(node.args), ast.Dict(keys, [one.value for one in node.keywords])]
        return ast.copy_location(ast.Yield(ast.Tuple(parts)), node)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@cache
def _generators_of(path: str) -> dict[tuple[str, int], CodeType]:
    """The whole file is compiled, so that each function has the closure and the names that it had."""
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
        function.body = [_Yielding().visit(statement) for statement in function.body]
    module = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    generators = (code for code in _codes(module) if code.co_flags & inspect.CO_GENERATOR)
    return {(code.co_qualname, code.co_firstlineno): code for code in generators}


def pausing(function: Any) -> Callable[..., Generator[_Yielded, Any, Any]] | None:
    """The function as a generator of its pauses. None if it has none, or is wrapped or not the operator's own."""
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    if _PAUSES.isdisjoint(code.co_names) or not _STREAMS.isdisjoint(code.co_names):
        return None
    if not code.co_filename.startswith("/0/") or code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
        return None
    found = _generators_of(code.co_filename).get((code.co_qualname, code.co_firstlineno))
    if found is None or found.co_freevars != code.co_freevars:
        return None
    return FunctionType(
        found, function.__globals__, None, function.__defaults__, function.__closure__, function.__kwdefaults__
    )


def _until_pause(generator: Generator[_Yielded, Any, Any], step: Callable[[], _Yielded]) -> tuple[bool, Any]:
    """Whether the function has returned, with its result or else with what to await."""
    while True:
        try:
            function, arguments, options = step()
        except StopIteration as end:
            return True, end.value
        if not _worker.is_lock_held():
            if function is time.sleep and len(arguments) == 1:
                return False, partial(asyncio.sleep, *arguments)
            if getattr(function, "__func__", None) is Stopped.wait:
                return False, partial(function.__self__.pause, *arguments, **options)  # type: ignore[attr-defined]
        try:
            step = partial(generator.send, function(*arguments, **options))
        except Exception as error:  # noqa: BLE001 - it is raised where the function made the call
            step = partial(generator.throw, error)


async def run(generator: Generator[_Yielded, Any, Any]) -> Any:
    step: Callable[[], _Yielded] = partial(next, generator)
    while True:
        has_returned, value = await _worker.run(partial(_until_pause, generator, step))
        if has_returned:
            return value
        try:
            step = partial(generator.send, await value())
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - as above
            step = partial(generator.throw, error)
