"""Which keyword arguments a function can see. Some take time to make, so the others are left out."""

import dis
from collections.abc import Callable
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType
from typing import Any

_SEE_LOCALS = {"locals", "vars", "eval", "exec", "currentframe", "_getframe"}


def names_seen_by(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if it may see all of them."""
    return _names(function.__code__) if type(function) is FunctionType else None


@lru_cache(4096)
def _names(code: CodeType) -> frozenset[str] | None:
    count = code.co_argcount + code.co_kwonlyargcount
    if code.co_flags & CO_VARKEYWORDS:
        # After the named parameters come any *args, and then the **kwargs.
        rest = code.co_varnames[count + bool(code.co_flags & CO_VARARGS)]
        loads = [step.argval for step in dis.get_instructions(code) if "LOAD_FAST" in step.opname]
        is_loaded = any(rest in (names if isinstance(names, tuple) else [names]) for names in loads)
        if is_loaded or rest in code.co_cellvars or _SEE_LOCALS & set(code.co_names):
            return None
    return frozenset(code.co_varnames[code.co_posonlyargcount : count])
