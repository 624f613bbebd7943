"""Keeps right the ops that read memory as the trace laid it out, such as `as_strided`. Regions choose other layouts."""

from torch import Tag, Tensor, contiguous_format
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._private import HigherOrderOperator, mutates
from .._translation.aten import aten, op_of
from .._translation.fx import insert, is_view, reach, tensor_of, tensor_operands, value_of
from .._translation.strides import Order, traced_order
from .._translation.writer import hint

_STRIDED_READERS = {aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.resize, aten.resize_as}
_STRIDED_READERS |= {aten.view_as_complex, aten.view_as_complex_copy}


def _permuted(graph: Graph, node: Node, order: Order) -> Node:
    return node if order == tuple(sorted(order)) else insert(graph, aten.permute.default, node, list(order))


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in sorted(order))


def _dense_count(node: Node) -> object:
    """How many elements it reads, if it leaves no gap and repeats one only by broadcasting. Otherwise None."""
    tensor, elements = tensor_of(node), 1
    for axis in reversed(traced_order(tensor)):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if hint(size) != 1 and hint(stride) != 0:
            if not statically_known_true(stride == elements):
                return None
            elements = elements * size
    return elements


def rewrite_strided_views(graph: Graph) -> None:
    """Decompositions write reshapes and broadcasts as `as_strided`, which would cut a norm in two."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        source, sizes = node.args[:2]
        x, result, elements = tensor_of(source), tensor_of(node), _dense_count(node)
        equal = (elements, x.numel()), (_dense_count(source), x.numel()), (result.storage_offset(), x.storage_offset())
        if not all(one is not None and statically_known_true(one == other) for one, other in equal):
            continue
        order = traced_order(result)
        stored = [sizes[axis] if hint(result.stride(axis)) != 0 else 1 for axis in order]
        with graph.inserting_before(node):
            view = insert(graph, aten.reshape.default, _permuted(graph, source, traced_order(x)), stored)
            view = _permuted(graph, view, _inverse(order))
            if stored != [sizes[axis] for axis in order]:
                view = insert(graph, aten.expand.default, view, sizes)
        node.replace_all_uses_with(view)
        graph.erase_node(node)


def _reads_strides(node: Node) -> bool:
    """Whether the op fails on an operand of another layout, or tells Inductor to pass the strides of its fake one."""
    return (
        op_of(node) in _STRIDED_READERS
        or node.target is aten.view.dtype
        or isinstance(node.target, HigherOrderOperator)
        or (Tag.needs_fixed_stride_order in getattr(node.target, "tags", ()) and not mutates(node))
    )


def _inheritors(node: Node) -> list[Node]:
    """The users whose layout may follow the node's. A matrix product's never does."""
    return [user for user in node.users if op_of(user) not in (aten.mm, aten.addmm, aten.bmm)]


def _pinned(graph: Graph, node: Node) -> Node:
    """A copy with the traced strides. For a view, it is the same view of a copy of the base."""
    if is_view(node) and tensor_operands(node):
        base = _pinned(graph, node.args[0])
        return graph.node_copy(node, lambda operand: base if operand is node.args[0] else operand)
    if not isinstance(value_of(node), Tensor) or value_of(node).dim() < 2:
        return node
    order = traced_order(value_of(node))
    copy = insert(graph, aten.clone.default, _permuted(graph, node, order), memory_format=contiguous_format)
    return _permuted(graph, copy, _inverse(order))


def pin_strided_reads(graph: Graph, reordered: list[Node]) -> None:
    """Puts the traced layout back for each op that depends on it. `reordered` are about to get other layouts."""
    changed = reach(reordered, _inheritors)
    for reader in [node for node in graph.nodes if node.op == "call_function" and _reads_strides(node)]:
        for operand in [operand for operand in reader.all_input_nodes if operand in changed]:
            with graph.inserting_before(reader):
                reader.replace_input_with(operand, _pinned(graph, operand))
