"""ONNX's reductions, and the ops that are made of them."""

import math
from collections.abc import Callable

from .._document import Tensor
from .._graph import Graph
from ._builder import Value
from ._errors import Unsupported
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
    x, shape = node[0], node[0].shape
    x = x if node.opset >= 13 else node.builder.reshape(x, (*shape[:first], math.prod(shape[first:])))
    op = node.graph.softmax if node.op == "Softmax" else node.graph.log_softmax
    return [node.builder.reshape(Value(x.shape, x.dtype, op(node.builder.tensor(x), axis=first)), shape)]


def _place_of_extreme(node: Node) -> list[Value]:
    if node.attribute("select_last_index"):
        raise Unsupported("its select_last_index is set, and graphs take the first of a tie")
    axis, keeps = node.axis(node.attribute("axis", 0)), bool(node.attribute("keepdims", 1))
    shape = (*node[0].shape[:axis], *[1] * keeps, *node[0].shape[axis + 1 :])
    return [Value(shape, "int64", node.graph._apply(node.op.lower(), node.tensor(0), axis=axis, keepdims=keeps))]


def _cross_entropy(node: Node) -> list[Value]:
    if node.find(2) is not None:
        raise Unsupported("its classes have weights, which graphs do not take")
    graph, reduction = node.graph, node.attribute("reduction", b"mean").decode()
    logits = node.builder.transpose(node[0], [0, *range(2, len(node[0].shape)), 1])
    # Without an ignore_index, no target is ignored.
    ignored = node.attribute("ignore_index", -(2**63))
    loss = graph.cross_entropy(node.builder.tensor(logits), node.tensor(1), ignore_index=ignored, reduction=reduction)
    results = [Value(node[1].shape if reduction == "none" else (), node[0].dtype, loss)]
    return results + [node.like_input(graph.log_softmax(node.tensor(0), axis=1)) for _ in node.outputs[1:]]


REDUCTIONS: dict[str, Conversion] = {
    **dict.fromkeys(_STEPS, _reduce),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), _place_of_extreme),
    "SoftmaxCrossEntropyLoss": _cross_entropy,
}
#: These are right on int32 and int64 too.
EXACT_REDUCTIONS = {"ArgMax", "ArgMin", "ReduceL1", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceSumSquare"}
