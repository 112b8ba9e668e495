"""What Python lacks under WASI, supplied beneath the standard library so that other libraries need no change."""

import errno
import sys
import time
from types import ModuleType

from . import patches, selecting, sockets, threads, tls


class _Unmappable:
    """Libraries such as prometheus_client import `mmap` for a feature that few use."""

    def __init__(self, *_: object, **__: object) -> None:
        raise OSError(errno.ENODEV, "a plugin cannot map files into memory")


def install() -> None:
    """Must run before anything imports `socket`, `select` or `ssl`."""
    if any(isinstance(finder, patches.Finder) for finder in sys.meta_path):
        return
    modules = {"_socket": sockets.members(), "select": selecting.members(), "_ssl": tls.members()}
    modules["mmap"] = {"mmap": _Unmappable, "PAGESIZE": 65536}
    for name, members in modules.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(members)
    vars(time)["sleep"] = selecting.sleep
    threads.install()
    sys.meta_path.insert(0, patches.Finder())
