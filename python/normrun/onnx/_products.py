"""ONNX's matrix products."""

from .._document import Operand
from ._builder import Value
from ._node import Conversion, Node


def _product(node: Node, a: Value, b: Value, *terms: Operand | None) -> Value:
    node.symbols.require_equal(a.shape[-1], b.shape[-2])
    # Only operands that are declared narrow reach the matrix units that way.
    left, right = (node.builder.rounded(one, one.dtype) if one.constant is None else one for one in (a, b))
    y = node.graph.matmul(node.builder.tensor(left), node.builder.tensor(right), *terms)
    return Value((*node.symbols.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype, y)


def _matmul(node: Node) -> list[Value]:
    a, b, reshape = node[0], node[1], node.builder.reshape
    y = _product(
        node,
        reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a,
        reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b,
    )
    return [reshape(y, y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if len(b.shape) > 1 else ()))]


def _gemm(node: Node) -> list[Value]:
    a, b = (
        node.builder.transpose(node[side], [1, 0]) if node.attribute("trans" + "AB"[side]) else node[side]
        for side in (0, 1)
    )
    return [_product(node, a, b, node.port(2), node.attribute("alpha"), node.attribute("beta"))]


PRODUCTS: dict[str, Conversion] = {"Gemm": _gemm, "MatMul": _matmul}
