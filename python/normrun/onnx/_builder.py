"""The graph under construction, and ONNX's values in it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from .._document import Operand, Tensor
from .._graph import Graph
from ._errors import Unsupported
from ._symbols import Symbols

Array: TypeAlias = np.ndarray[Any, Any]

FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")
INTEGERS = ("int32", "int64")
DTYPES = (*FLOATS, "bool", *INTEGERS)
#: With their ranges. Graphs do not have these, so constants and tensors between nodes hold them as floats.
NARROW_INTEGERS = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (4, 8, 16)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (4, 8, 16)},
}


def dtype_of(element_type: int) -> str:
    return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


@dataclasses.dataclass
class Value:
    """A tensor of the graph, or a constant, which becomes one only if a node reads it."""

    shape: tuple[int, ...]
    dtype: str
    tensor: Tensor | None = None
    constant: Array | None = None
    name: str = ""
    is_weight: bool = False
    #: The constant holds stand-ins for symbolic sizes.
    is_symbolic: bool = False

    @classmethod
    def of(cls, constant: Array, name: str, is_weight: bool = False) -> "Value":
        return cls(constant.shape, constant.dtype.name, None, constant, name, is_weight)

    @classmethod
    def of_sizes(cls, sizes: Array, name: str, symbols: Symbols) -> "Value":
        is_symbolic = any(map(symbols.is_symbolic, sizes.ravel().tolist()))
        return dataclasses.replace(cls.of(sizes, name), is_symbolic=is_symbolic)


class Builder:
    def __init__(self, symbols: Symbols) -> None:
        self.graph = Graph()
        self.symbols = symbols

    def tensor(self, value: Value) -> Tensor:
        if value.tensor is None:
            value.tensor = self._size(value) if value.is_symbolic else self._constant(value)
        return value.tensor

    def operand(self, value: Value) -> Operand:
        """A number where that will do, since kernels can build it in."""
        constant = value.constant
        if constant is not None and constant.ndim == 0 and np.isfinite(constant) and not value.is_symbolic:
            return float(constant)
        return self.tensor(value)

    def apply(self, op: str, dtype: str, *operands: Operand) -> Tensor:
        """An op on values of `dtype`. Integers are carried in float64, which holds them exactly up to 2^53."""
        return self.graph._apply(op, *operands, compute_dtype="float64" if dtype in INTEGERS else None)

    def rounded(self, value: Value, dtype: str) -> Value:
        return Value(value.shape, dtype, self.graph.declare(self.graph.identity(self.tensor(value)), dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if tuple(shape) == value.shape:
            return value
        return Value(tuple(shape), value.dtype, self.graph.reshape(self.tensor(value), self.symbols.spelled(shape)))

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        shape = tuple(value.shape[axis] for axis in perm)
        return Value(shape, value.dtype, self.graph.transpose(self.tensor(value), list(perm)))

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        shape = self.symbols.broadcast(value.shape, shape)
        value = self.reshape(value, (1,) * (len(shape) - len(value.shape)) + value.shape)
        tensor = self.tensor(value)
        for axis, size in enumerate(shape):
            if size != value.shape[axis]:
                ones = self.graph.reshape(self._ones(size), [-1, *[1] * (len(shape) - axis - 1)])
                tensor = self.apply("mul", value.dtype, tensor, ones)
        return Value(shape, value.dtype, tensor)

    def _constant(self, value: Value) -> Tensor:
        assert value.constant is not None
        if value.dtype in NARROW_INTEGERS:
            return self._constant(Value.of(value.constant.astype(np.float32), value.name, value.is_weight))
        if value.dtype not in DTYPES:
            raise Unsupported(f'"{value.name}" has the dtype {value.dtype}, which graphs do not have')
        is_small = not value.is_weight and 0 < value.constant.size <= 64
        if is_small and np.isfinite(numbers := value.constant.astype(np.float64)).all():
            return self.graph.input(value.name, value.shape, value.dtype, value=numbers.ravel().tolist())
        self.graph.weights[value.name] = value.constant
        return self.graph.input(value.name, value.shape, value.dtype)

    def _size(self, value: Value) -> Tensor:
        assert value.constant is not None
        if math.prod(value.shape) != 1 or value.constant.item() < 0:
            raise Unsupported("it computes with a list of symbolic sizes; only a single size can be a value")
        count = self.graph._apply("size", self._ones(value.constant.item()), compute_dtype="float64")
        return self.graph.reshape(count, value.shape)

    def _ones(self, count: int) -> Tensor:
        """That many, which take no memory."""

        def declare(size: int) -> Tensor:
            name = f"#ones_{len(self.graph._json['inputs'])}"
            return self.graph.input(name, self.symbols.factors(size), "float32", value=1)

        # The graph must refuse the sizes at which `count` would be wrong, and a reshape that nothing reads does that.
        for first, second in sorted(self.symbols.taken_as_equal):
            if self.symbols.is_symbolic(math.gcd(first, count)):
                self.symbols.taken_as_equal.remove((first, second))
                self.graph.reshape(declare(first), self.symbols.factors(second))
        return declare(count)
