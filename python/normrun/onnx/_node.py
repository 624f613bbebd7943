"""What the conversion of one node works with."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx

from .._document import Operand, Tensor
from ._builder import Builder, Value
from ._errors import Unsupported


class Node:
    def __init__(self, builder: Builder, proto: onnx.NodeProto, inputs: Sequence[Value | None], opset: int) -> None:
        self.builder = builder
        self.graph = builder.graph
        self.symbols = builder.symbols
        self.op = proto.op_type
        self.opset = opset
        self.inputs = list(inputs)
        #: An empty name leaves an output out.
        self.outputs = list(proto.output)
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
            raise Unsupported(f"its input {attribute} is not known until the model runs")
        return [int(number) for number in constant.flat]

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Counted from the front."""
        rank = len(self[0].shape) if rank is None else rank
        if not -rank <= axis < rank:
            raise Unsupported(f"its axis {axis} is outside a tensor of rank {rank}")
        return axis % rank

    def like_input(self, tensor: Tensor) -> Value:
        return Value(self[0].shape, self[0].dtype, tensor)

    def pointwise(self, tensor: Tensor, dtype: str | None = None) -> Value:
        """A result of the shape to which the inputs broadcast."""
        shape = self.symbols.broadcast(*(value.shape for value in self.inputs if value))
        return Value(shape, dtype or self[0].dtype, tensor)


#: Gives a node's outputs, in order. Those that it leaves off the end must not be read.
Conversion: TypeAlias = Callable[[Node], list[Value]]
