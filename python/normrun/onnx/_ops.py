"""ONNX's ops in normrun's."""

import functools
import math
from collections.abc import Callable

from .._document import Operand, Tensor
from ._folding import Unsupported
from ._node import FLOATS, Node, Value, broadcast, dtype_of

_UNARY = {
    name: name.lower()
    for name in ("Abs", "Erf", "Exp", "HardSwish", "Log", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sqrt", "Tanh")
}
_ARITHMETIC = {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Pow": "pow",
    "Min": "min",
    "Max": "max",
}
_COMPARISONS = {"Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le", "Equal": "eq"}
_REDUCTIONS = {
    "ReduceSum": "reduce_sum",
    "ReduceMean": "reduce_mean",
    "ReduceMax": "reduce_max",
    "ReduceMin": "reduce_min",
    "ReduceSumSquare": "reduce_sum",
    "ReduceL2": "reduce_sum",
}


def _epsilon(node: Node) -> float:
    return float(node.attribute("epsilon", 1e-5))


def _normalized_axes(node: Node) -> list[int]:
    rank = len(node[0].shape)
    return list(range(node.attribute("axis", -1) % rank, rank))


def _layer_normalization(node: Node) -> list[Value]:
    axes = _normalized_axes(node)
    y, *statistics = node.graph.layernorm(node.tensor(0), node.port(1), node.port(2), _epsilon(node), axes=axes)
    shape = node[0].shape[: axes[0]] + (1,) * len(axes)
    return [node.like_input(y), *(Value(shape, dtype_of(node.attribute("stash_type", 1)), one) for one in statistics)]


def _rms_normalization(node: Node) -> list[Value]:
    y = node.graph.rmsnorm(node.tensor(0), node.port(1), None, _epsilon(node), axes=_normalized_axes(node)).y
    return [Value(node[0].shape, node[1].dtype, y)]


def _batch_normalization(node: Node) -> list[Value]:
    if not node.attribute("spatial", 1) or node.output_count > 3:
        raise Unsupported("spatial=0 and the saved statistics of opsets before 14 are not supported")
    x, scale, bias, mean, variance = map(node.tensor, range(5))
    if not node.attribute("training_mode", node.output_count > 1):
        return [node.like_input(node.graph.batchnorm_inference(x, scale, bias, mean, variance, None, _epsilon(node)))]
    # ONNX's momentum weighs the old value, and its running variance is biased.
    momentum = 1 - node.attribute("momentum", 0.9)
    y, _, _, *running = node.graph.batchnorm(x, scale, bias, _epsilon(node), mean, variance, momentum, unbiased=False)
    return [node.like_input(y), *(Value(node[3].shape, node[3].dtype, one) for one in running)]


def _instance_normalization(node: Node) -> list[Value]:
    return [node.like_input(node.graph.instancenorm(node.tensor(0), node.tensor(1), node.tensor(2), _epsilon(node)).y)]


def _group_normalization(node: Node) -> list[Value]:
    groups, channels, builder = node.attribute("num_groups"), node[0].shape[1], node.builder

    def for_each_channel(value: Value) -> Tensor:
        if value.shape != (channels,):  # Opset 18 has one for each group.
            value = builder.reshape(
                builder.expand(builder.reshape(value, [groups, 1]), [channels // groups]), [channels]
            )
        return builder.tensor(value)

    scale, bias = for_each_channel(node[1]), for_each_channel(node[2])
    return [node.like_input(node.graph.groupnorm(node.tensor(0), scale, bias, _epsilon(node), groups=groups).y)]


def _rounded(node: Node, value: Value, dtype: str) -> Value:
    return Value(value.shape, dtype, node.graph.declare(node.graph.identity(node.builder.tensor(value)), dtype))


def _product(node: Node, a: Value, b: Value, *terms: Operand | None) -> Value:
    # Only operands that are declared narrow reach the matrix units that way.
    left, right = (_rounded(node, one, one.dtype) if one.constant is None else one for one in (a, b))
    y = node.graph.matmul(node.builder.tensor(left), node.builder.tensor(right), *terms)
    return Value((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype, y)


def _matmul(node: Node) -> list[Value]:
    a, b, reshape = node[0], node[1], node.builder.reshape
    y = _product(
        node,
        reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a,
        reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b,
    )
    return [reshape(y, y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if len(b.shape) > 1 else ()))]


def _transposed(node: Node, value: Value, perm: list[int]) -> Value:
    return Value(
        tuple(value.shape[axis] for axis in perm), value.dtype, node.graph.transpose(node.builder.tensor(value), perm)
    )


def _gemm(node: Node) -> list[Value]:
    a, b = (
        _transposed(node, node[side], [1, 0]) if node.attribute("trans" + "AB"[side]) else node[side] for side in (0, 1)
    )
    return [_product(node, a, b, node.port(2), node.attribute("alpha"), node.attribute("beta"))]


def _pointwise(node: Node, tensor: Tensor, dtype: str) -> list[Value]:
    return [Value(broadcast(*(value.shape for value in node.inputs if value)), dtype, tensor)]


def _arithmetic(node: Node) -> list[Value]:
    op = functools.partial(node.graph._apply, _ARITHMETIC.get(node.op) or _COMPARISONS.get(node.op) or "add")
    if len(node.inputs) == 1:
        return [node[0]]
    result = functools.reduce(op, map(node.operand, range(2, len(node.inputs))), op(node.operand(0), node.operand(1)))
    return _pointwise(
        node,
        result / len(node.inputs) if node.op == "Mean" else result,
        "bool" if node.op in _COMPARISONS else node[0].dtype,
    )


def _clip(node: Node) -> list[Value]:
    bounds = [node.attribute(name, node.port(index)) for index, name in ((1, "min"), (2, "max"))]
    return [node[0]] if bounds == [None, None] else [node.like_input(node.graph.clamp(node.tensor(0), *bounds))]


def _cast(node: Node) -> list[Value]:
    dtype = node[1].dtype if node.op == "CastLike" else dtype_of(node.attribute("to"))
    if dtype not in (*FLOATS, "bool"):
        raise Unsupported(f"graphs cannot compute in {dtype}")
    if dtype == "float64":
        node.graph._json["compute_dtype"] = dtype
    return [node[0] if dtype == node[0].dtype else _rounded(node, node[0], dtype)]


def _reduce(node: Node) -> list[Value]:
    x, shape, keeps = node.tensor(0), node[0].shape, bool(node.attribute("keepdims", 1))
    axes = [axis % len(shape) for axis in node.integers(1, "axes")]
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    y = x * x if node.op in ("ReduceSumSquare", "ReduceL2") else x
    if axes:
        y = node.graph._apply(_REDUCTIONS[node.op], y, axes=axes, keepdims=keeps)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes)
    return [Value(shape, node[0].dtype, node.graph.sqrt(y) if node.op == "ReduceL2" else y)]


def _reshape(node: Node) -> list[Value]:
    old, copies_zeros = node[0].shape, not node.attribute("allowzero")
    shape = [old[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(node.integers(1, "shape"))]
    if -1 in shape:
        shape[shape.index(-1)] = math.prod(old) // -math.prod(shape)
    if math.prod(shape) != math.prod(old):
        raise Unsupported("its shape does not hold as many elements as its input at every size")
    return [node.builder.reshape(node[0], shape)]


def _flatten(node: Node) -> list[Value]:
    shape, axis = node[0].shape, node.attribute("axis", 1)
    return [node.builder.reshape(node[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])]


def _squeeze(node: Node) -> list[Value]:
    shape = node[0].shape
    axes = [axis % len(shape) for axis in node.integers(1, "axes")] or [
        axis for axis, size in enumerate(shape) if size == 1
    ]
    return [node.builder.reshape(node[0], [size for axis, size in enumerate(shape) if axis not in axes])]


def _unsqueeze(node: Node) -> list[Value]:
    shape, axes = list(node[0].shape), node.integers(1, "axes")
    for axis in sorted([axis % (len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return [node.builder.reshape(node[0], shape)]


def _gelu(node: Node) -> list[Value]:
    return [
        node.like_input(node.graph.gelu(node.tensor(0), approximate=node.attribute("approximate", b"none").decode()))
    ]


#: These take any dtype. The others compute, which graphs do in floats only.
MOVES: dict[str, Callable[[Node], list[Value]]] = {
    "Cast": _cast,
    "CastLike": _cast,
    "Expand": lambda node: [node.builder.expand(node[0], node.integers(1, "shape"))],
    "Flatten": _flatten,
    "Identity": lambda node: [node[0]],
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Transpose": lambda node: [
        _transposed(node, node[0], node.attribute("perm", list(range(len(node[0].shape)))[::-1]))
    ],
    "Unsqueeze": _unsqueeze,
    "Where": lambda node: _pointwise(
        node, node.graph.where(node.tensor(0), node.operand(1), node.operand(2)), node[1].dtype
    ),
    **dict.fromkeys(_COMPARISONS, _arithmetic),
}

OPS: dict[str, Callable[[Node], list[Value]]] = {
    "BatchNormalization": _batch_normalization,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Clip": _clip,
    "Gelu": _gelu,
    "LeakyRelu": lambda node: [
        node.like_input(node.graph.leaky_relu(node.tensor(0), negative_slope=node.attribute("alpha", 0.01)))
    ],
    "Swish": lambda node: [
        node.like_input(node.tensor(0) * node.graph.sigmoid(node.tensor(0) * node.attribute("alpha", 1.0)))
    ],
    **dict.fromkeys(_UNARY, lambda node: [node.like_input(node.graph._apply(_UNARY[node.op], node.tensor(0)))]),
    **dict.fromkeys([*_ARITHMETIC, "Mean"], _arithmetic),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **MOVES,
}
