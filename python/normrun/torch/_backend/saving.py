"""Chooses what a forward pass saves, in the graph that still holds both passes."""

import operator
from collections.abc import Iterator

from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from .._private import has_memory_budget
from .._translation.aten import Kind, aten, kind_of, op_of
from .._translation.fx import reach, tensor_of, tensor_operands
from .._translation.writer import count


def _users(node: Node, op: object) -> list[Node]:
    return [user for user in node.users if op_of(user) is op]


def _standardizing(statistics: Node) -> list[Node]:
    """The nodes of `(x - mean) * rsqrt(variance + epsilon)`."""
    means = [user for user in _users(statistics, operator.getitem) if user.args[1] == 1]
    centered = [node for mean in means for node in _users(mean, aten.sub) if node.args[0] is statistics.args[0]]
    products = [user for node in centered for user in _users(node, aten.mul) if _scales_by_rsqrt(user)]
    return centered + products


def _norm_inputs(graph: Graph) -> Iterator[tuple[Node, list[Node]]]:
    """The input of each layernorm and rmsnorm, and the nodes that standardize it."""
    for statistics in graph.find_nodes(op="call_function", target=aten.var_mean.correction):
        yield statistics.args[0], _standardizing(statistics)
    for square in graph.find_nodes(op="call_function", target=aten.pow.Tensor_Scalar):
        if square.args[1] == 2 and _users(square, aten.mean):
            yield square.args[0], [user for user in _users(square.args[0], aten.mul) if _scales_by_rsqrt(user)]


def _scales_by_rsqrt(product: Node) -> bool:
    return isinstance(product.args[1], Node) and op_of(product.args[1]) is aten.rsqrt


def _is_elementwise(node: Node) -> bool:
    return kind_of(node) in (Kind.POINTWISE, Kind.VIEW) and node.target is not operator.getitem


def _large_operands(node: Node) -> list[Node]:
    operands = [operand for operand in tensor_operands(node) if kind_of(operand) is not Kind.CONSTANT]
    return [operand for operand in operands if count(tensor_of(operand)) == count(tensor_of(node))]


def _follows_from_one_norm(node: Node) -> bool:
    """Whether it is pointwise work on a norm's input, with no other tensor of that size."""
    while _is_elementwise(node):
        operands = tensor_operands(node)
        if any(op_of(operand) is operator.getitem and op_of(operand.args[0]) is aten.var_mean for operand in operands):
            return True
        large = _large_operands(node)
        if len(large) != 1:
            return False
        node = large[0]
    return False


def _take_masks_from_inputs(graph: Graph) -> None:
    """ReLU's backward tests its result. Its operand has the same sign, and a norm's backward has that for free."""
    for mask in graph.find_nodes(op="call_function", target=aten.le.Scalar):
        result, threshold = mask.args
        if op_of(result) is aten.relu and threshold == 0 and _follows_from_one_norm(result):
            mask.update_arg(0, result.args[0])


def _save_instead(saved: Node, recomputed: list[Node], backward: set[Node]) -> None:
    is_needed = any(user in backward for node in recomputed for user in node.users)
    # A program's own checkpointing has the last word.
    if is_needed and not any("recompute" in node.meta for node in (saved, *recomputed)):
        saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        for node in recomputed:
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 0}


def _save_scores(graph: Graph, backward: set[Node]) -> None:
    """Where dropout follows attention's softmax, saves the scores, which are written anyway, and not the softmax."""
    for test in graph.find_nodes(op="call_function", target=aten.gt.Scalar):
        products = [user for user in _users(test, aten.mul) if user not in backward and user.args[0] is test]
        if len(products) != 1 or not isinstance(weights := products[0].args[1], Node):
            continue
        steps = reach([weights], lambda node: _large_operands(node) if _is_elementwise(node) else [])
        sources = [node for node in steps if not _is_elementwise(node)]
        is_attention = list(map(op_of, sources)) == [aten.bmm] and aten.exp in map(op_of, steps)
        if is_attention and tensor_of(sources[0]).element_size() <= tensor_of(weights).element_size():
            _save_instead(sources[0], list(steps - {*sources}), backward)


def _save_residual_streams(graph: Graph, backward: set[Node]) -> None:
    """Saves a residual stream, which is written anyway, rather than its standardized copy.

    To PyTorch's partitioner both cost the same, and it takes the copy: a third more bytes for a transformer's norms.
    """
    for stream, standardizing in _norm_inputs(graph):
        if op_of(stream) is aten.add and any(user not in backward for user in _users(stream, aten.add)):
            _save_instead(stream, standardizing, backward)


def choose_saved(graph: Graph) -> None:
    _take_masks_from_inputs(graph)
    # The partitioner never gives up a tensor that it must save, and would exceed the program's budget.
    if not has_memory_budget(graph):
        tangents = [node for node in graph.find_nodes(op="placeholder") if "tangents" in str(node.target)]
        backward = reach(tangents, lambda node: node.users)
        _save_residual_streams(graph, backward)
        _save_scores(graph, backward)
