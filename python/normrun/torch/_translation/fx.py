"""Reads and extends FX graphs whose nodes carry fake tensors."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from .aten import IDIOM, aten, number_op_of, op_of, prims


class Idiom:
    """Nodes that are translated as one op. Other nodes read only the last of them.

    It has the attributes of a node that calls that op, and its `target` is the key of a row among the translations.
    """

    op = IDIOM

    def __init__(self, target: str, args: tuple[Any, ...], nodes: list[Node]) -> None:
        self.target, self.args, self.nodes = target, args, nodes
        self.kwargs: dict[str, Any] = {}
        self.meta = nodes[-1].meta
        self.all_input_nodes = [argument for argument in args if isinstance(argument, Node)]


def value_of(node: Node) -> Any:
    return node.meta.get("val")


def tensor_of(node: Node) -> Any:
    """The fake tensor, or the first of several. None for a size or anything else."""
    value = value_of(node)
    value = value[0] if isinstance(value, tuple | list) and value else value
    return value if isinstance(value, torch.Tensor) else None


def is_number(node: Node) -> bool:
    """A size, a dynamic float, or arithmetic on those, also where a tensor on the host holds it."""
    tensor = tensor_of(node)
    if tensor is None:
        return True
    if tensor.dim() > 0 or tensor.device.type != "cpu":
        return False
    if node.op == "placeholder":
        return bool(tensor.dtype == torch.float64)
    # An integer made from a float would have to be rounded.
    is_exact = tensor.dtype in (torch.float32, torch.float64) or (
        tensor.dtype == torch.int64
        and op_of(node) is not prims.convert_element_type
        and float not in map(type, node.args)
    )
    return is_exact and number_op_of(node) is not None and all(map(is_number, node.all_input_nodes))


def is_view(node: Node) -> bool:
    """Whether the node looks at the memory of its first operand, as each piece of a `split` does too."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or bool(getattr(node.target, "is_view", False))


def tensor_operands(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if not is_number(operand)]


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


def insert(graph: Graph, op: Any, x: Node, *arguments: Any, **keys: Any) -> Node:
    """Adds a call at the graph's insertion point, with its fake result."""
    with value_of(x).fake_mode:
        value = op(*torch.fx.map_arg((x, *arguments), value_of), **keys)
    node = graph.call_function(op, (x, *arguments), keys)
    node.meta["val"] = value
    return node
