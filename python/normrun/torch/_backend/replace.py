"""The pass over Inductor's forward and backward graphs that replaces regions with calls of normrun."""

import dataclasses
import json
import logging
import operator
import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ... import _core
from ..._document import Json
from ..._log import RelayedLog
from ..._plan import has_process_group
from .._function import operators
from .._function.step import Step, step_of_region
from .._private import inductor_random, stable_topological_sort
from .._translation.aten import Kind, aten, kind_of, number_op_of, op_of, prims
from .._translation.fx import Idiom, is_number, reach, tensor_of, tensor_operands, value_of
from .._translation.strides import Order, traced_order
from .._translation.whole_graph import WholeGraph
from .._translation.writer import Unsupported
from .convolutions import Layouts, lay_gradients_like_weights, split_biases
from .idioms import find_idioms, view_seeds
from .input_layouts import prefer_orders
from .products import find_products, rejoin_gradients
from .saving import choose_saved
from .strided import pin_strided_reads, rewrite_strided_views
from .updates import add_products_in_place, batch_updates
from .upsampling import pool_gradients_of_upsampling
from .views import keep_strides_of_bases, share_padded_copies

_log = logging.getLogger("normrun")
#: Inductor computes these, as it does pointwise ops, inside the kernel that reads them.
_INLINED = {aten.embedding, aten.index, aten._unsafe_index, aten.gather, aten.repeat, aten.flip}
_INLINED |= {prims.rev, inductor_random, "avg_pool_backward"}


@dataclasses.dataclass
class Decision:
    """What became of one region, or of a reduction that is in none."""

    #: The modules that it came from, where PyTorch recorded them.
    modules: list[str]
    ops: list[str]
    #: Of the tensor that it reduces or joins.
    shape: list[Any]
    #: Why it stays with Inductor. None if normrun took it.
    reason: str | None = None
    #: The region as a graph file's contents, if it could be written as one.
    graph: Json | None = None

    def __str__(self) -> str:
        outcome = f"left: {self.reason}" if self.reason else f"taken: {len(self.ops)} ops"
        return f"{', '.join(self.modules) or '-'} {self.shape}: {outcome}"


def _nodes_of(call: Node | Idiom) -> list[Node]:
    return call.nodes if isinstance(call, Idiom) else [call]


class _Region:
    """A region that the core has taken."""

    def __init__(self, whole: WholeGraph, taken: _core.RegionDecision, layouts: Layouts) -> None:
        assert taken.graph is not None
        self.handle = taken.handle
        self.step: Step = step_of_region(taken.handle)
        #: The node behind each of its graph's inputs and outputs.
        self.ports = {name: whole.nodes[place] for name, place in taken.graph[1].items()}
        #: Its calls, and the nodes that pick their results.
        self.nodes = {node for op in taken.island.ops for node in _nodes_of(whole.calls[op][0])}
        self.nodes |= {user for call in self.nodes for user in call.users if user.target is operator.getitem}
        inputs = [self.ports[name] for name in self.step.inputs]
        #: How its plan expects each input to lie.
        self.orders: dict[Node, Order] = {node: layouts.order_of(node) for node in inputs}
        with value_of(inputs[0]).fake_mode:
            #: Fake tensors, with the strides that normrun gives.
            self.results = self.step.empty_results(list(map(value_of, inputs)))

    @property
    def reordered(self) -> list[Node]:
        """The inputs and outputs whose axes are to lie in another order than they did in the trace."""
        outputs = zip(self.step.outputs, self.results, strict=True)
        orders = self.orders | {self.ports[name]: traced_order(result) for name, result in outputs}
        return [node for node, order in orders.items() if order != traced_order(tensor_of(node))]


def _module_name(path: str) -> str:
    """Dynamo writes `blocks.0` as `L['self'].blocks.0`, or in older versions as `L['self']._modules['blocks']...`."""
    return re.sub(r"^L\['\w+'\]\.?", "", re.sub(r"_modules\['([^']*)'\]", r"\1", path))


def _seeds(calls: Collection[Node]) -> list[Node]:
    """What a region has grown around: its reductions, or else its joins or products."""
    kinds = Kind.REDUCTION, Kind.JOIN, Kind.PRODUCT
    of_kinds = ([call for call in calls if kind_of(call) is kind] for kind in kinds)
    return next(filter(None, of_kinds), list(calls))


def _describe(calls: list[Node], reason: str, graph: str | None = None) -> Decision:
    seeds = _seeds(calls)
    stacks = (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") for node in seeds)
    modules = dict.fromkeys(_module_name(list(stack.values())[-1][0]) for stack in stacks if stack)
    largest = seeds[0].all_input_nodes[0] if kind_of(seeds[0]) is Kind.REDUCTION else seeds[0]
    shape = [size if isinstance(size, int) else str(size) for size in tensor_of(largest).shape]
    ops = [call.target if isinstance(call, Idiom) else op_of(call).__name__ for call in calls]
    document = json.loads(graph) if graph else None
    return Decision([module for module in modules if module], ops, shape, reason or None, document)


def _is_inlined(node: Node) -> bool:
    is_pointwise = kind_of(node) in (Kind.POINTWISE, Kind.JOIN, Kind.CONSTANT)
    return is_pointwise or op_of(node) in _INLINED or torch.Tag.pointwise in getattr(node.target, "tags", ())


def ask_core(whole: WholeGraph, arch: str = "", takes_all: bool = False) -> list[_core.RegionDecision]:
    """With an `arch`, the core decides as for such a GPU, wherever the tensors are."""
    options = _core.Options()
    options.arch, options.beside_collectives = arch, has_process_group()
    with RelayedLog():
        return whole.core.choose_regions(options, takes_all)


def _choose(graph: Graph, layouts: Layouts, products: Sequence[Idiom] = ()) -> tuple[list[_Region], list[Decision]]:
    whole = WholeGraph(graph, layouts.describe, _is_inlined, [*find_idioms(graph), *products])
    chosen = ask_core(whole)
    decisions = [
        _describe([whole.calls[op][0] for op in sorted(one.island.ops)], one.reason, one.graph and one.graph[0])
        for one in chosen
    ]
    for op, (call, _) in enumerate(whole.calls):
        if kind_of(call) is Kind.REDUCTION and whole.core.refusal(op):
            decisions.append(_describe([call], whole.core.refusal(op)))
    return [_Region(whole, one, layouts) for one in chosen if one.handle], decisions


def _computed_numbers(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if is_number(operand) and number_op_of(operand)]


def _replace(graph: Graph, regions: list[_Region]) -> dict[Node, Order]:
    """Returns how the regions expect the host's tensors to lie."""
    pin_strided_reads(graph, [node for region in regions for node in region.reordered])
    places = {node: place for place, node in enumerate(graph.nodes)}
    results = {}
    for region in regions:
        step, ports = region.step, region.ports
        tensors = [ports[name] for name in step.names if tensor_of(ports[name]) is not None]
        sizes = [ports[name] for name in step.names[len(tensors) :]]
        view_seeds(tensors)
        first = min(_seeds(region.nodes), key=places.__getitem__)
        with graph.inserting_after(max((*tensors, *sizes, first), key=places.__getitem__)):
            call = graph.call_function(operators.region, (region.handle, tensors, sizes))
        call.meta["val"] = region.results
        for index, name in enumerate(step.outputs):
            with graph.inserting_after(call):
                result = results[ports[name]] = graph.call_function(operator.getitem, (call, index))
            result.meta["val"] = value_of(call)[index]
            if "stack_trace" in ports[name].meta:
                result.meta["stack_trace"] = ports[name].meta["stack_trace"]
    for node, result in results.items():
        node.replace_all_uses_with(result)
    replaced = {node for region in regions for node in region.nodes}
    replaced |= {node for node in reach(replaced, _computed_numbers) if tensor_of(node) is not None}
    for node in sorted(replaced, key=places.__getitem__, reverse=True):
        if not node.users:
            graph.erase_node(node)
    stable_topological_sort(graph)
    orders = {node: order for region in regions for node, order in region.orders.items()}
    return {node: order for node, order in orders.items() if node not in results}


def _read_sizes_early(graph: Graph) -> None:
    """Asking a tensor for its dynamic size would make it a region's output. An operand of the same shape can answer."""
    for reader in [node for node in graph.nodes if op_of(node) in (aten.sym_size, aten.sym_numel)]:
        while kind_of(source := reader.args[0]) is Kind.POINTWISE:
            same = [
                node for node in tensor_operands(source) if str(tensor_of(node).shape) == str(tensor_of(source).shape)
            ]
            if not same:
                break
            reader.update_arg(0, same[0])


def prepare_joint(graph: Graph) -> None:
    """For the graph that still holds both passes."""
    try:
        split_biases(graph)
        lay_gradients_like_weights(graph)
        pool_gradients_of_upsampling(graph)
        choose_saved(graph)
    except Unsupported as refusal:
        _log.debug("normrun leaves the choice of saved tensors to PyTorch: %s", refusal)
    except Exception:
        _log.warning("normrun failed to prepare a graph, which may cost some speed", exc_info=True)


def _give_up(error: Exception) -> Decision:
    _log.warning("normrun leaves a graph to Inductor, since it failed on it", exc_info=True)
    return Decision([], [], [], f"normrun failed on the graph: {error!r}")


def take_regions(graph: Graph, is_inference: bool) -> list[Decision]:
    """Takes the regions around products, and then the others. Until a round's regions are chosen and compiled, the
    graph stays one that Inductor can take whole."""
    try:
        rewrite_strided_views(graph)
        _read_sizes_early(graph)
        share_padded_copies(graph)
        layouts = Layouts(graph, is_inference)
        products = find_products(graph, layouts)
        with_products, decisions = _choose(graph, layouts, products) if products else ([], [])
    except Exception as error:
        return [_give_up(error)]
    orders = _replace(graph, with_products) if with_products else {}
    rejoin_gradients(graph)
    # A product that stays with Inductor is the usual case, and no news.
    decisions = [decision for decision in decisions if decision.reason is None]
    try:
        others, later_decisions = _choose(graph, layouts)
    except Exception as error:
        others, later_decisions = [], [_give_up(error)]
    decisions += later_decisions
    for decision in decisions:
        _log.log(logging.INFO if decision.reason else logging.DEBUG, "%s", decision)
    orders |= _replace(graph, others) if others else {}
    prefer_orders(graph, {node: orders[node] for node in graph.nodes if node in orders})
    batch_updates(graph)
    add_products_in_place(graph)
    keep_strides_of_bases(graph)
    return decisions
