"""Finds the sizes of a graph's symbols from the shapes of fake tensors, whose sizes may be symbolic themselves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..._document import Json
from ...errors import BadInput


def sizes_from_shapes(document: Json, shapes: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """An axis that is a product, such as "batch*6", sets a symbol only if it has no other unknown one."""
    symbols = document.get("symbols") or {}
    sizes: dict[str, Any] = {}

    def refuse(name: str) -> BadInput:
        declared = document["inputs"][name]["shape"]
        return BadInput(f'input "{name}": its shape is {list(shapes[name])}, but the graph says {declared}')

    def factors_of(dim: int | str) -> list[Any]:
        if isinstance(dim, int) or dim in symbols:
            return [dim]
        return [word if word in symbols else int(word) for word in dim.split("*")]

    axes = []
    for name, shape in shapes.items():
        declared = document["inputs"][name]["shape"]
        if len(declared) != len(shape):
            raise refuse(name)
        axes += [(name, factors_of(dim), size) for dim, size in zip(declared, shape, strict=True)]
    for name, factors, size in sorted(axes, key=lambda axis: len(axis[1]) > 1):
        unknown = [factor for factor in factors if factor in symbols and factor not in sizes]
        known = math.prod(sizes.get(factor, factor) for factor in factors if factor not in unknown)
        if len(unknown) == 1 and not (isinstance(known, int) and known == 0):
            sizes[unknown[0]] = size // known
        # Comparing symbolic sizes would add guards. The run compares them.
        elif not unknown and isinstance(size, int) and isinstance(known, int) and size != known:
            raise refuse(name)
    return sizes
