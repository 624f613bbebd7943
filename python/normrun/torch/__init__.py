"""normrun in PyTorch programs."""

from . import _version  # noqa: F401
from ._function import Function

__all__ = ["Function"]
