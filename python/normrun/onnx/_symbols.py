"""Symbolic sizes at conversion time.

Each stands in as a large prime. Shapes are then plain integers, ONNX's own evaluator can do their arithmetic, and a
product of sizes is read back by factoring it.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

from ._errors import SizeFound


class Symbols:
    def __init__(self, numbers: Iterable[int]) -> None:
        """No stand-in divides any of the model's own `numbers`."""
        self._numbers = set(numbers) - {0}
        self.stand_ins: dict[str, int] = {}
        #: Pairs of sizes that were broadcast together. The result went by the first, which is wrong if that alone is 1.
        self.taken_as_equal: set[tuple[int, int]] = set()

    def stand_in(self, name: str) -> int:
        if name not in self.stand_ins:
            self.stand_ins[name] = next(
                filter(self._is_free_prime, itertools.count(max(self.stand_ins.values(), default=20_000) + 1))
            )
        return self.stand_ins[name]

    def is_symbolic(self, size: int) -> bool:
        return size != 0 and any(size % prime == 0 for prime in self.stand_ins.values())

    def factors(self, size: int) -> list[int | str]:
        """The symbols that it is a product of, and the rest unless that is 1."""
        for name, prime in self.stand_ins.items():
            if size != 0 and size % prime == 0:
                return [name, *self.factors(size // prime)]
        return [] if size == 1 else [size]

    def product(self, size: int) -> int | str:
        """As a graph writes it: a number, a symbol, or factors with * between."""
        return "*".join(map(str, self.factors(size))) if self.is_symbolic(size) else size

    def spelled(self, shape: Sequence[int]) -> list[int | str]:
        """For a reshape, with -1 for a lone product."""
        products = [len(self.factors(size)) > 1 for size in shape]
        return [-1 if products[axis] and sum(products) == 1 else self.product(size) for axis, size in enumerate(shape)]

    def broadcast(self, *shapes: Sequence[int]) -> tuple[int, ...]:
        result = []
        for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
            first, *others = sorted((size for size in column if size != 1), key=self.is_symbolic) or [1]
            if self.is_symbolic(first):
                self.taken_as_equal.update((first, other) for other in others if other != first)
            result.append(first)
        return tuple(result[::-1])

    def require_equal(self, first: int, second: int) -> None:
        """A symbol that must equal a number is that number."""
        for name, prime in self.stand_ins.items():
            if prime in (first, second) and not self.is_symbolic(other := first + second - prime):
                raise SizeFound(name, other)

    def _is_free_prime(self, number: int) -> bool:
        is_prime = all(number % factor for factor in range(2, math.isqrt(number) + 1))
        return is_prime and all(other % number for other in self._numbers)
