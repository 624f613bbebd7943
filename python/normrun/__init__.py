"""Normalization graphs as fused kernels, on NumPy, PyTorch and other DLPack arrays."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from ._core import version as __version__
from ._document import Tensor
from ._graph import Graph
from ._plan import Plan, compile
from .errors import BadInput, Error, ResourceError

__all__ = ["BadInput", "Error", "Graph", "Plan", "ResourceError", "Tensor", "__version__", "compile", "from_onnx"]


def __getattr__(name: str) -> Any:
    if name in ("onnx", "torch"):
        return importlib.import_module("." + name, __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def from_onnx(model: Any, shapes: Mapping[str, Sequence[int | str]] | None = None) -> Graph:
    """The graph of an `onnx.ModelProto` or a model file, with its initializers as `weights`.

    `shapes` are for inputs whose shapes the model leaves open: sizes, or names for symbols.
    """
    from .onnx import convert  # The onnx package is optional.

    return convert(model, shapes)
