"""Makes a quotient that is rounded or compared the same as eager PyTorch's, where Inductor computes it.

Triton divides with an error in the last bit, and Inductor keeps a 16-bit quotient in float32. Either can turn
`floor(41 / 41)` or `x / x.max() == 1` the other way.
"""

import torch
from torch.fx import Graph, Node

from .._private import EXACT_DIVISION, inductor_config, round_as_eager_does
from .._translation.aten import aten, op_of, prims
from .._translation.fx import is_view, reach, tensor_of

_ROUNDINGS = {aten.round, aten.floor, aten.ceil, aten.trunc}
_COMPARISONS = {aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge}
_CONVERSIONS = {prims.convert_element_type, aten._to_copy}


def _decides(node: Node) -> bool:
    """A comparison with 0, such as ReLU's mask, needs only a sign, which no last bit changes."""
    if op_of(node) in _CONVERSIONS:
        return not tensor_of(node).is_floating_point()
    return op_of(node) in _ROUNDINGS or (op_of(node) in _COMPARISONS and node.args[1] != 0)


def _is_elementwise(node: Node) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) or op_of(node) in _CONVERSIONS
    return tensor_of(node) is not None and (is_pointwise or is_view(node))


def _float_operands(node: Node) -> list[Node]:
    return [other for other in node.all_input_nodes if _is_elementwise(other) and tensor_of(other).is_floating_point()]


def make_decisive_quotients_exact(graph: Graph) -> None:
    """Exact division is an option for the whole graph and costs time, so other graphs stay without it."""
    deciding = reach([node for node in graph.nodes if _is_elementwise(node) and _decides(node)], _float_operands)
    quotients = [node for node in deciding if op_of(node) in (aten.div, aten.reciprocal)]
    for node in reach(quotients, lambda at: [user for user in at.users if user in deciding]):
        round_as_eager_does(node)
    if quotients:
        setattr(inductor_config, EXACT_DIVISION, True)
