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

FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")
INTEGERS = ("int32", "int64")
OUTPUT_DTYPES = (*FLOATS, "bool", "int8", *INTEGERS)
DTYPES = (*OUTPUT_DTYPES, "float8_e8m0fnu")
#: With their ranges. Graphs have only int8, so constants and tensors between nodes hold the others as floats.
NARROW_INTEGERS = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (4, 8, 16)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (4, 8, 16)},
}
#: For constants. NumPy has one float4 in a byte, where a graph's arrays have two.
_WIDER = {dtype: "float32" for dtype in NARROW_INTEGERS if dtype not in DTYPES} | {"float4_e2m1fn": "float8_e4m3fn"}


def dtype_of(element_type: int) -> str:
    return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


def _are_numbers(array: Array) -> bool:
    """Whether a graph file's numbers hold them exactly."""
    return bool((np.abs(array.astype(np.float64)) < (2**53 if array.dtype.kind == "i" else np.inf)).all())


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
    #: The stand-in of the symbolic size that was cast to this float.
    size: int | None = None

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
        if constant is not None and constant.ndim == 0 and _are_numbers(constant) and not value.is_symbolic:
            return float(constant)
        return self.tensor(value)

    def apply(self, op: str, dtype: str, *operands: Operand) -> Tensor:
        """An op on values of `dtype`. An integer that was cast from a narrow one is a float here, and needs float64."""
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
        if shape == value.shape:
            return value
        self._check_broadcasts(math.prod(filter(None, shape)))
        return Value(shape, value.dtype, self.graph.expand(self.tensor(value), list(map(self.symbols.product, shape))))

    def slice(self, value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
        """Between bounds inside the axis. A symbolic `stop` needs a start of 0 and a step of 1."""
        if (start, stop, step) == (0, value.shape[axis], 1):
            return value
        self._check_broadcasts(stop)
        if not self.symbols.is_symbolic(stop):
            self._raise_default(value.shape[axis], stop)
        part = self.graph.slice(self.tensor(value), axis=axis, start=start, stop=self.symbols.product(stop), step=step)
        return Value((*value.shape[:axis], len(range(start, stop, step)), *value.shape[axis + 1 :]), value.dtype, part)

    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        shape = (*value.shape[:axis], *indices.shape, *value.shape[axis + 1 :])
        return Value(shape, value.dtype, self.graph.gather(self.tensor(value), self.tensor(indices), axis=axis))

    def iota(self, shape: Sequence[int]) -> Tensor:
        """Each element's coordinate along the first axis."""
        self._check_broadcasts(shape[0])
        return self.graph.iota(list(map(self.symbols.product, shape)), axis=0)

    def positions(self, count: int, most: int, stem: str) -> Value:
        """0 to `count` - 1. A symbolic `count` may be up to `most`."""
        length = most if self.symbols.is_symbolic(count) else count
        if self.symbols.is_symbolic(length):
            raise Unsupported("both its tokens and its table of positions have a symbolic size; give the inputs' sizes")
        return self.slice(Value.of(np.arange(length), stem + ".positions"), 0, 0, count)

    def require_at_least(self, value: Value, axis: int, size: int) -> None:
        """Makes the graph refuse a shorter axis, by a slice that nothing reads."""
        self.slice(value, axis, 0, size)

    def _raise_default(self, size: int, least: int) -> None:
        """A graph is checked at the default sizes of its symbols."""
        symbol, *_ = self.symbols.factors(size) or [1]
        if isinstance(symbol, str):
            defaults = self.graph._json["symbols"]
            defaults[symbol] = max(defaults[symbol], least)

    def _constant(self, value: Value) -> Tensor:
        assert value.constant is not None
        if wider := _WIDER.get(value.dtype):
            return self._constant(Value.of(value.constant.astype(wider), value.name, value.is_weight))
        if value.dtype not in DTYPES:
            raise Unsupported(f'"{value.name}" has the dtype {value.dtype}, which graphs do not have')
        is_small = not value.is_weight and 0 < value.constant.size <= 64
        if is_small and _are_numbers(value.constant):
            numbers = value.constant.astype(np.float64).ravel().tolist()
            return self.graph.input(value.name, value.shape, value.dtype, value=numbers)
        self.graph.weights[value.name] = value.constant
        return self.graph.input(value.name, value.shape, value.dtype)

    def _size(self, value: Value) -> Tensor:
        assert value.constant is not None
        if math.prod(value.shape) != 1 or value.constant.item() < 0:
            raise Unsupported("it computes with a list of symbolic sizes; only a single size can be a value")
        self._check_broadcasts(value.constant.item())
        count = self.graph._apply("size", self._ones(value.constant.item()), compute_dtype="float64")
        return self.graph.reshape(count, value.shape)

    def _ones(self, count: int) -> Tensor:
        """That many, which take no memory."""
        name = f"#ones_{len(self.graph._json['inputs'])}"
        return self.graph.input(name, self.symbols.factors(count), "float32", value=1)

    def _check_broadcasts(self, count: int) -> None:
        """Makes the graph refuse the sizes at which `count` would be wrong, by a reshape that nothing reads."""
        for first, second in sorted(self.symbols.taken_as_equal):
            if self.symbols.is_symbolic(math.gcd(first, count)):
                self.symbols.taken_as_equal.remove((first, second))
                self.graph.reshape(self._ones(first), self.symbols.factors(second))
