"""ONNX's linear quantization."""

import onnx

from .._document import Operand
from ._builder import DTYPES, NARROW_INTEGERS, Value, dtype_of
from ._errors import Unsupported
from ._node import Conversion, Node
from ._pointwise import converted


def _parameter(node: Node, index: int) -> Operand:
    """A scale or a zero point, in a shape that broadcasts with the input."""
    builder, value, shape = node.builder, node[index], node[0].shape
    if value.shape in ((), (1,)):
        return builder.operand(value)
    axis, block = node.axis(node.attribute("axis", 1)), node.attribute("block_size", 0)
    if not block:
        node.symbols.require_equal(shape[axis], value.shape[0])
        return builder.tensor(builder.reshape(value, [value.shape[0], *[1] * (len(shape) - axis - 1)]))
    if node.symbols.is_symbolic(shape[axis]):
        node.symbols.require_equal(shape[axis], value.shape[axis] * block)
    before, count, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    if not 0 <= count * block - shape[axis] < block:
        raise Unsupported(f"its input {index} does not have one element for each block of {block}")
    blocks = builder.expand(builder.reshape(value, (*before, count, 1, *after)), (block, *after))
    # The last block may be short.
    return builder.tensor(
        builder.slice(builder.reshape(blocks, (*before, count * block, *after)), axis, 0, shape[axis])
    )


def _quantize_linear(node: Node) -> list[Value]:
    zero_point, graph = node.find(2), node.graph
    dtype = zero_point.dtype if zero_point else dtype_of(node.attribute("output_dtype") or onnx.TensorProto.UINT8)
    scaled = node.tensor(0) / _parameter(node, 1)
    offset = _parameter(node, 2) if zero_point else 0
    if dtype in NARROW_INTEGERS:
        y = graph.clamp(graph.round(scaled) + offset, *NARROW_INTEGERS[dtype])
        return [Value(node[0].shape, dtype, graph.declare(y, dtype) if dtype in DTYPES else y)]
    return [converted(node, node.like_input(scaled + offset), dtype)]


def _dequantize_linear(node: Node) -> list[Value]:
    centered = node.tensor(0) - (_parameter(node, 2) if node.find(2) else 0)
    dtype = dtype_of(node.attribute("output_dtype")) if node.attribute("output_dtype") else node[1].dtype
    return [Value(node[0].shape, dtype, centered * _parameter(node, 1))]


QUANTIZATION: dict[str, Conversion] = {"DequantizeLinear": _dequantize_linear, "QuantizeLinear": _quantize_linear}
