"""Writes the gradient of upsampling by nearest neighbour as a sum over windows. PyTorch adds it up with atomics."""

from typing import Any

import torch
from torch.fx import Graph, Node

from .._private import unset_fake_temporarily
from .._translation.aten import aten, op_of, prims
from .._translation.fx import insert, reach, tensor_of

_ARITHMETIC = {prims.iota, prims.convert_element_type, aten.add, aten.mul, aten.unsqueeze}


def _evaluate(node: Node) -> Any:
    keys = {key: "cpu" if key == "device" else value for key, value in node.kwargs.items()}
    return node.target(*torch.fx.map_arg(node.args, _evaluate), **keys)


def _scale_of(indices: Node, size: Any, axes: int) -> int | None:
    """How often the indices take each of `size` places in turn. They must vary only along the first of their axes."""
    if any(op_of(node) not in _ARITHMETIC for node in reach([indices], lambda node: node.all_input_nodes)):
        return None
    with unset_fake_temporarily():
        places = _evaluate(indices)
        scale = len(places) // size if isinstance(size, int) and places.dim() == axes else 0
        repeats = scale > 0 and places.flatten().tolist() == [place // scale for place in range(size * scale)]
    return scale if repeats else None


def pool_gradients_of_upsampling(graph: Graph) -> None:
    for scatter in [node for node in graph.nodes if op_of(node) in (aten.index_put, aten._unsafe_index_put)]:
        zeros, indices, gradient, *accumulates = scatter.args
        if op_of(zeros) is not aten.full or zeros.args[1] != 0 or accumulates != [True] or tensor_of(zeros).dim() != 4:
            continue
        if len(indices) != 4 or [index is None for index in indices] != [True, True, False, False]:
            continue
        scales = list(map(_scale_of, indices[2:], tensor_of(zeros).shape[2:], (2, 1)))
        given, wanted = tensor_of(gradient), tensor_of(zeros)
        if not all(scales) or str(given.shape[:2]) != str(wanted.shape[:2]) or not given.is_floating_point():
            continue
        if str(list(given.shape[2:])) == str(
            [size * scale for size, scale in zip(wanted.shape[2:], scales, strict=True)]
        ):
            with graph.inserting_before(scatter):
                total = insert(graph, aten.avg_pool2d.default, gradient, scales, scales, [0, 0], False, True, 1)
            total.meta = scatter.meta | total.meta
            scatter.replace_all_uses_with(total)
            graph.erase_node(scatter)
