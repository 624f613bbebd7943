"""One op's graph under construction, with what the translations of ATen's ops need to know."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..._document import Tensor
from ..._graph import Graph
from .._private import expression_of, hint_of, hint_of_factor


class Unsupported(Exception):
    """normrun has no translation for something. The text says what."""


def hint(size: Any) -> int:
    """A symbolic size's value in the call that is being traced. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    if (value := hint_of(size)) is None:
        raise Unsupported("a size depends on data")
    return value


@functools.lru_cache(maxsize=1024)
def _factored(expression: Any) -> tuple[int, list[Any]]:
    """A size as a whole number times its symbolic factors. A factor may be an expression, such as `height - 2`."""
    number, product = expression.factor().as_coeff_Mul()
    powers = {} if product == 1 else product.as_powers_dict()
    if not all(part.is_Integer and part > 0 for part in (number, *powers.values())):
        return 1, [expression]
    return int(number), [factor for factor, power in powers.items() for _ in range(power)]


class Writer(Graph):
    def __init__(self, symbols: dict[Any, str], result: Any, operands: Sequence[Any]) -> None:
        """`symbols` names each factor of a size, alike for all ops of a model. The others are fake tensors."""
        super().__init__()
        self._symbols, self._constants = symbols, 0
        self.result = result
        self.operand: Any = operands[0] if operands else None
        self.operand_dtypes = [operand.dtype for operand in operands]
        #: Of an op that cuts a tensor up: all its results, and the place of the one that is asked for.
        self.pieces: Sequence[Any] = ()
        self.piece = 0

    def sizes(self, shape: Sequence[Any]) -> list[int | str]:
        return [size if isinstance(size, int) else self._product(size) for size in shape]

    def _product(self, size: torch.SymInt) -> int | str:
        hint(size)
        number, factors = _factored(expression_of(size))
        names = [self._symbols.setdefault(factor, f"s{len(self._symbols)}") for factor in factors]
        for name, factor in zip(names, factors, strict=True):
            self._json.setdefault("symbols", {})[name] = hint_of_factor(size, factor)
        return "*".join(names + [str(number)] * (number != 1)) if names else number

    def constant(self, number: float, shape: Sequence[Any]) -> Tensor:
        self._constants += 1
        dtype = self.result.dtype if self.result.dtype in (torch.float64, torch.int64) else torch.float32
        value = int(number) if dtype == torch.int64 else float(number)
        return self.input(f"constant{self._constants}", self.sizes(shape), dtype, value=value)


def count(value: torch.Tensor) -> int:
    return math.prod(map(hint, value.shape))
