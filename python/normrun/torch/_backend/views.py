"""Finds the tensors whose memory the caller gets to see, and which must therefore keep their traced layout.

Where a model returns several views of one tensor, the compiled graph returns that tensor too. PyTorch makes the views
again from it, with the strides of the trace. In any other layout, they would show the wrong elements.
"""

from torch.fx import Graph, Node

from .._private import keep_output_strides, mutates, outputs_with_fixed_strides
from .._translation.aten import aten, op_of
from .._translation.fx import insert, is_view, reach, tensor_of


def _same_memory(node: Node) -> list[Node]:
    views = [user for user in node.users if is_view(user) and user.args[0] is node]
    return views + [node.args[0]] * is_view(node) if node.args else views


def handed_to_caller(graph: Graph) -> set[Node]:
    """The outputs whose strides are fixed, and all that shares memory with one."""
    return reach(outputs_with_fixed_strides(graph), _same_memory)


def keep_strides_of_bases(graph: Graph) -> None:
    """Left alone, Inductor lays out a base as it likes, and follows the layouts that the regions have chosen."""
    keep_output_strides(graph, handed_to_caller(graph))


def read_as_matrices(graph: Graph) -> set[Node]:
    """The tensors that a matrix product reads, and whose strides nothing outside Inductor's own code gets to see."""
    products = [node for node in graph.nodes if op_of(node) in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)]
    operands = reach([operand for node in products for operand in node.all_input_nodes], _same_memory)
    exposing = [node for node in graph.nodes if node.op == "output" or mutates(node) or _counts_on_strides(node)]
    return operands - reach([operand for node in exposing for operand in node.all_input_nodes], _same_memory)


def share_padded_copies(graph: Graph) -> None:
    """Inductor pads a matrix's odd rows for one product. If all its other readers take it from that copy, a region need
    write only the copy."""
    pads = graph.find_nodes(op="call_function", target=aten.constant_pad_nd.default)
    matrices = read_as_matrices(graph) if pads else set()
    for pad in pads:
        x, (before, after, *others) = pad.args[:2]
        readers = [reader for reader in x.users if reader is not pad]
        lengthens_rows = tensor_of(x).dim() == 2 and isinstance(after, int) and after > 0 and not any([before, *others])
        is_computed = all(node.op == "call_function" for node in reach([x], _same_memory))
        takes_any_strides = all(op_of(reader) in (aten.permute, aten.mm, aten.sum) for reader in readers)
        if lengthens_rows and is_computed and takes_any_strides and {x, pad} <= matrices and pad.all_input_nodes == [x]:
            x.append(pad)
            with graph.inserting_after(pad):
                rows = insert(graph, aten.slice.Tensor, pad, 1, 0, -after)
            for reader in readers:
                reader.replace_input_with(x, rows)


def _counts_on_strides(node: Node) -> bool:
    """Whether the call may count on the strides of the trace: it takes strides itself, or is no op of ATen's."""
    is_aten = getattr(node.target, "namespace", None) in ("aten", "prims")
    return node.op == "call_function" and (
        not is_aten or "strided" in str(node.target) or node.target is aten.view.dtype
    )
