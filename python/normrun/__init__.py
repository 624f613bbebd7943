"""Normalization graphs as fused kernels, on NumPy, PyTorch and other DLPack arrays."""

from typing import Any

from ._core import version as __version__
from ._document import Tensor
from ._graph import Graph
from ._plan import Plan, compile
from .errors import BadInput, Error, ResourceError

__all__ = ["BadInput", "Error", "Graph", "Plan", "ResourceError", "Tensor", "__version__", "compile", "from_onnx"]


def from_onnx(model: Any) -> Graph:
    """The graph of an `onnx.ModelProto` or a model file, with its initializers as `weights`."""
    from .onnx import convert  # The onnx package is optional.

    return convert(model)
