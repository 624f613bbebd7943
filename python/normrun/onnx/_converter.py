"""Walks a model's nodes, folding those on constants and converting the others."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from .._document import FilePath, Shape
from .._graph import Graph
from ..errors import BadInput
from ._attributes import check_known
from ._builder import DTYPES, FLOATS, INTEGERS, OUTPUT_DTYPES, Builder, Value, dtype_of
from ._errors import SizeFound, Unsupported
from ._folding import can_fold, fold
from ._indexing import INDEXING
from ._model import Model, Shapes, op_of
from ._node import Node
from ._norms import NORMS
from ._pointwise import EXACT, POINTWISE, SELECTING
from ._products import PRODUCTS
from ._quantization import QUANTIZATION
from ._ranges import RANGES
from ._reductions import EXACT_REDUCTIONS, REDUCTIONS
from ._rotary import ROTARY
from ._scatters import SCATTERS
from ._symbols import Symbols
from ._views import REPEATS, VIEWS
from ._windows import WINDOWS

OPS = INDEXING | NORMS | POINTWISE | PRODUCTS | QUANTIZATION | RANGES | REDUCTIONS | REPEATS | ROTARY | SCATTERS | VIEWS
OPS |= WINDOWS
_CONVERTED = {*OPS, "Shape", "Size"}
_ON_ANY_DTYPE = {
    *INDEXING,
    *RANGES,
    *REPEATS,
    *SCATTERS,
    *VIEWS,
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "Pad",
    "com.microsoft.EmbedLayerNormalization",
}
_ON_INTEGERS = EXACT | EXACT_REDUCTIONS


def convert(model: onnx.ModelProto | FilePath, shapes: Shapes | None = None) -> Graph:
    opened = Model(model)
    input_shapes, sizes = opened.input_shapes(shapes or {})
    while True:
        try:
            return _Converter(opened, sizes).convert(input_shapes)
        except SizeFound as found:
            sizes[found.symbol] = found.size


def _numbers_in(graph: onnx.GraphProto) -> Iterator[int]:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in attributes:
        yield from (attribute.i, *attribute.ints)
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        yield from tensor.dims
        # Longer ones are tables, not shapes.
        if tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64) and math.prod(tensor.dims) <= 64:
            yield from map(int, onnx.numpy_helper.to_array(tensor).flat)


class _Converter:
    def __init__(self, model: Model, sizes: Mapping[str, int]) -> None:
        self._model = model
        self._sizes = sizes
        self._values: dict[str, Value] = {}

    def convert(self, shapes: Shapes) -> Graph:
        model, place = self._model, "initializers"
        last_nodes = [model.producers[output.name] for output in model.graph.output if output.name in model.producers]
        order = model.in_order(sorted(model.in_order(last_nodes)))
        try:
            given = [size for shape in shapes.values() for size in shape if not isinstance(size, str)]
            self._builder = Builder(Symbols([*_numbers_in(model.graph), *given, *self._sizes.values()]))
            self._builder.graph._source = model.source
            for tensor in model.graph.initializer:
                self._values[tensor.name] = Value.of(onnx.numpy_helper.to_array(tensor), tensor.name, is_weight=True)
            for name, described in model.inputs.items():
                place = f'input "{name}"'
                self._add_input(name, shapes[name], dtype_of(described.type.tensor_type.elem_type))
            for index in order:
                place = model.title(index)
                self._values.update(zip(model.nodes[index].output, self._results_of(model.nodes[index]), strict=False))
            for output in model.graph.output:
                place = f'output "{output.name}"'
                self._add_output(output.name)
        except Unsupported as error:
            raise BadInput(f"{model.source}, {place}: {error}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise BadInput(f"{model.source}, {place}: it is not valid ONNX ({error})") from error
        self._builder.graph.validate()
        return self._builder.graph

    def _find(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        if name in self._model.producers:
            raise Unsupported(
                f'the output "{name}" of {self._model.title(self._model.producers[name])} is not supported'
            )
        raise Unsupported(f'nothing gives "{name}"')

    def _add_input(self, name: str, declared: Shape, dtype: str) -> None:
        if dtype not in DTYPES:
            raise Unsupported(f"graphs do not have its dtype, {dtype}")
        graph, symbols = self._builder.graph, self._builder.symbols
        spelled = [self._sizes.get(size, size) if isinstance(size, str) else size for size in declared]
        for size in dict.fromkeys(spelled):
            if isinstance(size, str) and size not in symbols.stand_ins:
                graph.symbol(size, 1)
        shape = tuple(symbols.stand_in(size) if isinstance(size, str) else int(size) for size in spelled)
        self._values[name] = Value(shape, dtype, graph.input(name, spelled, dtype))

    def _results_of(self, proto: onnx.NodeProto) -> list[Value]:
        check_known(proto, self._model.opsets, _CONVERTED)
        op, inputs = op_of(proto), [self._find(name) if name else None for name in proto.input]
        node = Node(self._builder, proto, inputs, self._model.opset)
        if op in ("Shape", "Size"):
            shape = node[0].shape[node.attribute("start") : node.attribute("end")]
            sizes = np.array(shape if op == "Shape" else math.prod(shape), np.int64)
            return [Value.of_sizes(sizes, proto.output[0], node.symbols)]
        if (folded := self._fold(proto, node)) is not None:
            return folded
        if op not in OPS:
            if any(value and value.is_symbolic for value in inputs) and op == "ReduceProd":
                raise Unsupported("its result depends on a symbolic size; give the inputs' sizes")
            only = "supported only on shapes and constants" if op == "ReduceProd" else "not supported"
            raise Unsupported(f"the op {op} is {only}")
        # ONNX's int8 arithmetic wraps around, and a graph's saturates.
        dtypes = DTYPES if op in SELECTING else (*FLOATS, *INTEGERS) if op in _ON_INTEGERS else FLOATS
        if op not in _ON_ANY_DTYPE and node[0].dtype not in dtypes:
            raise Unsupported(f"graphs cannot compute {op} in {node[0].dtype}")
        results = OPS[op](node)
        if op == "Squeeze" and not node.integers(1, "axes"):
            self._check_squeezed(proto.output[0], results[0])
        return results

    def _fold(self, proto: onnx.NodeProto, node: Node) -> list[Value] | None:
        inputs = {name: value for name, value in zip(proto.input, node.inputs, strict=True) if value}
        op = op_of(proto)
        if op == "CastLike" and node[0].constant is not None and node[1].constant is None:
            inputs[proto.input[1]] = Value.of(np.zeros(0, node[1].dtype), "")
        # Work on weights stays in the graph, so that a call can replace them and grad can reach them.
        reads_weights = any(value.is_weight and value.dtype in FLOATS and value.shape for value in inputs.values())
        if any(value.constant is None for value in inputs.values()) or (op in OPS and reads_weights):
            return None
        return fold(proto, inputs, node.symbols, node.opset) if can_fold(proto) else None

    def _check_squeezed(self, name: str, result: Value) -> None:
        """Without axes, Squeeze drops a symbolic size too where that is 1. The model must say that it stays."""
        graph = self._model.graph
        ranks = [
            len(info.type.tensor_type.shape.dim) for info in (*graph.value_info, *graph.output) if info.name == name
        ]
        if any(map(self._builder.symbols.is_symbolic, result.shape)) and len(result.shape) not in ranks:
            raise Unsupported("it has no axes, so its rank depends on a symbolic size; give the inputs' sizes")

    def _add_output(self, name: str) -> None:
        value, graph = self._find(name), self._builder.graph
        if value.dtype not in OUTPUT_DTYPES:
            raise Unsupported(f"an output cannot be {value.dtype}")
        if value.constant is not None and value.tensor is None:
            value = Value.of(value.constant, name + ".value")
        tensor = self._builder.tensor(value)
        if tensor.name == name:
            raise Unsupported("it is also an input, and the two need different names")
        graph.output(name, graph.identity(tensor), value.dtype)
