"""The same graph at a smaller batch."""

import copy
import math

import torch

from .formulas import FORMULAS
from .subject import Json, Subject


def _shapes(subject: Subject) -> dict[str, list[int]]:
    values = {name: torch.empty(spec["shape"], device="meta") for name, spec in subject.document["inputs"].items()}
    for node in subject.nodes:
        ports, keys = node.arguments(lambda port: values[port].float() if isinstance(port, str) else port)
        values.update(node.named(FORMULAS[node.op](*ports, **keys)))
    return {name: list(value.shape) for name, value in values.items()}


def _outer_axis(shape: list[int]) -> int | None:
    """The first axis that is longer than 1, counted from the end, as broadcasting does."""
    return next((axis - len(shape) for axis, size in enumerate(shape) if size > 1), None)


def _batch_axes(subject: Subject, shapes: dict[str, list[int]]) -> dict[str, int]:
    """Follows the outer axis of the largest input through the graph, forwards and backwards."""
    axes = {name: axis for name, shape in shapes.items() if (axis := _outer_axis(shape)) is not None}
    links = [
        {read, written}
        for node in subject.nodes
        for read in node.reads()
        for written in node.writes()
        if read in axes and written in axes and (node.op == "reshape" or axes[read] == axes[written])
    ]
    batched = {max(subject.document["inputs"], key=lambda name: math.prod(shapes[name]))}
    while reached := [link for link in links if len(link & batched) == 1]:
        batched = batched.union(*reached)
    return {name: axis for name, axis in axes.items() if name in batched}


def divide_batch(document: Json, divisor: int) -> Json:
    """The batch is the first symbol. Without symbols it is the outer axis, which shrinks as far as it divides evenly.

    Constants that were computed from the batch stay as they are, which changes the results and not the work.
    """
    document = copy.deepcopy(document)
    if document.get("symbols"):
        symbol, size = next(iter(document["symbols"].items()))
        document["symbols"][symbol] = max(size // divisor, 1)
    elif divisor > 1:
        _divide_fixed_batch(Subject("", document, "meta"), divisor)
    return document


def _divide_fixed_batch(subject: Subject, divisor: int) -> None:
    shapes = _shapes(subject)
    axes = _batch_axes(subject, shapes)
    divisor = math.gcd(divisor, *(shapes[name][axis] for name, axis in axes.items()))
    nodes = zip(subject.nodes, subject.document["nodes"], strict=True)
    reshapes = {node.writes()[0]: keys for node, keys in nodes if node.op == "reshape"}
    for name, spec in [*subject.document["inputs"].items(), *subject.declared.items(), *reshapes.items()]:
        if name not in axes:
            continue
        shape, axis = list(shapes[name]), axes[name]
        if "strides" in spec:
            span = shape[axis] * spec["strides"][axis]
            spec["strides"] = [stride // divisor if 0 < span <= stride else stride for stride in spec["strides"]]
        shape[axis] //= divisor
        if "shape" in spec:
            spec["shape"] = shape
