"""The operator's settings, with kopf's defaults."""

import logging
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from ._resources import Selector
from ._storages import AnnotationsDiffBaseStorage, SmartProgressStorage

_BACKOFFS = (1, 1, 2, 3, 5, 8, 13, 21)
_EXECUTOR = ThreadPoolExecutor()
_DEFAULTS: dict[str, dict[str, Any]] = {
    "process": {"ultimate_exiting_timeout": 600},
    "posting": {"enabled": True, "loggers": False, "level": logging.INFO}
    | {"reporting_component": "kopf", "reporting_instance": "dev", "event_name_prefix": "kopf-event-"}
    | {"default_backoffs": _BACKOFFS, "logging_backoffs": _BACKOFFS[:5], "worker_limit": None, "idle_timeout": 1.0},
    "peering": {"name": "default", "priority": 0, "lifetime": 60, "namespaced": True}
    | dict.fromkeys(("stealth", "mandatory", "standalone", "clusterwide"), False),
    "watching": {"reconnect_backoff": 0.1, "inactivity_timeout": 70.0, "initial_streaming": False}
    | dict.fromkeys(("server_timeout", "client_timeout", "connect_timeout", "chunk_size")),
    "queueing": {"worker_limit": None, "idle_timeout": 5.0, "exit_timeout": 2.0, "batch_window": 0.1}
    | {"error_delays": (*_BACKOFFS, 34, 55, 89, 144, 233, 377, 610)},
    "scanning": {"disabled": False},
    "admission": {"server": None, "managed": None},
    "execution": {"default_backoff": 60, "executor": _EXECUTOR, "max_workers": None},
    "background": {"cancellation_polling": 60, "instant_exit_timeout": None, "instant_exit_zero_time_cycles": 10},
    "networking": {"request_timeout": 300, "connect_timeout": None, "error_backoffs": _BACKOFFS}
    | {"enforce_retry_after": False, "trust_env": False},
    "persistence": {"finalizer": "kopf.zalando.org/KopfFinalizerMarker", "consistency_timeout": 5.0},
}
_USED = {"execution.default_backoff", "queueing.worker_limit", "persistence.finalizer"} | {
    f"posting.{name}"
    for name in ("enabled", "loggers", "level", "reporting_component", "reporting_instance", "event_name_prefix")
}


class SelectorMapping(UserDict[Any, str]):
    """Its keys name resources, as the arguments of a decorator do."""

    def _selector(self, key: Any) -> Selector:
        if isinstance(key, Selector):
            return key
        return Selector(*(key if isinstance(key, tuple) else key.split("/") if isinstance(key, str) else [key]))

    def __setitem__(self, key: Any, value: str) -> None:
        self.data[self._selector(key)] = value

    def __getitem__(self, key: Any) -> str:
        return self.data[self._selector(key)]

    def __delitem__(self, key: Any) -> None:
        del self.data[self._selector(key)]

    def __contains__(self, key: Any) -> bool:
        return self._selector(key) in self.data


class OperatorSettings:
    process: Any
    posting: Any
    peering: Any
    watching: Any
    queueing: Any
    scanning: Any
    admission: Any
    execution: Any
    background: Any
    networking: Any
    persistence: Any

    def __init__(self, **groups: Any) -> None:
        vars(self).update({name: SimpleNamespace(**defaults) for name, defaults in _DEFAULTS.items()})
        self.persistence.diffbase_storage = AnnotationsDiffBaseStorage()
        self.persistence.progress_storage = SmartProgressStorage()
        for name in ("label_selectors", "field_selectors", "shard_selectors"):
            setattr(self.watching, name, SelectorMapping())
        vars(self).update(groups)

    @property
    def batching(self) -> Any:
        """The earlier name of `queueing`."""
        return self.queueing


def without_effect(settings: OperatorSettings) -> list[str]:
    """Those that the operator has changed, and that mean nothing here."""
    return [
        f"{group}.{name}"
        for group, defaults in _DEFAULTS.items()
        for name, default in defaults.items()
        if f"{group}.{name}" not in _USED and getattr(getattr(settings, group), name, default) != default
    ]
