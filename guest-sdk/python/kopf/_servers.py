"""Lets an operator start its server for metrics or health. It gets a warning, and the server gets no connections."""

import logging
import signal
import socket
import threading
from typing import Any

from kopje import _event_loop
from kopje._wasi import sockets

_SERVING = {"serve_forever", "start_http_server", "HTTPServer", "ThreadingHTTPServer", "uvicorn", "waitress"}
_SERVER_PACKAGES = ("flask", "uvicorn", "waitress", "werkzeug")

_plain_start = threading.Thread.start


def _do_nothing(*_: object, **__: object) -> None:
    pass


def _warn(*_: object) -> None:
    logging.getLogger("kopf").warning(
        "The operator starts a server, which nothing can reach, since a plugin cannot listen. "
        "The host serves /metrics and /healthz; use `kopje.counter` and `@kopf.on.probe`"
    )


def _start(thread: Any) -> None:
    target = thread._target or thread.run
    names = {getattr(target, "__name__", ""), *getattr(getattr(target, "__code__", None), "co_names", ())}
    if "kopf" in names and not names.isdisjoint(("operator", "run", "spawn_tasks")):
        # It only starts kopf, which ends the caller too.
        thread.run()
    elif "serve_forever" not in names:
        is_server = names & _SERVING or (getattr(target, "__module__", None) or "").startswith(_SERVER_PACKAGES)
        (_warn if is_server else _plain_start)(thread)


def install() -> None:
    for name, replacement in {"bind": _do_nothing, "listen": _warn}.items():
        setattr(sockets.socket, name, replacement)
    vars(_event_loop.loop())["_start_serving"] = _do_nothing
    threading.Thread.start = _start  # type: ignore[method-assign,assignment]
    vars(socket)["getfqdn"] = lambda name="": name or "localhost"
    # No signal reaches a plugin.
    vars(signal)["signal"] = _do_nothing
