"""The order of a tensor's axes in memory, outermost first."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from .writer import hint

Order: TypeAlias = tuple[int, ...]

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last_order(rank: int) -> Order:
    return 0, *range(2, rank), 1


def order_of_strides(strides: Sequence[int]) -> Order:
    """A broadcast axis counts as outermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: (strides[axis] != 0, -strides[axis])))


def order_of(tensor: torch.Tensor) -> Order:
    """Axes of size 1 may have any stride, so the usual layouts are asked for first."""
    rank = tensor.dim()
    if tensor.is_contiguous():
        return tuple(range(rank))
    if rank in CHANNELS_LAST and tensor.is_contiguous(memory_format=CHANNELS_LAST[rank]):
        return channels_last_order(rank)
    return order_of_strides(tensor.stride())


def traced_order(tensor: torch.Tensor) -> Order:
    """As `order_of`, but it adds no guard on a dynamic size."""
    sizes, strides = [hint(size) for size in tensor.shape], [hint(stride) for stride in tensor.stride()]
    usual = [tuple(range(len(sizes)))] + [channels_last_order(len(sizes))] * (len(sizes) in CHANNELS_LAST)
    for order in usual:
        steps = [strides[axis] for axis in order if sizes[axis] > 1 and strides[axis] > 0]
        if steps == sorted(steps, reverse=True):
            return order
    return order_of_strides(strides)


def layout_keys(shape: Sequence[int | str], order: Order) -> dict[str, Any]:
    """The keys that declare a dense tensor with that order in a graph."""
    if order == tuple(range(len(order))):
        return {"layout": "contiguous"} if len(order) > 2 else {}
    if order == channels_last_order(len(order)):
        return {"layout": "channels_last"}
    factors = [[int(word) if word.isdigit() else word for word in str(size).split("*")] for size in shape]
    inner_axes = (order[order.index(axis) + 1 :] for axis in sorted(order))
    return {"strides": [[1, *(factor for inner in axes for factor in factors[inner])] for axes in inner_axes]}
