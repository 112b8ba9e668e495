"""An operator that starts kopf itself. The host runs the handlers, so the call only hands over its arguments."""

import logging
from typing import Any, NoReturn

from . import _operator, lifecycles


class Started(BaseException):
    """Ends the code that would have gone on only after kopf had stopped."""


def run(
    *, registry: Any = None, settings: Any = None, memo: Any = None, lifecycle: Any = None, **others: Any
) -> NoReturn:
    shared = _operator.operator
    if hasattr(shared, "background"):
        raise RuntimeError("a handler cannot start another operator; subscribe at run time with `cx.subscribe`")
    shared.registry = registry
    shared.settings = settings or shared.settings
    shared.memo = shared.memo if memo is None else memo
    lifecycles.set_default_lifecycle(lifecycle or lifecycles.get_default_lifecycle())
    if others.get("namespaces") or others.get("namespace"):
        logging.getLogger("kopf").warning("The namespaces in the operator's code mean nothing here; use --namespace")
    raise Started


async def operator(**options: Any) -> NoReturn:
    run(**options)


spawn_tasks = operator


async def run_tasks(*_: Any, **__: Any) -> NoReturn:
    raise Started
