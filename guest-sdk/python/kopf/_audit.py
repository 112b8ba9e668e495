"""Finds, without running it, the code of an operator that cannot work in a plugin."""

import ast
import os
import re
from collections.abc import Iterator

from kopje._imports import Project, chain_of

_PROGRAM = "a plugin cannot start a program. Use a library or the tool's HTTP API, or run the program in a Job"
_THREAD = "a plugin has no threads. Use @kopf.daemon, @kopf.timer, or an asyncio task from a startup handler"
_UPGRADE = "exec, attach and port-forward are refused. Run the command in a Job"
_AT_LOAD = "top-level code has no network. Move it into a @kopf.on.startup handler"
_REQUESTS = re.compile(
    r"(.*\.)?(DynamicClient|urlopen|(list|read|create)_(namespace|cluster_|node).*)|(requests|httpx)\.(get|post)"
)
_CALLS = {
    _PROGRAM: (
        *(f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output", "Popen", "get")),
        *(f"os.{name}" for name in ("system", "popen", "exec", "spawn", "posix_spawn", "fork")),
        *("asyncio.create_subprocess_", "asyncio.subprocess.create_", "multiprocessing.P", "sh.", "pexpect."),
        "concurrent.futures.ProcessPoolExecutor",
    ),
    _THREAD: (
        "threading.Thread",
        "threading.Timer",
        "_thread.start_new",
        "multiprocessing.pool.",
        "multiprocessing.dummy.",
    ),
    _UPGRADE: ("kubernetes.stream.", "kubernetes_asyncio.stream."),
}
_LIBRARIES = {
    "pymongo": "it needs threads. Use the database's HTTP API, or run its client in a Job",
    "kr8s": "it needs threads. Use kubernetes, kubernetes_asyncio or pykube-ng",
    "pika": "it needs a socket pair. Use the broker's HTTP API",
    "git": "it starts git. Use dulwich",
    "pyhelm3": "it starts helm. Run helm in a Job",
    "apscheduler": "it needs threads. Use @kopf.timer",
}


def _aliases(tree: ast.AST) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            aliases |= {
                one.asname or one.name.split(".")[0]: one.name if one.asname else one.name.split(".")[0]
                for one in node.names
            }
        elif isinstance(node, ast.ImportFrom) and not node.level:
            aliases |= {one.asname or one.name: f"{node.module}.{one.name}" for one in node.names}
    return aliases


def _harmless_targets(tree: ast.AST) -> set[str]:
    """The functions that only start kopf or a server, which a thread may be made for."""
    starts = ("kopf.operator", "kopf.run", "kopf.spawn_tasks", "serve_forever", "start_http_server")
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {"serve_forever", *(one.name for one in functions if any(start in ast.unparse(one) for start in starts))}


def _calls_at_load(node: ast.AST) -> Iterator[ast.Call]:
    is_later = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    if not is_later and not (isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)):
        yield from [node] if isinstance(node, ast.Call) else ()
        for child in ast.iter_child_nodes(node):
            yield from _calls_at_load(child)


def _findings(tree: ast.AST) -> Iterator[tuple[int, str, str]]:
    aliases = _aliases(tree)
    for call in _calls_at_load(tree):
        if _REQUESTS.fullmatch(name := ast.unparse(call.func)):
            yield call.lineno, name, _AT_LOAD
    for node in ast.walk(tree):
        used = [node.func] if isinstance(node, ast.Call) else node.bases if isinstance(node, ast.ClassDef) else []
        options = {one.arg: one.value for one in node.keywords} if isinstance(node, ast.Call) else {}
        if getattr(options.get("async_req"), "value", None) is True:
            yield options["async_req"].lineno, "async_req", _THREAD
        for expression in used:
            first, *rest = chain_of(expression) or ("",)
            name = ".".join([aliases.get(first, ""), *rest])
            why = next((why for why, starts in _CALLS.items() if name.startswith(starts)), None)
            target = ast.unparse(options["target"]).rpartition(".")[2] if why and "target" in options else None
            if why and not (target and target in _harmless_targets(tree)):
                yield expression.lineno, name, why


def warnings(project: Project) -> list[str]:
    found = []
    for path in project.files:
        with open(path, "rb") as file:
            tree = ast.parse(file.read(), path)
        place = os.path.relpath(path, project.root)
        found += [f"{place}:{line} uses {name}, which will fail: {why}" for line, name, why in sorted(_findings(tree))]
    for library in project.libraries:
        if why := _LIBRARIES.get(name := library.module.partition(".")[0]):
            found.append(f"{library.place} uses {name}, which will fail: {why}")
    return list(dict.fromkeys(found))
