"""A graph under construction, with what the translations of ATen's ops need to know."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ..._document import Tensor
from ..._graph import Graph
from .._private import expression_of, hint_of


class Unsupported(Exception):
    """normrun has no translation for something. The text says what."""


def hint(size: Any) -> int:
    """A symbolic size's value in the call that is being traced. Reading it adds no guard."""
    if isinstance(size, int):
        return size
    if (value := hint_of(size)) is None:
        raise Unsupported("a size depends on data")
    return value


#: The symbolic factors of a size, each with its power.
Factors = Counter[Any]


def _factored(size: Any) -> tuple[int, Factors]:
    """A size as a whole number times its symbolic factors. A factor may be an expression, such as `height - 2`."""
    return (size, Counter()) if isinstance(size, int) else _factored_expression(expression_of(size))


@functools.lru_cache(maxsize=1024)
def _factored_expression(expression: Any) -> tuple[int, Factors]:
    number, product = expression.factor().as_coeff_Mul()
    powers = {} if product == 1 else product.as_powers_dict()
    if not all(part.is_Integer and part > 0 for part in (number, *powers.values())):
        return 1, Counter([expression])
    return int(number), Counter({factor: int(power) for factor, power in powers.items()})


def has_several_symbols(size: Any) -> bool:
    """Whether `size` is a product such as batch * tokens, which alone tells neither of them."""
    return _factored(size)[1].total() > 1


def _divided(factors: Factors, symbols: dict[str, Factors]) -> tuple[list[str], Factors]:
    """The symbols that divide a product, the largest first, and the factors that they leave over."""
    names: list[str] = []
    for name, own in sorted(symbols.items(), key=lambda entry: -entry[1].total()):
        while own <= factors:
            names, factors = [*names, name], factors - own
    return names, factors


class Writer(Graph):
    def __init__(self) -> None:
        super().__init__()
        #: Of the op in hand: its result and its first operand as fake tensors, and the dtypes of all its operands.
        self.result: Any = None
        self.operand: Any = None
        self.operand_dtypes: list[torch.dtype] = []
        #: By name, the product of factors that each symbol stands for.
        self._symbols: dict[str, Factors] = {}
        self._constants = 0

    def declare_sizes(self, sizes: Sequence[Any]) -> None:
        """Declares the symbols in which these sizes of the inputs can be written, and which they determine.

        A size that is one factor gets a symbol. In any other, the factors that those leave over get one together.
        """
        factored = [(size, *_factored(size)) for size in sizes]
        for size, number, factors in factored:
            if (number, factors.total()) == (1, 1) and self._known_size(size) is None:
                self._add_symbol(factors, hint(size))
        plain = dict(self._symbols)
        for size, number, factors in sorted(factored, key=lambda entry: entry[2].total()):
            if self._known_size(size) is None:
                known, rest = _divided(factors, plain)
                self._add_symbol(
                    rest, hint(size) // math.prod((self._json["symbols"][name] for name in known), start=number)
                )

    def _add_symbol(self, factors: Factors, default: int) -> None:
        self._symbols[self.symbol(f"size{len(self._symbols)}", default)] = factors

    def _known_size(self, size: Any) -> int | str | None:
        """None for a symbolic size that is no product of the symbols."""
        number, factors = _factored(size)
        names, rest = _divided(factors, self._symbols)
        return None if rest else "*".join(names + [str(number)] * (number != 1)) if names else number

    def sizes(self, shape: Sequence[Any], most_unknown: int = 0) -> list[int | str]:
        """A size that the inputs do not determine becomes -1."""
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
