"""How a handler fails."""

from enum import Enum


class ErrorsMode(Enum):
    """How an exception counts that is neither temporary nor permanent."""

    IGNORED = 1
    TEMPORARY = 2
    PERMANENT = 3


class PermanentError(Exception):
    """The handler is not tried again for this change."""


class TemporaryError(Exception):
    """The handler is tried again after the delay."""

    def __init__(self, message: object = None, /, delay: float | None = 60) -> None:
        super().__init__(message)
        self.delay = delay


class HandlerTimeoutError(PermanentError):
    pass


class HandlerRetriesError(PermanentError):
    pass


class HandlerChildrenRetry(TemporaryError):
    """Some of its sub-handlers have not finished."""


class AdmissionError(PermanentError):
    """The request is refused, with this message and HTTP status."""

    def __init__(self, message: str | None = "", code: int | None = 500) -> None:
        super().__init__(message)
        self.code = code


class LoginError(Exception):
    pass
