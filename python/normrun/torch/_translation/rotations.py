"""Recognizes RoPE's `rotate_half` and its gradient, which normrun computes inside the kernel of a norm.

Other slices and joins stay with Inductor: a slice is free there, and a join is written in place.
"""

import operator
from typing import NamedTuple

import torch
from torch.fx import Node

aten = torch.ops.aten
_SPLITS = aten.split.Tensor, aten.split_with_sizes.default


class _Half(NamedTuple):
    whole: Node
    #: 0 for the front of the last axis, and 1 for the back.
    side: int


def _side(whole: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> int | None:
    """Which half of the last axis a slice with these arguments is, if any."""
    shape = whole.meta["val"].shape
    if not all(isinstance(number, int | None) for number in (start, end, step, shape[-1])):
        return None
    elements, half = range(shape[-1]), shape[-1] // 2
    halves = [elements[:half], elements[half:]] if dim in (-1, len(shape) - 1) and shape[-1] % 2 == 0 else []
    return halves.index(elements[start:end:step]) if elements[start:end:step] in halves else None


def _half_of(part: Node) -> _Half | None:
    """It may be negated."""
    part = part.args[0] if part.target is aten.neg.default else part
    if part.target is aten.slice.Tensor:
        whole, side = part.args[0], _side(*part.args, **part.kwargs)
    elif part.target is operator.getitem and part.args[0].target in _SPLITS:
        whole, pieces = part.args[0].args[0], part.args[0].meta["val"]
        lengths = {str(piece.shape[-1] * 2) for piece in pieces}
        side = part.args[1] if lengths == {str(whole.meta["val"].shape[-1])} else None
        side = side if isinstance(whole.meta["val"].shape[-1], int) else None
    else:
        return None
    return None if side is None else _Half(whole, side)


def _swaps_halves(node: Node) -> bool:
    if node.target is aten.cat.default and len(node.args[0]) == 2:
        back, front = map(_half_of, node.args[0])
        is_along_rows = node.args[1:] in ((-1,), (node.meta["val"].dim() - 1,))
        return is_along_rows and front is not None and front.side == 0 and back == _Half(front.whole, 1)
    if node.target is aten.slice_scatter.default and node.args[0].target is aten.full.default:
        half = _half_of(node.args[1])
        return half is not None and _side(node.args[0], *node.args[2:], **node.kwargs) == 1 - half.side
    return False


def is_in_rotation(node: Node) -> bool:
    """Whether it puts halves in each other's place, or takes them for nothing else."""
    if node.target in _SPLITS or _half_of(node) is not None:
        return bool(node.users) and all(map(is_in_rotation, node.users))
    return _swaps_halves(node)
