"""Finds the ops that Inductor's decompositions have spelled out in several nodes. The graph stays as it is."""

from collections.abc import Callable
from typing import Any

from torch.fx import Graph, Node

from .._private import inductor_random, inductor_seeds, lookup_seed, max_pool_offsets_to_indices, original_op_of
from .._translation.aten import aten, op_of, prims
from .._translation.fx import Idiom, reach, tensor_of

_FLATTENING = aten.reshape, aten._unsafe_view, aten.clone


def _before(node: Node, *ops: Any) -> list[Node]:
    """The node, and its first operands for as long as each is one of these ops and has no other reader."""
    chain = [node]
    while op_of(operand := chain[-1].args[0]) in ops and len(operand.users) == 1:
        chain.append(operand)
    return chain


def _after(node: Node, *ops: Any) -> list[Node]:
    """The node, and its readers for as long as each is one of these ops and the only reader."""
    chain = [node]
    while len(chain[-1].users) == 1 and op_of(reader := next(iter(chain[-1].users))) in ops:
        chain.append(reader)
    return chain


def _dropout_mask(numbers: Node) -> Idiom | None:
    """normrun draws other numbers from a seed than Inductor does. So it takes only a mask whose seed goes nowhere else:
    a checkpoint saves the seed, and draws the mask again in the backward pass."""
    _, seed, distribution = numbers.args
    if distribution != "rand" or numbers.kwargs or op_of(seed) is not lookup_seed or len(seed.users) > 1:
        return None
    seeds, index = seed.args
    if op_of(seeds) is not inductor_seeds or any(op_of(reader) is not lookup_seed for reader in seeds.users):
        return None
    nodes = _after(numbers, prims.convert_element_type)
    test = _after(nodes[-1], aten.gt)[:2][-1]
    is_once = [reader.args[1] for reader in seeds.users].count(index) == 1
    if not is_once or test.target is not aten.gt.Scalar or not isinstance(p := test.args[1], float) or not 0 < p < 1:
        return None
    is_fraction = all(tensor_of(node).is_floating_point() for node in nodes)
    return Idiom("dropout_mask", (seed, p), [*nodes, test]) if is_fraction else None


def _max_pool_backward(indices: Node) -> Idiom | None:
    places, kernel, _, *window = indices.args
    flat_indices = _after(indices, *_FLATTENING)
    scatter = _after(flat_indices[-1], aten.max_pool2d_with_indices_backward, aten.scatter_add)[:2][-1]
    if op_of(scatter) is aten.max_pool2d_with_indices_backward and scatter.args[-1] is indices:
        return Idiom("max_pool_backward", (scatter.args[0], places, kernel, *window), [indices, scatter])
    # Later versions of PyTorch flatten each image, and add to it with atomics.
    if op_of(scatter) is not aten.scatter_add or original_op_of(scatter) is not aten.max_pool2d_with_indices_backward:
        return None
    image, steps = tensor_of(indices).shape, (*_FLATTENING, prims.convert_element_type)
    before = _before(scatter.args[3], *steps) if op_of(scatter.args[3]) in steps else []
    before = [node for node in before if original_op_of(node) is original_op_of(scatter) and len(node.users) == 1]
    after = [node for node in _after(scatter, *steps) if original_op_of(node) is original_op_of(scatter)]
    if not before or str(tensor_of(gradient := before[-1].args[0]).shape) != str(image):
        return None
    if list(tensor_of(after[-1]).shape[2:]) != list(indices.args[2]):
        return None
    return Idiom("max_pool_backward", (gradient, places, kernel, *window), [*flat_indices, *before, *after])


def _avg_pool_backward(node: Node) -> Idiom:
    """Average pooling's gradient needs only the shape of the forward's image."""
    return Idiom("avg_pool_backward", (node.args[0], *node.args[2:]), [node])


def _embedding_backward(table: Node) -> Idiom | None:
    """The lookup has checked the indices in the forward pass."""
    if original_op_of(table) is not aten.embedding_dense_backward or not tensor_of(table).is_floating_point():
        return None
    if op_of(table) is aten._unsafe_masked_index_put_accumulate:
        zeros, mask, (indices,), rows = table.args
        nodes = [table]
    else:
        zeros, (indices,), masked = table.args[:3]
        if op_of(masked) is not aten.where or len(masked.users) > 1:
            return None
        mask, _, rows = masked.args
        nodes = [masked, table]
    if op_of(rows) is prims.convert_element_type and original_op_of(rows) is aten.embedding_dense_backward:
        nodes, rows = [rows] * (len(rows.users) == 1) + nodes, rows.args[0]
    tests = reach([mask], lambda node: [one for one in node.all_input_nodes if one is not indices])
    paddings = [node.args[1] for node in tests if op_of(node) in (aten.eq, aten.ne) and node.args[0] is indices]
    if op_of(zeros) is not aten.full or zeros.args[1] != 0 or len(paddings) != 1:
        return None
    nodes += _after(table, prims.convert_element_type)[1:2]
    return Idiom("embedding_backward", (rows, indices, paddings[0]), nodes)


#: By the op from which each search starts.
_FINDERS: dict[Any, Callable[[Node], Idiom | None]] = {
    inductor_random: _dropout_mask,
    max_pool_offsets_to_indices: _max_pool_backward,
    aten.avg_pool2d_backward: _avg_pool_backward,
    aten.index_put: _embedding_backward,
    aten._unsafe_index_put: _embedding_backward,
    aten._unsafe_masked_index_put_accumulate: _embedding_backward,
}


def find_idioms(graph: Graph) -> list[Idiom]:
    found = (_FINDERS[op_of(node)](node) for node in graph.nodes if op_of(node) in _FINDERS)
    return [idiom for idiom in found if idiom]


def view_seeds(inputs: list[Node]) -> None:
    """Inductor would copy each of a region's seeds with a kernel of its own."""
    for seed in inputs:
        if op_of(seed) is lookup_seed:
            seed.target, seed.args = aten.select.int, (seed.args[0], 0, seed.args[1])
