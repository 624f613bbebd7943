"""ONNX's scatters, as scatters of the rows of a flattened tensor."""

import math
from collections.abc import Sequence

import numpy as np

from .._document import Tensor
from ._builder import FLOATS, INTEGERS, Array, Value
from ._errors import Unsupported
from ._indexing import from_front
from ._node import Conversion, Node


def _coordinates(node: Node, indices: Value, axis: int, constant: Array | None) -> Tensor:
    """`indices` along an axis of the data, counted from the front. `constant` has their values, if those are known."""
    size = node[0].shape[axis]
    if constant is not None and not node.symbols.is_symbolic(size) and ((constant < -size) | (constant >= size)).any():
        raise Unsupported(f"an index lies outside its axis {axis}, whose size is {size}")
    return node.builder.tensor(from_front(node, indices, size))


def _scatter_rows(node: Node, coordinates: Sequence[Tensor], given: Sequence[int]) -> list[Value]:
    """`coordinates` are along the data's first axes. Those of the axes in `given` come from the model's indices."""
    builder, graph, data = node.builder, node.graph, node[0]
    reduction = node.attribute("reduction", b"none").decode()
    if reduction not in ("none", "add"):
        raise Unsupported(f'its reduction "{reduction}" is not supported; "none" and "add" are')
    if reduction == "add" and data.dtype not in (*FLOATS, *INTEGERS):
        raise Unsupported(f"graphs cannot compute {node.op} in {data.dtype}")
    leading = data.shape[: len(coordinates)]
    sizes = [builder.operand(Value.of_sizes(np.array(size), "", node.symbols)) for size in leading]
    row = coordinates[0]
    for size, coordinate in zip(sizes[1:], coordinates[1:], strict=True):
        row = row * size + coordinate
    if len(coordinates) > 1:
        # An index outside its axis must write nothing, and not into a neighbouring row.
        for axis in given:
            row = graph.where(graph.ge(coordinates[axis], 0) * graph.lt(coordinates[axis], sizes[axis]), row, -1)
    rows = builder.reshape(data, (math.prod(leading), *data.shape[len(leading) :]))
    scatter = graph.scatter_add if reduction == "add" else graph.scatter
    written = scatter(builder.tensor(rows), row, node.tensor(2))
    return [builder.reshape(Value(rows.shape, data.dtype, written), data.shape)]


def _known_indices(node: Node) -> Array | None:
    return None if node[1].is_symbolic else node[1].constant


def _scatter_nd(node: Node) -> list[Value]:
    builder, indices, known = node.builder, node[1], _known_indices(node)
    *places, count = indices.shape
    if not 1 <= count <= len(node[0].shape):
        raise Unsupported("the last axis of its indices must have a fixed size, from 1 to the rank of its data")
    columns = [builder.reshape(builder.slice(indices, len(places), axis, axis + 1), places) for axis in range(count)]
    coordinates = [
        _coordinates(node, column, axis, None if known is None else known[..., axis])
        for axis, column in enumerate(columns)
    ]
    return _scatter_rows(node, coordinates, range(count))


def _scatter_elements(node: Node) -> list[Value]:
    indices, along = node[1], node.axis(node.attribute("axis", 0))
    if len(indices.shape) != len(node[0].shape):
        raise Unsupported("its indices and its data differ in rank")
    coordinates = []
    for axis, count in enumerate(indices.shape):
        if axis == along:
            coordinates.append(_coordinates(node, indices, axis, _known_indices(node)))
        else:
            node.builder.require_at_least(node[0], axis, count)
            coordinates.append(node.builder.iota((count, *[1] * (len(indices.shape) - axis - 1))))
    return _scatter_rows(node, coordinates, [along])


SCATTERS: dict[str, Conversion] = {"ScatterElements": _scatter_elements, "ScatterND": _scatter_nd}
