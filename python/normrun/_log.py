"""Passes on what the core logs: warnings through `warnings`, and the rest to the logger "normrun"."""

import inspect
import logging
import warnings

from . import _core

_logger = logging.getLogger("normrun")


class RelayedLog:
    """Stands around calls of the core that may log. The core only queues its messages, as its threads lack the GIL."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        for level, text in dict.fromkeys(_core.take_log()):
            message = text.decode(errors="replace")
            if level == "warning":
                warnings.warn(message, stacklevel=_level_of_user())
            else:
                _logger.log(logging.INFO if level == "info" else logging.DEBUG, "%s", message)


def _level_of_user() -> int:
    """The caller's `stacklevel` for the nearest code outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "normrun":
        level, frame = level + 1, frame.f_back
    return level
