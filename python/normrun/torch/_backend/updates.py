"""Changes tensors in place with ATen's own ops, where Inductor would take more launches or a copy."""

import collections
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from .._function import operators
from .._private import fallback_handler, foreach_add_, foreach_copy_, register_lowering
from .._translation.aten import aten
from .._translation.fx import is_view, tensor_of

_LEAST_TENSORS = 4


def _as_library_call(schema: str, op: Any) -> Any:
    """An operator that Inductor turns into a call of `op`. Given `op` itself, it would write code of its own."""

    def without_result(function: Any) -> Any:
        def call(*arguments: Any) -> None:
            function(*arguments)

        return call

    name = schema.partition("(")[0]
    torch.library.define(f"normrun::{name}", schema.removeprefix(name))
    torch.library.impl(f"normrun::{name}", "CompositeExplicitAutograd", without_result(op))
    torch.library.register_fake(f"normrun::{name}", lambda *arguments: None)
    call = torch.fx.has_side_effect(getattr(torch.ops.normrun, name).default)
    register_lowering(call, type_promotion_kind=None)(without_result(fallback_handler(op, add_to_fallback_set=False)))
    return call


_copy_to_each = _as_library_call("copy_to_each(Tensor(a!)[] targets, Tensor[] sources) -> ()", foreach_copy_)
_add_to_each = _as_library_call("add_to_each(Tensor(a!)[] targets, Scalar step) -> ()", foreach_add_)
_add_product = _as_library_call("add_product(Tensor(a!) target, Tensor a, Tensor b) -> ()", aten.addmm_.default)


def _is_result_of_region(node: Node) -> bool:
    return node.target is operator.getitem and node.args[0].target is operators.region


def _is_statistic(target: Node, source: Node, copy: Node) -> bool:
    """Whether a region computes the vector's new value, and only the old one is ever read."""
    if not _is_result_of_region(source):
        return False
    old, new = tensor_of(target), tensor_of(source)
    is_vector = old.stride() == (1,) and str(old.shape) == str(new.shape) and old.dtype == new.dtype
    return is_vector and max(target.users) is copy


def _is_counter(target: Node, source: Node, copy: Node) -> bool:
    adds_number = source.target is aten.add.Tensor and isinstance(source.args[1], int) and not source.kwargs
    is_last_use = max(target.users) is copy and len(source.users) == 1
    return adds_number and source.args[0] is target and is_last_use and tensor_of(target).dtype == torch.int64


def batch_updates(graph: Graph) -> None:
    """Updates running statistics and counters in a few launches. The graph ends with a copy into each of them."""
    batches = collections.defaultdict(list)
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, source = copy.args[:2]
        if target.op != "placeholder" or copy.users or not isinstance(source, Node) or tensor_of(source) is None:
            continue
        if tensor_of(target).device != tensor_of(source).device or any(map(is_view, target.users)):
            continue
        kind = tensor_of(target).device, tensor_of(target).dtype
        if _is_statistic(target, source, copy):
            batches[(None, *kind)].append(copy)
        elif _is_counter(target, source, copy):
            batches[(source.args[1], *kind)].append(copy)
    for (step, *_), copies in batches.items():
        if len(copies) < _LEAST_TENSORS:
            continue
        targets, sources = ([copy.args[side] for copy in copies] for side in (0, 1))
        op, operand = (_copy_to_each, sources) if step is None else (_add_to_each, step)
        with graph.inserting_after(copies[-1]):
            graph.call_function(op, (targets, operand)).meta["val"] = None
        for node in copies + sources * (step is not None):
            graph.erase_node(node)


def add_products_in_place(graph: Graph) -> None:
    """`addmm` first copies the matrix that it adds to, as it does the gradient of an embedding that the head shares."""
    for product in graph.find_nodes(op="call_function", target=aten.addmm.default):
        target = product.args[0]
        if product.kwargs or not _is_result_of_region(target) or len(target.users) > 1 or target in product.args[1:]:
            continue
        old, new = tensor_of(target), tensor_of(product)
        is_last = all(reader.op == "output" for reader in product.users)
        if is_last and str((old.shape, old.stride(), old.dtype)) == str((new.shape, new.stride(), new.dtype)):
            product.replace_all_uses_with(target)
            product.target, product.meta["val"] = _add_product, None
