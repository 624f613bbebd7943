import math
import os
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from .._document import FilePath
from .._graph import Graph
from ..errors import BadInput
from ._folding import Symbols, Unsupported
from ._node import DTYPES, FLOATS, Builder, Node, Value, dtype_of
from ._ops import MOVES, OPS

_STANDARD_DOMAINS = ("", "ai.onnx")
#: Ops that are folded where their inputs are constants, beside those that could also run.
_SHAPE_ARITHMETIC = {"Concat", "Constant", "ConstantOfShape", "Gather", "Mod", "Range", "ReduceProd", "Slice", "Split"}
_OLDEST_OPSET = 6


def convert(model: onnx.ModelProto | FilePath) -> Graph:
    source = "ONNX model"
    if not isinstance(model, onnx.ModelProto):
        source = os.fspath(model)
        try:
            model = onnx.load(source)
        except (OSError, DecodeError, onnx.checker.ValidationError) as error:
            raise BadInput(f"{source}: cannot be read as an ONNX model: {error}") from None
    return _Converter(onnx.inliner.inline_local_functions(model) if model.functions else model, source).convert()


def _numbers_in(graph: onnx.GraphProto) -> Iterator[int]:
    for given in graph.input:
        yield from (dim.dim_value for dim in given.type.tensor_type.shape.dim)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in attributes:
        yield from (attribute.i, *attribute.ints)
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        yield from tensor.dims
        if tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64):
            yield from map(int, onnx.numpy_helper.to_array(tensor).flat)


class _Converter:
    def __init__(self, model: onnx.ModelProto, source: str) -> None:
        self._model = model.graph
        self._source = source
        self._opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), 0)
        self._builder = Builder(Symbols(_numbers_in(model.graph)))
        self._builder.graph._source = source
        self._values: dict[str, Value] = {}

    def convert(self) -> Graph:
        if not self._model.output:
            raise BadInput(f"{self._source}: it has no outputs, so it is empty or no ONNX model")
        place = "initializers"
        try:
            for tensor in self._model.initializer:
                self._values[tensor.name] = Value.of(onnx.numpy_helper.to_array(tensor), tensor.name, is_weight=True)
            for given in self._model.input:
                place = f'input "{given.name}"'
                self._add_input(given)
            for index, node in enumerate(self._model.node):
                place = f'node "{node.name}" ({node.op_type})' if node.name else f"node {index} ({node.op_type})"
                self._values.update(zip(node.output, self._results_of(node), strict=False))
            for output in self._model.output:
                place = f'output "{output.name}"'
                self._add_output(output.name)
        except Unsupported as error:
            raise BadInput(f"{self._source}, {place}: {error}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise BadInput(f"{self._source}, {place}: it is not valid ONNX ({error})") from error
        self._builder.graph.validate()
        return self._builder.graph

    def _find(self, name: str) -> Value:
        if name not in self._values:
            raise Unsupported(f'nothing before it gives "{name}"')
        return self._values[name]

    def _add_input(self, given: onnx.ValueInfoProto) -> None:
        if given.name in self._values:
            return
        described, graph, symbols = given.type.tensor_type, self._builder.graph, self._builder.symbols
        if not described.HasField("shape") or dtype_of(described.elem_type) not in DTYPES:
            raise Unsupported(f"it must be a tensor of known rank, and of one of the dtypes {', '.join(DTYPES)}")
        shape = []
        for axis, dim in enumerate(described.shape.dim):
            is_known = dim.HasField("dim_value") and dim.dim_value >= 0
            name = dim.dim_param or f"{given.name}_size_{axis}"
            if not is_known and name not in symbols.stand_ins:
                graph.symbol(name, 1)
            shape.append(dim.dim_value if is_known else symbols.stand_in(name))
        dtype = dtype_of(described.elem_type)
        self._values[given.name] = Value(tuple(shape), dtype, graph.input(given.name, symbols.spelled(shape), dtype))

    def _results_of(self, proto: onnx.NodeProto) -> list[Value]:
        op = proto.op_type
        if proto.domain not in _STANDARD_DOMAINS or op not in {*OPS, *_SHAPE_ARITHMETIC, "Shape", "Size"}:
            raise Unsupported(f"the op {proto.domain + '.' if proto.domain else ''}{op} is not supported")
        inputs = [self._find(name) if name else None for name in proto.input]
        node = Node(self._builder, proto, inputs, self._opset)
        if self._opset < _OLDEST_OPSET or node.attribute("broadcast") and node.attribute("axis") is not None:
            raise Unsupported(f"the model's opset {self._opset} is too old; raise it with onnx.version_converter")
        if op in ("Shape", "Size"):
            shape = node[0].shape[node.attribute("start") : node.attribute("end")]
            return [Value.of(np.array(shape if op == "Shape" else math.prod(shape), np.int64), proto.output[0])]
        constants = {
            name: value.constant
            for name, value in zip(proto.input, inputs, strict=True)
            if value and value.constant is not None
        }
        if op == "CastLike" and node[0].constant is not None:
            constants[proto.input[1]] = np.zeros(0, node[1].dtype)
        # Work on weights stays in the graph, so that a call can replace them and grad can reach them.
        reads_weights = op in OPS and any(
            value and value.is_weight and value.dtype in FLOATS and value.shape for value in inputs
        )
        if all(name in constants for name in proto.input if name) and not reads_weights:
            results = self._builder.symbols.fold(proto, constants, self._opset)
            return [Value.of(result, name) for result, name in zip(results, proto.output, strict=False)]
        if op not in OPS:
            raise Unsupported(f"the op {op} is supported only on shapes and constants")
        if op not in MOVES and node[0].dtype not in FLOATS:
            raise Unsupported(f"graphs cannot compute in {node[0].dtype}")
        return OPS[op](node)

    def _add_output(self, name: str) -> None:
        value, graph = self._find(name), self._builder.graph
        if value.dtype not in (*FLOATS, "bool"):
            raise Unsupported(f"an output cannot be {value.dtype}")
        if value.constant is not None and value.tensor is None:
            value = Value.of(value.constant, name + ".value")
        tensor = self._builder.tensor(value)
        if tensor.name == name:
            raise Unsupported("it is also an input, and the two need different names")
        graph.output(name, graph.identity(tensor), value.dtype)
