"""ONNX's reductions, and the ops that are made of them."""

from collections.abc import Callable

from .._document import Tensor
from .._graph import Graph
from ._builder import Value
from ._node import Conversion, Node


def root(graph: Graph, x: Tensor) -> Tensor:
    """The square root of a sum of squares. At 0 its gradient is 0, as for PyTorch's norms, and not 0 times infinity."""
    is_zero = graph.eq(x, 0)
    return graph.where(is_zero, 0, graph.sqrt(graph.where(is_zero, 1, x)))


def _unchanged(graph: Graph, x: Tensor) -> Tensor:
    return x


def _squared(graph: Graph, x: Tensor) -> Tensor:
    return x * x


_Step = Callable[[Graph, Tensor], Tensor]
#: What happens to each element, the reduction, and what happens to its result.
_STEPS: dict[str, tuple[_Step, str, _Step]] = {
    "GlobalAveragePool": (_unchanged, "reduce_mean", _unchanged),
    "GlobalMaxPool": (_unchanged, "reduce_max", _unchanged),
    "ReduceL1": (Graph.abs, "reduce_sum", _unchanged),
    "ReduceL2": (_squared, "reduce_sum", root),
    "ReduceLogSum": (_unchanged, "reduce_sum", Graph.log),
    "ReduceMax": (_unchanged, "reduce_max", _unchanged),
    "ReduceMean": (_unchanged, "reduce_mean", _unchanged),
    "ReduceMin": (_unchanged, "reduce_min", _unchanged),
    "ReduceSum": (_unchanged, "reduce_sum", _unchanged),
    "ReduceSumSquare": (_squared, "reduce_sum", _unchanged),
}


def _reduce(node: Node) -> list[Value]:
    shape, keeps = node[0].shape, bool(node.attribute("keepdims", 1))
    axes = list(map(node.axis, node.integers(1, "axes")))
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = list(range(2 if node.op.startswith("Global") else 0, len(shape)))
    before, reduction, after = _STEPS[node.op]
    y = before(node.graph, node.tensor(0))
    if axes:
        y = node.graph._apply(reduction, y, axes=axes, keepdims=keeps)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes)
    return [Value(shape, node[0].dtype, after(node.graph, y))]


def _softmax(node: Node) -> list[Value]:
    # Before opset 13, it took all axes from the given one on.
    first = node.axis(node.attribute("axis", -1 if node.opset >= 13 else 1))
    graph, axes = node.graph, [first] if node.opset >= 13 else list(range(first, len(node[0].shape)))
    shifted = node.tensor(0) - graph.reduce_max(node.tensor(0), axes=axes)
    weights = graph.exp(shifted)
    total = graph.reduce_sum(weights, axes=axes)
    return [node.like_input(weights / total if node.op == "Softmax" else shifted - graph.log(total))]


REDUCTIONS: dict[str, Conversion] = {**dict.fromkeys(_STEPS, _reduce), "LogSoftmax": _softmax, "Softmax": _softmax}
#: These are right on int32 and int64 too.
EXACT_REDUCTIONS = {"ReduceL1", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceSumSquare"}
