"""What the conversion of one node works with."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from .._document import Operand, Tensor
from .._graph import Graph
from ._folding import Array, Symbols, Unsupported

FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")
DTYPES = (*FLOATS, "bool", "int32", "int64")


def dtype_of(element_type: int) -> str:
    return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]


@dataclasses.dataclass
class Value:
    """A tensor of the graph, or a constant, which becomes one only if a node reads it."""

    shape: tuple[int, ...]
    dtype: str
    tensor: Tensor | None = None
    constant: Array | None = None
    name: str = ""
    is_weight: bool = False

    @classmethod
    def of(cls, constant: Array, name: str, is_weight: bool = False) -> "Value":
        return cls(constant.shape, constant.dtype.name, None, constant, name, is_weight)


class Builder:
    def __init__(self, symbols: Symbols) -> None:
        self.graph = Graph()
        self.symbols = symbols

    def tensor(self, value: Value) -> Tensor:
        if value.tensor is None:
            assert value.constant is not None
            if self.symbols.holds_symbols(value.constant):
                raise Unsupported("it computes with a symbolic size")
            if value.dtype not in DTYPES:
                raise Unsupported(f'"{value.name}" has the dtype {value.dtype}, which graphs do not have')
            numbers = value.constant.astype(np.float64)
            is_inline = not value.is_weight and 0 < numbers.size <= 64 and np.isfinite(numbers).all()
            value.tensor = self.graph.input(
                value.name, value.shape, value.dtype, value=numbers.ravel().tolist() if is_inline else None
            )
            if not is_inline:
                self.graph.weights[value.name] = value.constant
        return value.tensor

    def operand(self, value: Value) -> Operand:
        """A number where that will do, since kernels can build it in."""
        constant = value.constant
        if (
            constant is not None
            and constant.ndim == 0
            and np.isfinite(constant)
            and not self.symbols.holds_symbols(constant)
        ):
            return float(constant)
        return self.tensor(value)

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if tuple(shape) == value.shape:
            return value
        return Value(tuple(shape), value.dtype, self.graph.reshape(self.tensor(value), self.symbols.spelled(shape)))

    def expand(self, value: Value, shape: Sequence[int]) -> Value:
        shape = broadcast(value.shape, shape)
        added = [
            size if own == 1 else 1 for size, own in zip(shape, broadcast(value.shape, [1] * len(shape)), strict=True)
        ]
        if any(map(self.symbols.is_symbolic, added)):
            raise Unsupported("it expands along a symbolic size")
        ones = self.graph.input(f"ones_{len(self.graph._json['nodes'])}", added, "float32", value=1)
        return Value(shape, value.dtype, self.graph.mul(self.tensor(value), ones))


class Node:
    def __init__(self, builder: Builder, proto: onnx.NodeProto, inputs: Sequence[Value | None], opset: int) -> None:
        self.builder = builder
        self.graph = builder.graph
        self.op = proto.op_type
        self.opset = opset
        self.inputs = inputs
        self.output_count = len(proto.output)
        self._attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}

    def __getitem__(self, index: int) -> Value:
        value = self.find(index)
        if value is None:
            raise Unsupported(f"its input {index} is missing")
        return value

    def find(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> Tensor:
        return self.builder.tensor(self[index])

    def operand(self, index: int) -> Operand:
        return self.builder.operand(self[index])

    def port(self, index: int) -> Operand | None:
        return None if self.find(index) is None else self.operand(index)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._attributes.get(name, default)

    def integers(self, index: int, attribute: str) -> list[int]:
        """Older opsets have as an attribute what newer ones have as an input."""
        if self.find(index) is None:
            return list(self.attribute(attribute, []))
        constant = self[index].constant
        if constant is None:
            raise Unsupported(f"its {attribute} is not known until the model runs")
        return [int(number) for number in constant.flat]

    def like_input(self, tensor: Tensor) -> Value:
        return Value(self[0].shape, self[0].dtype, tensor)
