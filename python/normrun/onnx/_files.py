"""Tensor files, through the core's writer."""

from collections.abc import Mapping
from pathlib import Path

from .. import _core
from ._builder import Array


def write_tensors(file: Path, tensors: Mapping[str, Array]) -> None:
    _core.write_tensors(
        file, {name: (array.dtype.name, array.shape, array.tobytes()) for name, array in tensors.items()}
    )
