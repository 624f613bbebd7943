"""Whether a region is expected to run faster in normrun than in Inductor, by the bytes that each would move."""

import operator
from typing import Any

import torch
from torch.fx import Node

from .._private import inductor_random
from .._translation.aten import ROTATION_TRANSLATIONS, Kind, aten, kind_of, op_of
from .._translation.fx import tensor_of
from .._translation.writer import count, hint, size_in_bytes
from .convolutions import Layouts
from .regions import Region, base_of, readers_of

#: Inductor reads a row up to this long from memory once: it holds it in registers, or finds it in the cache again.
_LONGEST_ROW = 16384
#: How much longer Inductor takes than normrun on the benchmark suite, in copies of the region's bytes: for a row
#: norm's backward with its parameter gradients, and for any norm that is not along rows.
_GAIN_WITH_COLUMN_SUMS, _GAIN_ON_CHANNELS = 1 / 3, 1
#: The same for a norm with RoPE. Inductor reads each half of a row again under a mask.
_GAIN_WITH_ROTATION = 1
#: The slowdown at which Inductor is likely to win: with no gain, and on top for each unit of gain.
_MOST_SLOWDOWN, _MOST_SLOWDOWN_BY_GAIN = 1.7, 3.3
#: Inductor has fixed costs too, so they do not count against a plan.
_LAUNCH_MICROSECONDS = 5
#: A smaller workspace holds partial sums, or stays in the cache.
_FREE_WORKSPACE = 4 << 20
#: Inductor computes these, as it does pointwise ops, inside the kernel that reads them.
_INLINED = {aten.cat, aten.embedding, aten.index, aten.slice_scatter, aten.select_scatter, aten.constant_pad_nd}
_INLINED |= {aten._unsafe_index, aten.gather, aten.repeat, aten.flip, inductor_random}
_SLICES = {aten.slice, aten.select, aten.split, aten.split_with_sizes}


def _is_fusible(node: Node) -> bool:
    return (
        kind_of(node) is Kind.POINTWISE
        or op_of(node) in _INLINED
        or torch.Tag.pointwise in getattr(node.target, "tags", ())
    )


def _readers(node: Node) -> list[Node]:
    """Through views and slices."""

    def is_view(user: Node) -> bool:
        return kind_of(user) is Kind.VIEW or op_of(user) in _SLICES or op_of(user) is operator.getitem

    return [user for user in readers_of(node, is_view) if not is_view(user)]


def _cuts(region: Region, taken: set[Node]) -> list[Node]:
    """The tensors that go through memory only because the region ends at them."""

    def would_be_inlined(node: Node) -> bool:
        return all(reader in region.nodes or (_is_fusible(reader) and reader not in taken) for reader in _readers(node))

    producers = dict.fromkeys(map(base_of, region.inputs))
    inlined = [node for node in producers if node not in taken and _is_fusible(node) and _is_computed(node)]
    return [node for node in (*inlined, *region.outputs) if would_be_inlined(node)]


def _is_computed(node: Node) -> bool:
    """Picking one of an op's several results is no work."""
    return not any(isinstance(operand.meta.get("val"), tuple | list) for operand in node.all_input_nodes)


def _is_along_rows(reduction: Node) -> bool:
    operand = tensor_of(reduction.args[0])
    length = count(operand) // count(tensor_of(reduction))
    axes = reduction.args[1] if len(reduction.args) > 1 and reduction.args[1] else range(operand.dim())
    axes = [axis for axis in ([axes] if isinstance(axes, int) else axes) if hint(operand.shape[axis]) > 1]
    return length <= _LONGEST_ROW and len(axes) <= 1 and all(hint(operand.stride(axis)) <= 1 for axis in axes)


def _slowdown(launches: list[dict[str, Any]]) -> float:
    """Their expected time as a multiple of their roofline. The CPU has no cost model, and gives 0."""
    expected, roofline = (sum(launch[key] for launch in launches) for key in ("expected_us", "roofline_us"))
    return float((expected - _LAUNCH_MICROSECONDS * (len(launches) + 1)) / roofline) if roofline else 0


def reason_to_leave(region: Region, taken: set[Node], layouts: Layouts, plan: dict[str, Any]) -> str | None:
    """`taken` has the nodes of all regions. `plan` is as `Plan.describe` gives it."""
    sizes = [size_in_bytes(tensor_of(node)) for node in (*map(base_of, region.inputs), *region.outputs)]
    # Traced strides make rows of what lies across a channels-last tensor.
    has_images = any(map(layouts.is_channels_last, region.inputs))
    along_rows = [_is_along_rows(node) and not has_images for node in region.reductions]
    gain = 0 if all(along_rows) else _GAIN_WITH_COLUMN_SUMS if any(along_rows) else _GAIN_ON_CHANNELS
    rotates = any(node.target in ROTATION_TRANSLATIONS for node in region.nodes)
    if rotates and tensor_of(region.outputs[0]).is_cpu:
        return "it has RoPE, at which Inductor is faster on the CPU"
    gain = _GAIN_WITH_ROTATION if rotates else gain
    if (slowdown := _slowdown(plan["launches"])) > _MOST_SLOWDOWN + _MOST_SLOWDOWN_BY_GAIN * gain:
        return f"normrun's plan is expected to take {slowdown:.1f} times as long as moving its bytes"
    saved, workspace_bytes = sum(sizes) * gain, plan["workspace_bytes"]
    # With no rows to stay within, Inductor cannot fuse with the neighbours either without computing them twice.
    cuts = [node for node in _cuts(region, taken) if 4 * size_in_bytes(tensor_of(node)) >= max(sizes)] * any(along_rows)
    # A cut is written and read. Inductor would spill some of the same values, so a spill counts once.
    spilled = workspace_bytes if workspace_bytes > max(_FREE_WORKSPACE, max(sizes) // 4) else 0
    if spilled + 2 * sum(size_in_bytes(tensor_of(node)) for node in cuts) <= saved:
        return None
    if cuts:
        inside = set(region.nodes)
        ends = {
            op_of(end) for node in cuts for end in (_readers(node) if node in inside else [node]) if end not in inside
        }
        return f"Inductor fuses it with its neighbours ({', '.join(sorted(map(str, ends)))}), and normrun cannot"
    return f"normrun's plan passes {workspace_bytes} bytes through memory, which is more than it saves"
