"""Passes on what the core logs: warnings through `warnings`, and the rest to the logger "normrun"."""

import contextlib
import inspect
import logging
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from . import _core

_logger = logging.getLogger("normrun")
_warns = ContextVar("warns", default=True)


@contextlib.contextmanager
def warnings_as_info() -> Iterator[None]:
    """For graphs that the user did not write. Unlike `warnings.catch_warnings`, this leaves other threads alone."""
    token = _warns.set(False)
    try:
        yield
    finally:
        _warns.reset(token)


class RelayedLog:
    """Stands around calls of the core that may log. The core only queues its messages, as its threads lack the GIL."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for level, text in dict.fromkeys(_core.take_log()):
            message = text.decode(errors="replace")
            if level == "warning" and _warns.get():
                warnings.warn(message, stacklevel=_level_of_user())
            else:
                _logger.log(logging.DEBUG if level == "debug" else logging.INFO, "%s", message)


def _level_of_user() -> int:
    """The caller's `stacklevel` for the nearest code outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "normrun":
        level, frame = level + 1, frame.f_back
    return level
