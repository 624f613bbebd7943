"""The pass that gives Inductor's regions to normrun, and the ways to turn it on."""

from . import lowering  # noqa: F401
from .explanation import Explanation, explain
from .inductor import backend, enable

__all__ = ["Explanation", "backend", "enable", "explain"]
