"""Compiles a loss apart from the model that returns both it and its logits, as Hugging Face's models do.

A compiled graph needs a gradient for each of its results. For logits that nobody uses, autograd would fill a tensor of
their size with zeros, and the backward pass would read it. With the loss in a graph of its own, the logits get just the
gradients that there are.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Graph, GraphModule, Node

from .._private import FakeTensor, example_of, was_changed_in_place

#: Smaller logits cost less than the host's time for a second graph.
LEAST_BYTES = 256 << 20
Compiled = Callable[..., Any]


def _is_static_tensor(node: Node) -> bool:
    tensor = example_of(node)
    return type(tensor) is FakeTensor and all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride()))


def _are_large_logits(node: Node) -> bool:
    """Odd rows stay in one graph, where a region can pad their gradient for the products that read it."""
    if node.target is not F.linear or not _is_static_tensor(node) or was_changed_in_place(logits := example_of(node)):
        return False
    size = logits.element_size()
    return bool(logits.requires_grad and logits.numel() * size >= LEAST_BYTES and logits.shape[-1] * size % 16 == 0)


def _operands_of(calls: list[Node]) -> list[Node]:
    return list({operand: None for call in calls for operand in call.all_input_nodes if operand not in calls})


def _loss_after(logits: Node) -> list[Node]:
    """All later calls, if they take a cross-entropy, return only scalars, and work on tensors of fixed sizes."""
    *calls, output = [node for node in logits.graph.nodes if node > logits]
    operands = _operands_of(calls)
    is_plain = all(call.op in ("call_function", "call_method") for call in calls)
    if not is_plain or not all(node.op != "get_attr" and _is_static_tensor(node) for node in (*calls, *operands)):
        return []
    has_one_source = all(node is logits or not example_of(node).requires_grad for node in operands)
    gives_scalars = all(example_of(node).dim() == 0 for node in output.all_input_nodes if node > logits)
    return calls if has_one_source and gives_scalars and F.cross_entropy in (call.target for call in calls) else []


def _as_module(calls: list[Node], results: list[Node]) -> GraphModule:
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in _operands_of(calls)}
    for call in calls:
        copies[call] = graph.node_copy(call, copies.__getitem__)
        copies[call].meta = {}
    graph.output(tuple(copies[node] for node in results))
    return GraphModule(torch.nn.Module(), graph)


def compile_in_parts(
    module: GraphModule, inputs: Sequence[Any], compile_graph: Callable[[GraphModule, Sequence[Any]], Compiled]
) -> Compiled:
    """Takes the loss out of Dynamo's graph, if it has one of that kind. Dynamo's guards then hold for both parts."""
    graph = module.graph
    output = graph.find_nodes(op="output")[0]
    logits = max(filter(_are_large_logits, output.all_input_nodes), default=None)
    wanted = output.args[0]
    is_flat = isinstance(wanted, tuple | list) and all(isinstance(node, Node) for node in wanted)
    calls = _loss_after(logits) if logits and is_flat else []
    if not calls:
        return compile_graph(module, inputs)

    placeholders, operands = graph.find_nodes(op="placeholder"), _operands_of(calls)
    losses = [node for node in output.all_input_nodes if node in calls]
    results = [node for node in dict.fromkeys([*wanted, *operands]) if node not in (*calls, *placeholders)]
    places = {node: place for place, node in enumerate([*placeholders, *results, *losses])}
    operand_places, wanted_places = ([places[node] for node in nodes] for nodes in (operands, wanted))
    loss_module, loss = _as_module(calls, losses), None
    output.args = (tuple(results),)
    for call in reversed(calls):
        graph.erase_node(call)
    module.recompile()
    model = compile_graph(module, inputs)

    def run(*arguments: Any) -> tuple[Any, ...]:
        nonlocal loss
        values = [*arguments, *model(*arguments)]
        given = [values[place] for place in operand_places]
        # DDP's optimizer first tries each graph on fake tensors.
        if FakeTensor in map(type, given):
            values += loss_module(*given)
        else:
            # The loss compiles at its first call, when the logits have the strides that Inductor gave them.
            loss = loss or compile_graph(loss_module, given)
            values += loss(*given)
        return tuple(values[place] for place in wanted_places)

    return run
