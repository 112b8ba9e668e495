"""Kubernetes Events, from the helpers and from the lines of an object's logger."""

import logging
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from enum import Enum
from typing import Any

from kopje._json import write

from ._bodies import build_object_reference
from ._operator import operator

Logger = logging.Logger | logging.LoggerAdapter[Any]
_Objects = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_LONGEST_MESSAGE = 1024
_TYPES = {logging.DEBUG: "Debug", logging.INFO: "Normal", logging.WARNING: "Warning", logging.ERROR: "Error"}

object_log = logging.getLogger("kopf.objects")


def _post(about: Mapping[str, Any], kind: str, reason: str, message: str) -> None:
    # An Event about an Event would never end.
    if about.get("kind") == "Event":
        return
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2 - 1]}...{message[2 - _LONGEST_MESSAGE // 2 :]}"
    posting = operator.settings.posting
    body = {"involvedObject": about, "type": kind, "reason": reason, "message": message}
    body |= {"metadata": {"generateName": posting.event_name_prefix}}
    body |= {"reportingComponent": posting.reporting_component, "reportingInstance": posting.reporting_instance}
    operator.background.post_core_event(write(body))


def event(objs: _Objects, *, type: str, reason: str, message: str = "", backoffs: object = None) -> None:
    if operator.settings.posting.enabled:
        for one in [objs] if isinstance(objs, Mapping) else objs:
            _post(build_object_reference(one), type, reason, str(message))


def _event_at(level: int, objs: _Objects, reason: str, message: str) -> None:
    if operator.settings.posting.level <= level:
        event(objs, type=_TYPES[level], reason=reason, message=message)


def info(objs: _Objects, *, reason: str, message: str = "", backoffs: object = None) -> None:
    _event_at(logging.INFO, objs, reason, message)


def warn(objs: _Objects, *, reason: str, message: str = "", backoffs: object = None) -> None:
    _event_at(logging.WARNING, objs, reason, message)


def exception(
    objs: _Objects, *, reason: str = "", message: str = "", exc: BaseException | None = None, backoffs: object = None
) -> None:
    error = exc or sys.exception()
    _event_at(logging.ERROR, objs, reason or type(error).__name__, f"{message} {error}" if message else f"{error}")


class ObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """Its lines become Events if `settings.posting.loggers` is on."""

    _is_local = False

    def __init__(self, *, body: Mapping[str, Any], settings: object) -> None:
        about = dict.fromkeys(("apiVersion", "kind", "name", "uid", "namespace")) | build_object_reference(body)
        extra = {"settings": settings, "k8s_skip": self._is_local, "k8s_ref": about}
        super().__init__(object_log, extra, merge_extra=True)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return super().process(msg, {**kwargs, "extra": kwargs.get("extra") or {}})


class LocalObjectLogger(ObjectLogger):
    """Its lines never become Events."""

    _is_local = True


class Poster(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        posting = operator.settings.posting
        is_wanted = posting.enabled and posting.loggers and record.levelno >= posting.level
        if is_wanted and not getattr(record, "k8s_skip", True):
            kind = next((kind for most, kind in _TYPES.items() if record.levelno <= most), "Fatal")
            _post(vars(record)["k8s_ref"], kind, "Logging", self.format(record))


class LogFormat(Enum):
    PLAIN = "%(message)s"
    FULL = "[%(asctime)s] %(name)-20.20s [%(levelname)-8.8s] %(message)s"
    JSON = "-json-"


def configure(
    debug: bool | None = None, verbose: bool | None = None, quiet: bool | None = None, *_: Any, **__: Any
) -> None:
    """Sets the level. The format is the host's."""
    logging.getLogger().setLevel(logging.DEBUG if debug or verbose else logging.WARNING if quiet else logging.INFO)
