"""ONNX's ops that take parts of tensors, or join them."""

import itertools
import math

import numpy as np

from ._builder import Array, Value
from ._errors import Unsupported
from ._node import Conversion, Node

#: Exporters write the end of an axis as the largest int32, or more.
_END = 2**31 - 1


def _taken(node: Node, x: Value, axis: int, indices: Array) -> Value:
    """At constant indices, of which the negative ones count from the end."""
    builder, size, name = node.builder, x.shape[axis], f"{node.outputs[0]}.indices_{axis}"
    needed = int(np.where(indices < 0, -indices, indices + 1).max(initial=0))
    if node.symbols.is_symbolic(size):
        builder.require_at_least(x, axis, needed)
        if (indices < 0).any():
            return builder.gather(x, from_front(node, Value.of(indices, name), size), axis)
    elif needed > size:
        raise Unsupported(f"an index lies outside its axis {axis}, whose size is {size}")
    indices = np.where(indices < 0, indices + size, indices)
    if indices.size != 1:
        return builder.gather(x, Value.of(indices, name), axis)
    one = builder.slice(x, axis, indices.item(), indices.item() + 1)
    return builder.reshape(one, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def from_front(node: Node, indices: Value, size: int) -> Value:
    """The indices, with the negative ones counted from the end of an axis of this size."""
    builder, given = node.builder, node.builder.tensor(indices)
    count = builder.operand(Value.of_sizes(np.array(size), "", node.symbols))
    wrapped = builder.apply("add", "int64", given, count)
    return Value(indices.shape, "int64", builder.apply("where", "int64", node.graph.lt(given, 0), wrapped, given))


def _gather(node: Node) -> list[Value]:
    x, indices, axis = node[0], node[1], node.axis(node.attribute("axis", 0))
    if indices.constant is not None and not indices.is_symbolic:
        return [_taken(node, x, axis, indices.constant.astype(np.int64))]
    return [node.builder.gather(x, from_front(node, indices, x.shape[axis]), axis)]


def _gather_elements(node: Node) -> list[Value]:
    x, indices, axis = node[0], node[1], node.axis(node.attribute("axis", 0))
    # ONNX's indices may cover only the front of the other axes, and never broadcast.
    for other, size in enumerate(indices.shape):
        x = x if other == axis else _sliced(node, x, other, 0, size, 1)
    places = node.builder.tensor(from_front(node, indices, x.shape[axis]))
    return [Value(indices.shape, x.dtype, node.graph.take_along(node.builder.tensor(x), places, axis=axis))]


def _sliced(node: Node, x: Value, axis: int, start: int, stop: int, step: int) -> Value:
    size, is_symbolic = x.shape[axis], node.symbols.is_symbolic
    if not any(map(is_symbolic, (size, start, stop, step))):
        # Unlike Python, ONNX holds a start before the front at the front, also when it goes backwards.
        taken = range(size)[max(start, -size) : stop : step]
        if step < 0 and taken:
            return _taken(node, x, axis, np.array(taken))
        return node.builder.slice(x, axis, *((taken.start, taken[-1] + 1, step) if taken else (0, 0)))
    to_end = stop == size or stop >= _END and not is_symbolic(stop)
    if (start, step) == (0, 1) and to_end:
        return x
    if (start, step) == (0, 1) and len(node.symbols.factors(stop)) == 1 and is_symbolic(stop):
        return node.builder.slice(x, axis, 0, stop)
    if step > 0 and not any(map(is_symbolic, (start, step, 0 if to_end else stop))):
        if start >= 0 and stop >= 0 and not to_end:
            return node.builder.slice(x, axis, min(start, stop), stop, step)
        if -_END < start < 0 and (to_end or stop < 0):
            return _taken(node, x, axis, np.arange(start, 0 if to_end else stop, step))
    raise Unsupported("the size of its result is no product of symbolic sizes; give the inputs' sizes")


def _slice(node: Node) -> list[Value]:
    x, starts = node[0], node.integers(1, "starts")
    axes, steps = node.integers(3, "axes") or range(len(starts)), node.integers(4, "steps") or [1] * len(starts)
    for axis, start, stop, step in zip(axes, starts, node.integers(2, "ends"), steps, strict=True):
        x = _sliced(node, x, node.axis(axis), start, stop, step)
    return [x]


def _split(node: Node) -> list[Value]:
    x, axis, count = node[0], node.axis(node.attribute("axis", 0)), len(node.outputs)
    size, sizes = x.shape[axis], node.integers(1, "split")
    if sizes:
        node.symbols.require_equal(size, sum(sizes))
    if any(map(node.symbols.is_symbolic, (size, *sizes))):
        raise Unsupported("it splits a symbolic size; give the inputs' sizes")
    if sizes and sum(sizes) != size:
        raise Unsupported(f"its parts {sizes} do not add up to the size {size} of its axis")
    bounds = [min(bound, size) for bound in itertools.accumulate(sizes or [math.ceil(size / count)] * count, initial=0)]
    return [node.builder.slice(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]


def _concat(node: Node) -> list[Value]:
    axis = node.axis(node.attribute("axis", 1))
    parts = [part for part in node.inputs if part and part.shape[axis] != 0] or [node[0]]
    if len(parts) == 1:
        return parts
    if any(node.symbols.is_symbolic(part.shape[axis]) for part in parts):
        raise Unsupported("the size of its result is a sum of symbolic sizes; give the inputs' sizes")
    shape = list(parts[0].shape)
    for part, other in itertools.product(parts, range(len(shape))):
        if other != axis:
            node.symbols.require_equal(shape[other], part.shape[other])
    shape[axis] = sum(part.shape[axis] for part in parts)
    return [Value(tuple(shape), node[0].dtype, node.graph.concat(list(map(node.builder.tensor, parts)), axis=axis))]


INDEXING: dict[str, Conversion] = {
    "Concat": _concat,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Slice": _slice,
    "Split": _split,
}
