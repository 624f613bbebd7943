"""Asks Inductor to write a region's inputs in the layout that its plan expects.

Left alone, Inductor lays a result out like the tensors that it reads, whatever the trace says. RoPE's tables then come
transposed, and the gradient of pooling channels-first. A layout tag on the operator could cost a copy.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from .._private import ComputedBuffer, FlexibleLayout, StorageBox, register_lowering
from .._translation.fx import tensor_of
from .._translation.strides import Order
from .._translation.writer import hint

torch.library.define("normrun::prefer_order", "(Tensor tensor, int[] order) -> ()")
torch.library.impl("normrun::prefer_order", "CompositeExplicitAutograd", lambda tensor, order: None)
torch.library.register_fake("normrun::prefer_order", lambda tensor, order: None)
_prefer_order = torch.fx.has_side_effect(torch.ops.normrun.prefer_order.default)


def _lower(tensor: Any, order: Order) -> None:
    if not isinstance(storage := tensor.data, StorageBox):
        return
    storage.realize()
    if isinstance(buffer := storage.data, ComputedBuffer) and isinstance(buffer.layout, FlexibleLayout):
        buffer.freeze_layout_with_fill_order(order[::-1])


register_lowering(_prefer_order, type_promotion_kind=None)(_lower)


def prefer_orders(graph: Graph, orders: dict[Node, Order]) -> None:
    """Each request directly follows its tensor, since the first view of one fixes its layout."""
    for node, order in orders.items():
        if node.op == "call_function" and sum(hint(size) > 1 for size in tensor_of(node).shape) > 1:
            with graph.inserting_after(node):
                graph.call_function(_prefer_order, (node, list(order))).meta["val"] = None
