"""The pass over Inductor's forward and backward graphs that replaces regions with calls of normrun."""

import dataclasses
import json
import logging
import operator
import os
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch.fx import Graph, Node

from ... import _core
from ..._document import Json
from ..._log import RelayedLog
from ..._plan import has_process_group
from ...errors import Error
from .._function import operators
from .._function.step import Step, step_of_region
from .._private import stable_topological_sort
from .._translation.aten import Kind, aten, kind_of, number_op_of, op_of
from .._translation.fx import is_number, reach, tensor_of, tensor_operands, value_of
from .._translation.strides import Order, traced_order
from .._translation.translate import Translation, translate
from .._translation.writer import Unsupported, hint
from .convolutions import Layouts, split_biases
from .input_layouts import prefer_orders
from .profit import reason_to_leave
from .regions import Region, RegionFinder
from .saving import choose_saved
from .strided import pin_strided_reads, rewrite_strided_views
from .views import keep_strides_of_bases

_log = logging.getLogger("normrun")


@dataclasses.dataclass
class Decision:
    """What became of one region, or of a reduction that is in none."""

    #: The modules that it came from, where PyTorch recorded them.
    modules: list[str]
    ops: list[str]
    #: Of the tensor that it reduces.
    shape: list[Any]
    #: Why it stays with Inductor. None if normrun took it.
    reason: str | None = None
    #: The region as a graph file's contents, if it could be written as one.
    graph: Json | None = None

    def __str__(self) -> str:
        outcome = f"left: {self.reason}" if self.reason else f"taken: {len(self.ops)} ops"
        return f"{', '.join(self.modules) or '-'} {self.shape}: {outcome}"


@dataclasses.dataclass
class _Candidate:
    region: Region
    decision: Decision
    translation: Translation
    handle: str
    step: Step
    device: str
    #: How its plan expects each input to lie.
    orders: dict[Node, Order]
    #: The name, the shape and the strides of each argument, at the sizes of the trace.
    arrays: list[tuple[str, list[int], list[int]]]
    #: Fake tensors, with the strides that normrun gives.
    results: list[torch.Tensor]

    @property
    def reordered(self) -> list[Node]:
        """The inputs and outputs whose axes are to lie in another order than they did in the trace."""
        outputs = zip(self.step.outputs, self.results, strict=True)
        orders = self.orders | {self.translation.nodes[name]: traced_order(result) for name, result in outputs}
        return [node for node, order in orders.items() if order != traced_order(tensor_of(node))]


def _module_name(path: str) -> str:
    """Dynamo writes `blocks.0` as `L['self'].blocks.0`, or in older versions as `L['self']._modules['blocks']...`."""
    return re.sub(r"^L\['\w+'\]\.?", "", re.sub(r"_modules\['([^']*)'\]", r"\1", path))


def _describe(nodes: list[Node], reduction: Node, reason: str | None = None) -> Decision:
    reductions = [node for node in nodes if kind_of(node) is Kind.REDUCTION]
    stacks = (node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") for node in reductions)
    modules = dict.fromkeys(_module_name(list(stack.values())[-1][0]) for stack in stacks if stack)
    ops = [op_of(node).__name__ for node in nodes if node.target is not operator.getitem]
    shape = [size if isinstance(size, int) else str(size) for size in tensor_of(reduction.args[0]).shape]
    return Decision([module for module in modules if module], ops, shape, reason)


def _expected_layout(node: Node, order: Order) -> tuple[list[int], list[int]]:
    shape, strides, stride = list(map(hint, tensor_of(node).shape)), [0] * len(order), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * shape[axis]
    return shape, strides


def _prepare(region: Region, decision: Decision, layouts: Layouts) -> _Candidate:
    translation = translate(region.nodes, region.outputs, layouts.order_of)
    handle = _core.region_handle(_core.Graph.parse(json.dumps(translation.document), "region"), has_process_group())
    step = step_of_region(handle)
    decision.graph = step.document
    if not step.inputs:
        raise Unsupported("it reads no tensor")
    if step.symbolic_outputs[1]:
        raise Unsupported("its dynamic sizes depend on each other, so each would need a plan of its own")
    device = str(tensor_of(region.outputs[0]).device)
    inputs = {name: translation.nodes[name] for name in step.inputs}
    orders = {node: layouts.order_of(node) for node in inputs.values()}
    arrays = [(name, *_expected_layout(node, orders[node])) for name, node in inputs.items()]
    arrays += [(name, [], []) for name in step.scalars]
    with value_of(region.outputs[0]).fake_mode:
        results = step.empty_results([value_of(node) for node in inputs.values()])
    for name, result in zip(step.outputs, results, strict=True):
        if list(map(hint, result.shape)) != list(map(hint, tensor_of(translation.nodes[name]).shape)):
            raise Unsupported(f"normrun gives {translation.nodes[name].name} the shape {list(result.shape)}")
    return _Candidate(region, decision, translation, handle, step, device, orders, arrays, results)


def _compile_all(candidates: list[_Candidate]) -> dict[tuple[str, str], Json | Error]:
    """Compiles side by side, and gives each plan's description, or its failure."""

    def compile_one(candidate: _Candidate) -> Json | Error:
        try:
            call = _core.region_function(candidate.handle).prepare(candidate.arrays, candidate.device)
            return dict(json.loads(call.plan().describe()))
        except Error as error:
            return error

    distinct = {(candidate.handle, candidate.device): candidate for candidate in candidates}
    with RelayedLog(), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return dict(zip(distinct, pool.map(compile_one, distinct.values()), strict=True))


def _choose(graph: Graph, is_inference: bool) -> tuple[list[_Candidate], list[Decision]]:
    layouts = Layouts(graph, is_inference)
    finder = RegionFinder(graph, layouts.is_channels_last)
    regions, others = finder.find()
    candidates, decisions = [], []
    for region in regions:
        decisions.append(_describe(region.nodes, region.reductions[0]))
        try:
            candidates.append(_prepare(region, decisions[-1], layouts))
        except (Unsupported, Error) as refusal:
            decisions[-1].reason = str(refusal)
    decisions += [_describe([node], node, finder.reason_for_leaving(node)) for node in others]
    plans = _compile_all(candidates)
    taken = {node for candidate in candidates for node in candidate.region.nodes}
    for candidate in candidates:
        plan = plans[candidate.handle, candidate.device]
        if isinstance(plan, Error):
            candidate.decision.reason = str(plan)
        else:
            candidate.decision.reason = reason_to_leave(candidate.region, taken, layouts, plan)
    return [candidate for candidate in candidates if candidate.decision.reason is None], decisions


def _computed_numbers(node: Node) -> list[Node]:
    return [operand for operand in node.all_input_nodes if is_number(operand) and number_op_of(operand)]


def _replace(graph: Graph, candidates: list[_Candidate]) -> None:
    places = {node: place for place, node in enumerate(graph.nodes)}
    results = {}
    for candidate in candidates:
        step, nodes = candidate.step, candidate.translation.nodes
        tensors = [nodes[name] for name in step.names if tensor_of(nodes[name]) is not None]
        sizes = [nodes[name] for name in step.names[len(tensors) :]]
        with graph.inserting_after(max((*tensors, *sizes, candidate.region.reductions[0]), key=places.__getitem__)):
            call = graph.call_function(operators.region, (candidate.handle, tensors, sizes))
        call.meta["val"] = candidate.results
        for index, name in enumerate(step.outputs):
            with graph.inserting_after(call):
                result = results[nodes[name]] = graph.call_function(operator.getitem, (call, index))
            result.meta["val"] = value_of(call)[index]
            if "stack_trace" in nodes[name].meta:
                result.meta["stack_trace"] = nodes[name].meta["stack_trace"]
    for node, result in results.items():
        node.replace_all_uses_with(result)
    replaced = {node for candidate in candidates for node in candidate.region.nodes}
    replaced |= {node for node in reach(replaced, _computed_numbers) if tensor_of(node) is not None}
    for node in sorted(replaced, key=places.__getitem__, reverse=True):
        if not node.users:
            graph.erase_node(node)
    stable_topological_sort(graph)
    orders = {node: order for candidate in candidates for node, order in candidate.orders.items()}
    prefer_orders(graph, {node: order for node, order in orders.items() if node not in results})


def _read_sizes_early(graph: Graph) -> None:
    """Asking a tensor for its dynamic size would make it a region's output. An operand of the same shape can answer."""
    for reader in [node for node in graph.nodes if op_of(node) in (aten.sym_size, aten.sym_numel)]:
        while kind_of(source := reader.args[0]) is Kind.POINTWISE and source.target is not operator.getitem:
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
        choose_saved(graph)
    except Unsupported as refusal:
        _log.debug("normrun leaves the choice of saved tensors to PyTorch: %s", refusal)
    except Exception:
        _log.warning("normrun failed to prepare a graph, which may cost some speed", exc_info=True)


def take_regions(graph: Graph, is_inference: bool) -> list[Decision]:
    """Until the regions are chosen and compiled, the graph stays one that Inductor can take whole."""
    try:
        rewrite_strided_views(graph)
        _read_sizes_early(graph)
        candidates, decisions = _choose(graph, is_inference)
    except Exception as error:
        _log.warning("normrun leaves a graph to Inductor, since it failed on it", exc_info=True)
        return [Decision([], [], [], f"normrun failed on the graph: {error!r}")]
    for decision in decisions:
        _log.log(logging.INFO if decision.reason else logging.DEBUG, "%s", decision)
    if candidates:
        pin_strided_reads(graph, [node for candidate in candidates for node in candidate.reordered])
        _replace(graph, candidates)
    keep_strides_of_bases(graph)
    return decisions
