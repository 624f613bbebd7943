"""normrun in PyTorch programs."""

from . import _version, functional, nn  # noqa: F401
from ._accelerate import Report, accelerate
from ._function import Function
from .functional import add_layer_norm, add_rms_norm

__all__ = ["Function", "Report", "accelerate", "add_layer_norm", "add_rms_norm", "functional", "nn"]
