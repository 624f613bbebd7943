"""ONNX's matrix products."""

from .._document import Operand
from ._builder import Value
from ._errors import Unsupported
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


def _gemm_operand(node: Node, index: int, flag: str) -> Value:
    value, rank = node[index], len(node[index].shape)
    if rank == 1:
        return node.builder.reshape(value, (1, *value.shape))
    return node.builder.transpose(value, [*range(rank - 2), rank - 1, rank - 2]) if node.attribute(flag) else value


def _gemm(node: Node) -> list[Value]:
    if not node[0].shape or len(node[1].shape) != 2:
        raise Unsupported("its A needs an axis or more, and its B two")
    a, b = _gemm_operand(node, 0, "transA"), _gemm_operand(node, 1, "transB")
    # With a beta of 0, not even a NaN in C counts.
    c, beta = (None, None) if node.attribute("beta") == 0 else (node.port(2), node.attribute("beta"))
    y = _product(node, a, b, c, node.attribute("alpha"), beta)
    return [node.builder.reshape(y, y.shape[1:]) if len(node[0].shape) == 1 else y]


PRODUCTS: dict[str, Conversion] = {"Gemm": _gemm, "MatMul": _matmul}
