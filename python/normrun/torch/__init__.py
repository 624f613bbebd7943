"""normrun in PyTorch programs: a backend for torch.compile, drop-in layers, and graphs as functions."""

import importlib
from typing import TYPE_CHECKING, Any

# The first, so that it refuses an old PyTorch before another module fails on it.
from . import _version  # noqa: F401  # isort: skip
from . import functional, nn, optim
from ._accelerate import Report, accelerate
from ._function import Function
from .functional import add_layer_norm, add_rms_norm

if TYPE_CHECKING:
    from ._backend import Explanation, backend, enable, explain

__all__ = [
    "Explanation",
    "Function",
    "Report",
    "accelerate",
    "add_layer_norm",
    "add_rms_norm",
    "backend",
    "enable",
    "explain",
    "functional",
    "nn",
    "optim",
]

#: These import Inductor, which takes seconds.
_OF_BACKEND = "backend", "enable", "explain", "Explanation"


def __getattr__(name: str) -> Any:
    if name in _OF_BACKEND:
        return getattr(importlib.import_module("._backend", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
