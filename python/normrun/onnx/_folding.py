"""Shape arithmetic at conversion time.

Each symbolic size stands in as a large prime. ONNX's own evaluator can then do the arithmetic, and a product of sizes
is read back by factoring it.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

Array: TypeAlias = np.ndarray[Any, Any]

#: The ops that only select or multiply, and so keep a stand-in's meaning.
_KEEPS_FACTORS = {
    "Cast",
    "Concat",
    "Div",
    "Gather",
    "Identity",
    "Mul",
    "ReduceProd",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Unsqueeze",
    "Where",
}


class Unsupported(Exception):
    """Why a node cannot be converted."""


class Symbols:
    def __init__(self, numbers: Iterable[int]) -> None:
        """No stand-in divides any of the model's own `numbers`."""
        self._numbers = set(numbers) - {0}
        self.stand_ins: dict[str, int] = {}

    def stand_in(self, name: str) -> int:
        if name not in self.stand_ins:
            self.stand_ins[name] = next(
                filter(self._is_free_prime, itertools.count(max(self.stand_ins.values(), default=20_000) + 1))
            )
        return self.stand_ins[name]

    def is_symbolic(self, size: int) -> bool:
        return size != 0 and any(size % prime == 0 for prime in self.stand_ins.values())

    def holds_symbols(self, array: Array) -> bool:
        return array.dtype.kind == "i" and any(self.is_symbolic(int(size)) for size in array.flat)

    def spelled(self, shape: Sequence[int]) -> list[int | str]:
        """As a graph writes it: numbers, symbols, and -1 for a product."""
        names = {prime: name for name, prime in self.stand_ins.items()}
        sizes: list[int | str] = [names.get(size, -1) if self.is_symbolic(size) else size for size in shape]
        if sizes.count(-1) > 1:
            raise Unsupported("two of its sizes are products of symbolic sizes")
        return sizes

    def fold(self, node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> list[Array]:
        is_symbolic = any(map(self.holds_symbols, inputs.values()))
        # PyTorch's exporter looks for -1 in a shape this way.
        seeks_negative = node.op_type == "Equal" and any((array < 0).all() for array in inputs.values())
        if is_symbolic and node.op_type not in _KEEPS_FACTORS and not seeks_negative:
            raise Unsupported("it computes with a symbolic size; only products and quotients of those can be folded")
        if is_symbolic and node.op_type == "Div" and np.any(inputs[node.input[0]] % inputs[node.input[1]]):
            raise Unsupported("it divides a symbolic size by a number that is not a factor of it")
        evaluator = ReferenceEvaluator(node, opsets={"": opset})
        results = [np.asarray(result) for result in evaluator.run(None, dict(inputs))]
        if is_symbolic and not seeks_negative and any(result.dtype.kind != "i" for result in results):
            raise Unsupported("it turns a symbolic size into a number")
        return results

    def _is_free_prime(self, number: int) -> bool:
        is_prime = all(number % factor for factor in range(2, math.isqrt(number) + 1))
        return is_prime and all(other % number for other in self._numbers)
