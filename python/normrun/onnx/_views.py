"""ONNX's ops that change a tensor's shape."""

import math

import numpy as np
import onnx

from ._builder import Value
from ._errors import Unsupported
from ._node import Conversion, Node


def _reshape(node: Node) -> list[Value]:
    old, copies_zeros = node[0].shape, not node.attribute("allowzero")
    shape = [old[axis] if size == 0 and copies_zeros else size for axis, size in enumerate(node.integers(1, "shape"))]
    if -1 in shape:
        shape[shape.index(-1)] = math.prod(old) // -math.prod(shape)
    if math.prod(shape) != math.prod(old):
        raise Unsupported("its shape does not hold as many elements as its input at every size; give the inputs' sizes")
    return [node.builder.reshape(node[0], shape)]


def _flatten(node: Node) -> list[Value]:
    shape, axis = node[0].shape, node.attribute("axis", 1)
    return [node.builder.reshape(node[0], [math.prod(shape[:axis]), math.prod(shape[axis:])])]


def _squeeze(node: Node) -> list[Value]:
    shape, axes = node[0].shape, list(map(node.axis, node.integers(1, "axes")))
    for axis in axes:
        node.symbols.require_equal(shape[axis], 1)
    axes = axes or [axis for axis, size in enumerate(shape) if size == 1]
    return [node.builder.reshape(node[0], [size for axis, size in enumerate(shape) if axis not in axes])]


def _unsqueeze(node: Node) -> list[Value]:
    shape, axes = list(node[0].shape), node.integers(1, "axes")
    for axis in sorted([node.axis(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return [node.builder.reshape(node[0], shape)]


def _transpose(node: Node) -> list[Value]:
    return [node.builder.transpose(node[0], node.attribute("perm", range(len(node[0].shape))[::-1]))]


def _tile(node: Node) -> list[Value]:
    if node.opset < 6:
        raise Unsupported("before opset 6 it had other inputs")
    builder, value = node.builder, node[0]
    for axis, repeats in enumerate(node.integers(1, "repeats")):
        if repeats != 1:
            before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
            copies = builder.expand(builder.reshape(value, (*before, 1, size, *after)), (repeats, size, *after))
            value = builder.reshape(copies, (*before, repeats * size, *after))
    return [value]


def _constant_of_shape(node: Node) -> list[Value]:
    fill = node.attribute("value")
    element = np.zeros((), np.float32) if fill is None else onnx.numpy_helper.to_array(fill).reshape(())
    return [node.builder.expand(Value.of(element, node.outputs[0] + ".fill"), node.integers(0, "shape"))]


#: These keep the number of elements.
VIEWS: dict[str, Conversion] = {
    "Flatten": _flatten,
    "Identity": lambda node: [node[0]],
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

REPEATS: dict[str, Conversion] = {
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda node: [node.builder.expand(node[0], node.integers(1, "shape"))],
    "Tile": _tile,
}
