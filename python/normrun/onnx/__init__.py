"""ONNX models as normrun graphs. `python -m normrun.onnx` converts a file."""

from ._converter import convert

__all__ = ["convert"]
