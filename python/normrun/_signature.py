"""What a graph takes and gives, and how the shapes of given arrays settle its symbols."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from . import _core
from .errors import BadInput

#: Each is a factor, and the symbols that multiply it.
Sizes: TypeAlias = list[tuple[int, list[str]]]


class TensorSpec(NamedTuple):
    name: str
    is_input: bool
    dtype: str
    #: An input's shape as the graph writes it.
    declared: list[int | str]
    shape: Sizes
    strides: Sizes
    host: bool
    updates: str | None


def tensors_of(graph: _core.Graph, ranges: Mapping[str, tuple[int, int]]) -> list[TensorSpec]:
    options = _core.Options()
    for symbol, (least, most) in ranges.items():
        options.set_dim(symbol, least, most)
    return [TensorSpec(*fields) for fields in graph.tensors(options)]


def evaluate(sizes: Sizes, symbols: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(math.prod((symbols[name] for name in names), start=factor) for factor, names in sizes)


def check_names(given: Sequence[str], inputs: Sequence[str]) -> None:
    for name in given:
        if name not in inputs:
            raise BadInput(f'unknown input "{name}"; the inputs are {", ".join(inputs)}')
    for name in inputs:
        if name not in given:
            raise BadInput(f'input "{name}": it was not given')


def settle_symbols(inputs: Sequence[tuple[TensorSpec, Sequence[int]]]) -> dict[str, int]:
    """Takes each input with the shape of its array."""
    symbols: dict[str, int] = {}
    origins: dict[str, str] = {}
    for spec, shape in inputs:
        fault = ""
        fits = len(shape) == len(spec.declared)
        for wanted, size in zip(spec.declared, shape, strict=False):
            if not isinstance(wanted, str):
                fits = fits and size == wanted
            elif wanted not in symbols:
                symbols[wanted], origins[wanted] = size, spec.name
            elif symbols[wanted] != size:
                fits, fault = False, f', and "{origins[wanted]}" makes {wanted} {symbols[wanted]}'
        if not fits:
            declared = ", ".join(map(str, spec.declared))
            raise BadInput(f'input "{spec.name}": its shape is {list(shape)}, but the graph says [{declared}]{fault}')
    return symbols
