"""Finds the parts of an FX graph that are norms, with the work around them that can share their pass over memory."""

import dataclasses
import operator
from collections.abc import Callable, Iterable

from torch.fx import Graph, Node

from .._private import mutates
from .._translation.aten import Kind, is_reshape, kind_of
from .._translation.fx import reach, tensor_of, tensor_operands
from .._translation.translate import check_node
from .._translation.writer import Unsupported, count, has_several_symbols, size_in_bytes


@dataclasses.dataclass
class Region:
    #: In the graph's order.
    nodes: list[Node]
    #: The nodes that it replaces. The others are cheap to compute again, and stay for their other readers.
    owned: set[Node]
    outputs: list[Node]

    @property
    def inputs(self) -> list[Node]:
        return _inputs_of(self.nodes)

    @property
    def reductions(self) -> list[Node]:
        return [node for node in self.nodes if kind_of(node) is Kind.REDUCTION]


def _inputs_of(nodes: Iterable[Node]) -> list[Node]:
    inside = dict.fromkeys(nodes)
    return list(dict.fromkeys(operand for node in inside for operand in tensor_operands(node) if operand not in inside))


def base_of(node: Node) -> Node:
    """What a chain of views looks at."""
    while kind_of(node) is Kind.VIEW and tensor_operands(node):
        node = node.args[0]
    return node


def readers_of(node: Node, is_view: Callable[[Node], bool] = lambda user: kind_of(user) is Kind.VIEW) -> set[Node]:
    """Its users, and those of its views."""
    views = reach([node], lambda at: filter(is_view, at.users))
    return {user for view in views for user in view.users}


class RegionFinder:
    """Regions grow from reductions, among the nodes of one level.

    A level ends where a path leaves normrun's ops, so no path can leave a region and come back to it.
    """

    def __init__(self, graph: Graph, is_channels_last: Callable[[Node], bool]) -> None:
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._is_channels_last = is_channels_last
        #: Why each call is not supported.
        self.refusals: dict[Node, str] = {}
        self._supported = {node for node in graph.nodes if node.op == "call_function" and self._check(node)}
        # Constants, and views of foreign tensors, belong to no region: each has its own copy.
        self._working = {
            node
            for node in self._supported
            if (base := base_of(node)) in self._supported and not self._is_constant(base)
        }
        self._levels: dict[Node, int] = {}
        self._epochs: dict[Node, int] = {}
        self._assign_levels()
        self._working -= self._shared_tables()

    def _check(self, node: Node) -> bool:
        try:
            check_node(node)
        except Unsupported as refusal:
            self.refusals[node] = str(refusal)
        return node not in self.refusals

    @staticmethod
    def _is_constant(node: Node) -> bool:
        return kind_of(node) is Kind.CONSTANT

    def _assign_levels(self) -> None:
        # What a node's readers have at least, as (level, whether normrun's work lies on that level before them).
        passed_on: dict[Node, tuple[int, bool]] = {}
        floor = highest = epoch = 0
        for node in self._places:
            # No read may move past a write, as FSDP makes them in the middle of a graph.
            if mutates(node):
                floor, epoch = highest + 1, epoch + 1
            level, follows_work = max([(floor, False), *(passed_on[operand] for operand in node.all_input_nodes)])
            self._levels[node], self._epochs[node] = level, epoch
            passed_on[node] = (level, True) if node in self._working else (level + follows_work, False)
            highest = max(highest, passed_on[node][0])

    def _peers(self, node: Node, others: Iterable[Node]) -> list[Node]:
        return [other for other in others if other in self._working and self._levels[other] == self._levels[node]]

    def _descendants(self, node: Node) -> set[Node]:
        return reach([node], lambda at: self._peers(node, at.users))

    def _ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        return reach(nodes, lambda at: self._peers(at, at.all_input_nodes))

    def _shared_tables(self) -> set[Node]:
        """Work that regions of several levels broadcast, as RoPE's angles are. It would join the first regions."""
        tables: set[Node] = set()
        for node in self._working:
            readers = [user for user in readers_of(node) & self._working if kind_of(user) is Kind.POINTWISE]
            levels = {self._levels[user] for user in readers if count(tensor_of(user)) > count(tensor_of(node))}
            work = self._ancestors([node]) if len(levels) > 1 else set()
            tables |= set() if any(kind_of(step) is Kind.REDUCTION for step in work) else work
        return tables

    def _is_norm(self, reduction: Node) -> bool:
        """Its result is spread over a tensor as large as the one that it reduced."""
        values = count(tensor_of(reduction.args[0]))
        return count(tensor_of(reduction)) < values and any(
            count(tensor_of(node)) >= values and kind_of(node) is not Kind.VIEW for node in self._descendants(reduction)
        )

    def find(self) -> tuple[list[Region], list[Node]]:
        """The regions, and the reductions that are in none."""
        reductions = [node for node in self._places if kind_of(node) is Kind.REDUCTION]
        groups = [
            group
            for group in self._group([node for node in reductions if node in self._working])
            if any(self._is_norm(node) for node in group if kind_of(node) is Kind.REDUCTION)
        ]
        claimed = set().union(*groups)
        for group in groups:
            self._add_riders(group, claimed)
        regions = [self._finish(group, claimed) for group in groups]
        return regions, [node for node in reductions if node not in claimed]

    def reason_for_leaving(self, reduction: Node) -> str:
        """Why a reduction is in no region. The op that would spread its result may be one that was refused."""
        if reduction in self.refusals:
            return self.refusals[reduction]
        readers = {user for node in self._descendants(reduction) for user in node.users}
        refused = [node for node in readers & self.refusals.keys() if kind_of(node) is not None]
        first = min(refused, key=self._places.__getitem__, default=None)
        return "it is no part of a norm" if first is None else f"{first.name} reads it, and {self.refusals[first]}"

    def _group(self, reductions: list[Node]) -> list[set[Node]]:
        """Reductions share a region if they share work, or read the same large tensor."""
        groups: list[tuple[set[Node], set[tuple[Node, int]]]] = []
        for reduction in reductions:
            nodes = self._ancestors(self._descendants(reduction))
            values, level = count(tensor_of(reduction.args[0])), self._levels[reduction]
            reads = {(base_of(node), level) for node in _inputs_of(nodes) if self._stored(node) >= values}
            for other in [other for other in groups if other[0] & nodes or other[1] & reads]:
                groups.remove(other)
                nodes, reads = nodes | other[0], reads | other[1]
            groups.append((nodes, reads))
        return [nodes for nodes, _ in groups]

    def _stored(self, node: Node) -> int:
        """How many elements reading it takes from memory."""
        base = base_of(node)
        return 0 if self._is_constant(base) or tensor_of(base) is None else count(tensor_of(base))

    def _add_riders(self, group: set[Node], claimed: set[Node]) -> None:
        """Adds the pointwise work that needs no large tensor but those which the region has anyway."""
        level = self._levels[next(iter(group))]
        large = max(count(tensor_of(node.args[0])) for node in group if kind_of(node) is Kind.REDUCTION)
        have = group | {base_of(node) for node in _inputs_of(group)}
        riders = []
        for node in self._places:
            if self._levels[node] != level or node not in self._working or node in claimed:
                continue
            operands = [base_of(operand) for operand in tensor_operands(node) if self._stored(operand) >= large]
            is_fed = (
                bool(operands)
                and have.issuperset(operands)
                and have.issuperset(self._peers(node, node.all_input_nodes))
            )
            if is_fed and kind_of(node) is not Kind.REDUCTION:
                riders.append(node)
                have.add(node)
        # What only later regions read is theirs to compute.
        for node in reversed(riders):
            if any(user not in self._supported or user in group for user in node.users):
                group.add(node)
                claimed.add(node)

    def _finish(self, owned: set[Node], claimed: set[Node]) -> Region:
        nodes = self._with_producers(owned, claimed)
        outputs: list[Node] = []
        # A view stays outside, where it is free, and its readers there count as its operand's.
        escapes: set[Node] = set()
        for node in sorted(nodes, key=self._places.__getitem__, reverse=True):
            if node not in owned or not any(user not in nodes or user in escapes for user in node.users):
                continue
            if kind_of(node) is Kind.VIEW and not (is_reshape(node) and self._is_channels_last(node)):
                escapes.add(node)
            else:
                outputs.insert(0, node)
        needed = reach(outputs, lambda at: [operand for operand in at.all_input_nodes if operand in nodes])
        return Region(sorted(needed, key=self._places.__getitem__), owned & needed, outputs)

    def _with_producers(self, owned: set[Node], claimed: set[Node]) -> set[Node]:
        """Adds earlier work that is cheaper to do here than to read, such as a backward pass's recomputation."""
        nodes, epoch = set(owned), self._epochs[next(iter(owned))]
        waiting = set(_inputs_of(nodes))
        read = set(waiting)
        while waiting:
            waiting.remove(node := max(waiting, key=self._places.__getitem__))
            if node in self._supported and self._epochs[node] == epoch and self._is_cheap(node, nodes | read, claimed):
                nodes.add(node)
                waiting |= set(tensor_operands(node)) - nodes
                read |= waiting
        return nodes

    def _is_cheap(self, node: Node, have: set[Node], claimed: set[Node]) -> bool:
        kind, operands = kind_of(node), tensor_operands(node)
        if kind is Kind.VIEW:
            return not any(map(has_several_symbols, tensor_of(operands[0]).shape))
        if kind is Kind.REDUCTION or node.target is operator.getitem or node in claimed:
            return False
        added = sum(size_in_bytes(tensor_of(operand)) for operand in operands if operand not in have)
        # A little more pays for a bias or a scale.
        return have.issuperset(readers_of(node)) or added <= 1.25 * size_in_bytes(tensor_of(node))
