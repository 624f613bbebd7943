"""Writes one node of an FX graph of ATen ops as a small normrun graph."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ..._document import Json, Tensor, dtype_name
from .. import _private
from .aten import IDIOM, ON_INDICES, Kind, aten, kind_of, number_op_of, op_of, prims, row_of
from .fx import is_number, tensor_of, tensor_operands, value_of
from .writer import Unsupported, Writer, count

_FLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2
_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool, *_FLOAT8
#: The dtypes of an idiom's seeds, indices and places in windows.
_INDEX_DTYPES = torch.int8, torch.int64
_MOST_AXES = 8


class Translation(NamedTuple):
    document: Json
    #: The node behind each of the graph's inputs and outputs. Host scalars are sizes, or tensors on the host.
    ports: dict[str, Node]


def _works_on_indices(call: Node, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether the op takes and gives only int64 and bool, so that no rule of promotion matters."""
    if any(tensor.dtype not in (torch.int64, torch.bool) for tensor in tensors):
        return False
    if kind_of(call) is Kind.VIEW or op_of(call) is prims.iota:
        return True
    is_inexact = any(isinstance(given, float) or (isinstance(given, Node) and is_number(given)) for given in call.args)
    return not is_inexact and (kind_of(call) is Kind.CONSTANT or op_of(call) in ON_INDICES)


def _check(call: Node, result: torch.Tensor) -> None:
    if is_number(call) or (kind_of(call) in (Kind.VIEW, Kind.REDUCTION) and is_number(call.args[0])):
        raise Unsupported("it works on a number")
    tensors = [result, *map(tensor_of, tensor_operands(call))]
    dtypes = (*_DTYPES, torch.int64) if _works_on_indices(call, tensors) else _DTYPES
    if call.op == IDIOM:
        tensors = [tensor for tensor in tensors if tensor is result or tensor.dtype not in _INDEX_DTYPES]
    for tensor in tensors:
        if type(tensor) is not _private.FakeTensor or tensor.layout != torch.strided:
            raise Unsupported(f"a tensor is a {type(tensor).__name__} with the layout {tensor.layout}")
        if tensor.dtype not in dtypes or tensor.dim() > _MOST_AXES or count(tensor) == 0:
            raise Unsupported(f"a tensor is {tensor.dtype} of shape {list(tensor.shape)}")
        if tensor.device != result.device or tensor.device.type not in ("cpu", "cuda") or torch.version.hip:
            raise Unsupported(f"a tensor is on {tensor.device}")
    is_clamped = any(op_of(operand) in (aten.clamp, aten.clamp_min, aten.clamp_max) for operand in call.all_input_nodes)
    if result.dtype in _FLOAT8 and kind_of(call) is not Kind.VIEW and not is_clamped:
        raise Unsupported("float8 saturates in normrun and not in PyTorch, and no clamp comes first")


class _Translator:
    def __init__(self, call: Node, result: torch.Tensor, symbols: dict[Any, str]) -> None:
        operands = tensor_operands(call)
        self.graph = Writer(symbols, result, list(map(tensor_of, operands)))
        self.compute = torch.float64 if torch.float64 in (result.dtype, *self.graph.operand_dtypes) else torch.float32
        self.ports: dict[str, Node] = {}
        self._values: dict[Node, Any] = {}
        for operand in operands:
            self._values[operand] = self._input(operand, tensor_of(operand).shape, tensor_of(operand).dtype)

    def _input(self, node: Node, shape: Sequence[Any], dtype: torch.dtype, host: bool = False) -> Tensor:
        name = f"in{len(self.ports)}"
        self.ports[name] = node
        return self.graph.input(name, self.graph.sizes(shape), dtype, host=host)

    def _number(self, node: Node) -> Any:
        value = value_of(node)
        if isinstance(value, int | torch.SymInt) or (isinstance(value, torch.Tensor) and node.op == "placeholder"):
            return self._input(node, [], self.compute, host=True)
        if isinstance(value, float):
            return value
        if not isinstance(value, torch.SymFloat | torch.Tensor) or (op := number_op_of(node)) is None:
            raise Unsupported(f"the number {node.name} does not follow from sizes")
        return getattr(self.graph, op)(*map(self.argument, node.args[: 1 if op == "identity" else 2]))

    def argument(self, given: Any) -> Any:
        """A list of sizes is passed as it is: the result's shape says the same."""
        if isinstance(given, list) and given and all(isinstance(part, Node) and not is_number(part) for part in given):
            return list(map(self.argument, given))
        if isinstance(given, complex):
            raise Unsupported("a number is complex")
        if isinstance(given, Node) and given not in self._values:
            self._values[given] = self._number(given)
        return self._values[given] if isinstance(given, Node) else given


def translate(call: Node, results: Sequence[Node], symbols: dict[Any, str]) -> Translation:
    """`results` has the call itself, or `getitem` nodes that pick among its results. Raises `Unsupported`."""
    row, first = row_of(call), tensor_of(results[0])
    if row is None or first is None:
        raise Unsupported(f"normrun has no op for {getattr(call.target, '__name__', call.target)}")
    _check(call, first)
    translator = _Translator(call, first, symbols)
    graph = translator.graph
    if results[0].target is operator.getitem:
        graph.pieces, graph.piece = value_of(call), results[0].args[1]
    arguments = list(map(translator.argument, call.args))
    if row.kind is Kind.POINTWISE:
        arguments = [int(given) if isinstance(given, bool) else given for given in arguments]
    try:
        written = row.write(graph, *arguments, **{key: translator.argument(call.kwargs[key]) for key in call.kwargs})
    except TypeError:
        raise Unsupported(f"{call.target} has the arguments {call.args[1:]} and {call.kwargs}") from None
    for index, node in enumerate(results):
        value, tensor = written[node.args[1]] if isinstance(written, tuple) else written, tensor_of(node)
        graph.output(f"out{index}", value, tensor.dtype, shape=graph.sizes(tensor.shape))
        translator.ports[f"out{index}"] = node
    return Translation(graph._json | {"compute_dtype": dtype_name(translator.compute)}, translator.ports)
