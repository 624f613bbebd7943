"""`as_strided` reads memory as the trace laid it out. Regions choose other layouts, so it must not depend on that."""

from torch import contiguous_format
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._aten import aten, op_of
from ._fx import insert, tensor_of, tensor_operands
from ._strides import Order, traced_order
from ._writer import hint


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


def pin_strided_reads(graph: Graph) -> None:
    """Gives each one that remains a copy with the traced strides."""
    readers = aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy
    for reader in [node for node in graph.nodes if op_of(node) in readers]:
        source = reader.args[0]
        while getattr(source.target, "is_view", False) and tensor_operands(source):
            reader, source = source, source.args[0]
        # Inputs and new tensors have the strides that they were traced with.
        if not tensor_operands(source) or tensor_of(source).dim() < 2:
            continue
        order = traced_order(tensor_of(source))
        with graph.inserting_before(reader):
            pinned = insert(graph, aten.clone.default, _permuted(graph, source, order), memory_format=contiguous_format)
            reader.replace_input_with(source, _permuted(graph, pinned, _inverse(order)))
