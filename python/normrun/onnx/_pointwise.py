"""ONNX's pointwise ops, and ONNX Runtime's fused activations."""

import functools
import math
from collections.abc import Callable

import onnx

from .._document import Operand, Tensor
from ._builder import FLOATS, INTEGERS, NARROW_INTEGERS, Value, dtype_of
from ._errors import Unsupported
from ._node import Conversion, Node

_SAME_NAMES = ["Abs", "Erf", "Exp", "HardSwish", "Log", "Neg", "Reciprocal", "Relu", "Sigmoid", "Sqrt", "Tanh"]
_SAME_NAMES += ["Ceil", "Cos", "Floor", "Round", "Sin", "Softplus"]
_ARITHMETIC = {name: name.lower() for name in ("Add", "Div", "Max", "Min", "Mod", "Mul", "Pow", "Sub")}
_ARITHMETIC |= {"Mean": "add", "Sum": "add", "com.microsoft.BiasAdd": "add"}
_COMPARISONS = {"Equal": "eq", "Greater": "gt", "GreaterOrEqual": "ge", "Less": "lt", "LessOrEqual": "le"}
_LOGIC = {"And": "min", "Or": "max", "Xor": "ne"}


def _align_old_operand(node: Node) -> None:
    """Before opset 7, an attribute says where the second operand's axes begin."""
    if node.attribute("broadcast") and node.attribute("axis") is not None:
        ones = len(node[0].shape) - node.axis(node.attribute("axis")) - len(node[1].shape)
        node.inputs[1] = node.builder.reshape(node[1], node[1].shape + (1,) * ones)


def _truncated_remainder(node: Node, a: Operand, b: Operand) -> Tensor:
    """C's remainder, which has the sign of a."""
    apply, dtype = node.builder.apply, node[0].dtype
    if dtype not in INTEGERS:
        size = node.graph.mod(apply("abs", dtype, a), apply("abs", dtype, b))
        return node.graph.where(node.graph.lt(a, 0), -size, size)
    # The least integer has no magnitude, so Python's remainder is corrected instead.
    floored = apply("mod", dtype, a, b)
    differs = node.graph.ne(floored, 0) * node.graph.ne(node.graph.lt(a, 0), node.graph.lt(b, 0))
    return apply("where", dtype, differs, apply("sub", dtype, floored, b), floored)


def _apply(node: Node, op: str, a: Operand, b: Operand) -> Tensor:
    apply, dtype = node.builder.apply, node[0].dtype
    if op == "mod" and node.attribute("fmod"):
        return _truncated_remainder(node, a, b)
    if op == "div" and dtype in INTEGERS:  # ONNX rounds toward 0.
        return apply("floor_div", dtype, apply("sub", dtype, a, _truncated_remainder(node, a, b)), b)
    return apply(op, dtype, a, b)


def _combine(node: Node, op: str) -> list[Value]:
    if len(node.inputs) == 1:
        return [node[0]]
    _align_old_operand(node)
    apply = functools.partial(_apply, node, op)
    first, second, *others = map(node.operand, range(len(node.inputs)))
    y = functools.reduce(apply, others, apply(first, second))
    return [
        node.pointwise(y / len(node.inputs) if node.op == "Mean" else y, "bool" if node.op in _COMPARISONS else None)
    ]


def _where(node: Node) -> list[Value]:
    y = node.builder.apply("where", node[1].dtype, node.tensor(0), node.operand(1), node.operand(2))
    return [node.pointwise(y, node[1].dtype)]


def _clip(node: Node) -> list[Value]:
    bounds = [node.attribute(name, node.port(index)) for index, name in ((1, "min"), (2, "max"))]
    return [node[0]] if bounds == [None, None] else [node.like_input(node.graph.clamp(node.tensor(0), *bounds))]


def converted(node: Node, x: Value, dtype: str) -> Value:
    graph = node.graph
    if dtype == x.dtype:
        return x
    if x.dtype == "bool" and dtype in ("int8", *INTEGERS):
        return node.builder.rounded(node.builder.rounded(x, "bool"), dtype)
    if (x.dtype, dtype) == ("int64", "int32"):  # ONNX keeps the low bits.
        return Value(x.shape, dtype, (node.builder.tensor(x) % 2**32 + 2**31) % 2**32 - 2**31)
    if dtype in INTEGERS and x.dtype in ("int32", "int8"):
        return node.builder.rounded(x, dtype)
    if dtype in INTEGERS and x.dtype in NARROW_INTEGERS:
        return Value(x.shape, dtype, node.builder.tensor(x))
    if dtype not in (*FLOATS, "bool"):
        raise Unsupported(f"graphs cannot convert {x.dtype} to {dtype}")
    if dtype == "float64":
        graph._json["compute_dtype"] = dtype
    if dtype.startswith("float8") and not node.attribute("saturate", 1):
        if dtype == "float8_e5m2":
            raise Unsupported("saturate=0 asks for infinities, and a graph's float8 always saturates")
        # Up to 464, values round to the largest, 448.
        tensor = node.builder.tensor(x)
        x = Value(x.shape, x.dtype, graph.where(graph.gt(graph.abs(tensor), 464), math.nan, tensor))
    return node.builder.rounded(x, dtype)


def _cast(node: Node) -> list[Value]:
    to = node.attribute("to")
    to = onnx.TensorProto.DataType.Value(to.decode()) if isinstance(to, bytes) else to
    x = node[0]
    y = converted(node, x, node[1].dtype if node.op == "CastLike" else dtype_of(to))
    if x.is_symbolic and x.constant is not None and y.dtype in ("float32", "float64"):
        y.size = x.constant.item()
    return [y]


def _dropout(node: Node) -> list[Value]:
    is_training = any(node.integers(2, "training_mode")) or node.opset < 7 and not node.attribute("is_test")
    ratio = node.find(1)
    if is_training and not (ratio and ratio.constant == 0):
        raise Unsupported("in training it draws random numbers")
    if not any(node.outputs[1:]):
        return [node[0]]
    mask = node.graph.where(node.tensor(0), 1, 1)
    return [node[0], Value(node[0].shape, "bool" if node.opset >= 10 else node[0].dtype, mask)]


def _prelu(node: Node) -> list[Value]:
    x, slope = node.tensor(0), node[1]
    if node.opset < 7 and len(slope.shape) == 1:  # It went by channel then.
        slope = node.builder.reshape(slope, slope.shape + (1,) * (len(node[0].shape) - 2))
    return [node.like_input(node.graph.where(node.graph.lt(x, 0), x * node.builder.operand(slope), x))]


def _elu(node: Node, x: Tensor, alpha: float, width: float = 1) -> Tensor:
    graph = node.graph
    # The branch that is not taken must not overflow, or the gradient would be 0 times infinity.
    return graph.where(graph.gt(x, 0), x, alpha * (graph.exp(graph.min(x, 0) / width) - 1))


def _swish(node: Node, x: Tensor, alpha: float) -> Tensor:
    return x * node.graph.sigmoid(x * node.attribute("alpha", alpha))


def _biased(node: Node, x: Tensor) -> Tensor:
    bias: Operand | None = node.port(1)
    return x if bias is None else x + bias


#: By op: its result from the node and its first input.
_FORMULAS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    **dict.fromkeys(_SAME_NAMES, lambda node, x: node.builder.apply(node.op.lower(), node[0].dtype, x)),
    "Celu": lambda node, x: _elu(node, x, node.attribute("alpha", 1.0), node.attribute("alpha", 1.0)),
    "Elu": lambda node, x: _elu(node, x, node.attribute("alpha", 1.0)),
    "Gelu": lambda node, x: node.graph.gelu(x, approximate=node.attribute("approximate", b"none").decode()),
    "HardSigmoid": lambda node, x: node.graph.clamp(
        x * node.attribute("alpha", 0.2) + node.attribute("beta", 0.5), 0, 1
    ),
    "LeakyRelu": lambda node, x: node.graph.leaky_relu(x, negative_slope=node.attribute("alpha", 0.01)),
    "Mish": lambda node, x: x * node.graph.tanh(node.graph.softplus(x)),
    "Not": lambda node, x: node.graph.eq(x, 0),
    "Selu": lambda node, x: _elu(node, x, node.attribute("alpha", 1.67326324)) * node.attribute("gamma", 1.05070099),
    "Softsign": lambda node, x: x / (1 + node.graph.abs(x)),
    "Swish": lambda node, x: _swish(node, x, 1),
    "ThresholdedRelu": lambda node, x: node.graph.where(node.graph.gt(x, node.attribute("alpha", 1.0)), x, 0),
    "com.microsoft.BiasGelu": lambda node, x: node.graph.gelu(_biased(node, x)),
    "com.microsoft.FastGelu": lambda node, x: node.graph.gelu(_biased(node, x), approximate="tanh"),
    "com.microsoft.Gelu": lambda node, x: node.graph.gelu(x),
    "com.microsoft.QuickGelu": lambda node, x: _swish(node, x, 1.702),
}


def _by_formula(formula: Callable[[Node, Tensor], Tensor], node: Node) -> list[Value]:
    return [node.like_input(formula(node, node.tensor(0)))]


POINTWISE: dict[str, Conversion] = {
    **{name: functools.partial(_by_formula, formula) for name, formula in _FORMULAS.items()},
    **{name: functools.partial(_combine, op=op) for name, op in (_ARITHMETIC | _COMPARISONS | _LOGIC).items()},
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Dropout": _dropout,
    "IsNaN": lambda node: [node.pointwise(node.graph.ne(node.tensor(0), node.tensor(0)), "bool")],
    "PRelu": _prelu,
    "Where": _where,
}

#: These only compare and select, and so are right on every dtype.
SELECTING = {*_COMPARISONS, *_LOGIC, "Clip", "Max", "Min", "Not", "Where"}
#: These are right on int32 and int64 too.
EXACT = {"Abs", "Add", "Div", "Mod", "Mul", "Neg", "Sub"}
