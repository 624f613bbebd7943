"""Writes nodes of an FX graph of ATen ops as a normrun graph."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..._document import Json, Tensor
from .. import _private
from .aten import Kind, aten, kind_of, number_op_of, op_of, row_of
from .fx import is_number, tensor_of, tensor_operands, value_of
from .strides import Order, layout_keys
from .writer import Unsupported, Writer, count

_FLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2
_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool, *_FLOAT8
_MOST_AXES = 8


class Translation(NamedTuple):
    document: Json
    #: The node behind each of the graph's inputs and outputs. Host scalars are sizes, or tensors on the host.
    nodes: dict[str, Node]


def check_node(node: Node) -> None:
    """Raises `Unsupported` unless the node can be translated."""
    if row_of(node) is None or tensor_of(node) is None:
        raise Unsupported(f"normrun has no op for {getattr(node.target, '__name__', node.target)}")
    if node.target is operator.getitem:
        return check_node(node.args[0])
    if is_number(node) or (kind_of(node) in (Kind.VIEW, Kind.REDUCTION) and is_number(node.args[0])):
        raise Unsupported("it works on a number")
    result = tensor_of(node)
    for tensor in result, *map(tensor_of, tensor_operands(node)):
        if type(tensor) is not _private.FakeTensor or tensor.layout != torch.strided:
            raise Unsupported(f"a tensor is a {type(tensor).__name__} with the layout {tensor.layout}")
        if tensor.dtype not in _DTYPES or tensor.dim() > _MOST_AXES or count(tensor) == 0:
            raise Unsupported(f"a tensor is {tensor.dtype} of shape {list(tensor.shape)}")
        if tensor.device != result.device or tensor.device.type not in ("cpu", "cuda") or torch.version.hip:
            raise Unsupported(f"a tensor is on {tensor.device}")
    is_clamped = any(op_of(operand) in (aten.clamp, aten.clamp_min, aten.clamp_max) for operand in node.all_input_nodes)
    if result.dtype in _FLOAT8 and kind_of(node) is not Kind.VIEW and not is_clamped:
        raise Unsupported("float8 saturates in normrun and not in PyTorch, and no clamp comes first")
    translator = _Translator([node])
    translator.graph.declare_sizes(result.shape)
    translator.write(node)


class _Translator:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.graph = Writer()
        self.nodes: dict[str, Node] = {}
        self.shapes: dict[str, list[int | str]] = {}
        self._values: dict[Node, Any] = {}
        inside = set(nodes)
        inputs = dict.fromkeys(operand for node in nodes for operand in tensor_operands(node) if operand not in inside)
        is_double = any(tensor_of(node).dtype == torch.float64 for node in (*inputs, *nodes))
        self.compute = torch.float64 if is_double else torch.float32
        self.graph.declare_sizes([size for node in inputs for size in tensor_of(node).shape])
        for index, node in enumerate(inputs):
            name, tensor = f"in{index}", tensor_of(node)
            self.nodes[name], self.shapes[name] = node, self.graph.sizes(tensor.shape)
            self._values[node] = self.graph.input(name, self.shapes[name], tensor.dtype)

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._number(node)
        return self._values[node]

    def _number(self, node: Node) -> Any:
        value = value_of(node)
        if isinstance(value, int | torch.SymInt) or (isinstance(value, torch.Tensor) and node.op == "placeholder"):
            # A step sorts its scalars by name, and the operator takes tensors before sizes.
            name = f"{'host' if isinstance(value, torch.Tensor) else 'size'}_scalar{len(self.nodes)}"
            self.nodes[name] = node
            return self.graph.input(name, [], self.compute, host=True)
        if isinstance(value, float):
            return value
        if not isinstance(value, torch.SymFloat | torch.Tensor) or (op := number_op_of(node)) is None:
            raise Unsupported(f"the number {node.name} does not follow from sizes")
        return getattr(self.graph, op)(*self._arguments(node.args[: 1 if op == "identity" else 2]))

    def _arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """A list of sizes is passed as it is: the result's shape says the same."""
        return [self._argument(given) for given in arguments]

    def _argument(self, given: Any) -> Any:
        if isinstance(given, list) and given and all(isinstance(part, Node) and not is_number(part) for part in given):
            return self._arguments(given)
        return self.value(given) if isinstance(given, Node) else given

    def write(self, node: Node) -> None:
        row, graph, operands = row_of(node), self.graph, list(map(tensor_of, tensor_operands(node)))
        assert row is not None
        graph.result, graph.operand = tensor_of(node), operands[0] if operands else None
        graph.operand_dtypes = [operand.dtype for operand in operands]
        arguments = self._arguments(node.args)
        keys = dict(zip(node.kwargs, self._arguments(node.kwargs.values()), strict=True))
        if row.kind is Kind.POINTWISE:
            arguments = [int(given) if isinstance(given, bool) else given for given in arguments]
        if any(isinstance(argument, complex) for argument in arguments):
            raise Unsupported("a number is complex")
        try:
            result = row.write(graph, *arguments, **keys)
        except TypeError:
            raise Unsupported(f"{node.target} has the arguments {node.args[1:]} and {node.kwargs}") from None
        # It rounds wherever the model does.
        dtype = graph.result.dtype
        if isinstance(result, Tensor) and row.kind is not Kind.VIEW and dtype not in (self.compute, torch.bool):
            result = graph.declare(graph.identity(result), dtype)
        self._values[node] = result


def translate(nodes: Sequence[Node], outputs: Sequence[Node], order_of: Callable[[Node], Order]) -> Translation:
    """`nodes` have passed `check_node`, and are in order. `order_of` gives the layouts of inputs and outputs."""
    translator = _Translator(nodes)
    graph = translator.graph
    for node in nodes:
        translator.write(node)
    for index, node in enumerate(outputs):
        name, tensor = f"out{index}", tensor_of(node)
        graph.output(name, graph.identity(translator.value(node)), tensor.dtype)
        translator.nodes[name], translator.shapes[name] = node, graph.sizes(tensor.shape, most_unknown=tensor.dim())
    document = graph.to_dict() | {"compute_dtype": str(translator.compute).removeprefix("torch.")}
    declared = document["inputs"] | document["outputs"]
    for name, shape in translator.shapes.items():
        keys = layout_keys(shape, order_of(translator.nodes[name]))
        declared[name] |= {"layout": "contiguous"} if "strides" in keys and -1 in shape else keys
    return Translation(document, translator.nodes)
