"""A graph under construction, with what the translations of ATen's ops need to know."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._document import Tensor
from .._graph import Graph
from ._private import expression_of, hint_of


class Unsupported(Exception):
    """normrun has no translation for something. The text says what."""


def hint(size: Any) -> int:
    """A symbolic size's value in the call that is being traced. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    if (value := hint_of(size)) is None:
        raise Unsupported("a size depends on data")
    return value


def _expression(size: Any) -> Any:
    return size if isinstance(size, int) else expression_of(size)


def is_product(size: Any) -> bool:
    """Whether `size` is a product, such as batch * tokens. A graph's input takes a number or one symbol an axis."""
    return not isinstance(size, int) and bool(expression_of(size).is_Mul)


class Writer(Graph):
    def __init__(self) -> None:
        super().__init__()
        #: Of the op in hand: its result and its first operand as fake tensors, and the dtypes of all its operands.
        self.result: Any = None
        self.operand: Any = None
        self.operand_dtypes: list[torch.dtype] = []
        self._symbols: dict[Any, str] = {}
        self._constants = 0

    def declare_sizes(self, shape: Sequence[Any]) -> list[int | str]:
        """Gives each symbolic size of an input a symbol."""
        for size in shape:
            if self._known_size(size) is None:
                self._symbols[_expression(size)] = self.symbol(f"size{len(self._symbols)}", hint(size))
        return self.sizes(shape)

    def _known_size(self, size: Any) -> int | str | None:
        """None for a symbolic size that no input has."""
        expression = _expression(size)
        return int(expression) if isinstance(size, int) or expression.is_number else self._symbols.get(expression)

    def sizes(self, shape: Sequence[Any], most_unknown: int = 0) -> list[int | str]:
        """A size that no input has becomes -1."""
        sizes = [self._known_size(size) for size in shape]
        if sizes.count(None) > most_unknown:
            raise Unsupported(f"the dynamic shape {list(shape)} cannot be written in the sizes of its inputs")
        return [-1 if size is None else size for size in sizes]

    def constant(self, number: float, shape: Sequence[Any]) -> Tensor:
        self._constants += 1
        dtype = torch.float64 if self.result.dtype == torch.float64 else torch.float32
        return self.input(f"constant{self._constants}", self.sizes(shape), dtype, value=float(number))


def count(value: torch.Tensor) -> int:
    return math.prod(map(hint, value.shape))


def size_in_bytes(value: torch.Tensor) -> int:
    """What reading it costs: a broadcast axis is free."""
    sizes = [hint(size) for size, stride in zip(value.shape, value.stride(), strict=True) if hint(stride) != 0]
    return math.prod(sizes) * int(value.dtype.itemsize)
