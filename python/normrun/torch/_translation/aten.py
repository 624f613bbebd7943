"""The ATen ops that normrun can take, one row each.

A row's function gets a `Writer` and then the op's own arguments, with graph tensors in place of PyTorch's. An argument
that it does not list makes the op unsupported, and so does raising `Unsupported`.
"""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..._document import Tensor
from .rotations import is_in_rotation
from .writer import Unsupported, Writer, hint

aten, prims = torch.ops.aten, torch.ops.prims


class Kind(enum.Enum):
    POINTWISE = enum.auto()
    #: Free outside a region too, as is a constant.
    VIEW = enum.auto()
    CONSTANT = enum.auto()
    REDUCTION = enum.auto()


class Row(NamedTuple):
    kind: Kind
    write: Callable[..., Any]


def _same(op: str) -> Row:
    """For an op whose operands are normrun's too."""

    def write(graph: Writer, *operands: Any) -> Any:
        return getattr(graph, op)(*operands)

    return Row(Kind.POINTWISE, write)


def _pointwise(write: Callable[..., Any]) -> Row:
    return Row(Kind.POINTWISE, write)


def _arithmetic(op: str) -> Row:
    def write(graph: Writer, a: Any, b: Any, alpha: float = 1) -> Any:
        if graph.result.dtype == torch.bool:
            raise Unsupported("arithmetic on bools")
        return getattr(graph, op)(a, b if alpha == 1 else graph.mul(b, alpha))

    return _pointwise(write)


def _convert(graph: Writer, x: Tensor, dtype: Any = None, **placement: Any) -> Tensor:
    """The rounding comes from the dtype that each result is declared with."""
    return graph.ne(x, 0) if dtype == torch.bool else graph.identity(x)


def _is_short(tensor: torch.Tensor, axis: int) -> bool:
    """Like the axis along which attention repeats keys for a group of heads: short, and inside no row."""
    size = tensor.shape[axis]
    return 0 < axis < tensor.dim() - 2 and isinstance(size, int) and 1 < size <= 8 and hint(tensor.stride(-1)) == 1


def _layer(graph: Writer, x: Tensor, axis: int, index: int) -> Tensor:
    return graph.slice(x, axis=axis, start=index, stop=index + 1)


def _clone(graph: Writer, x: Tensor, **placement: Any) -> Tensor:
    """As a join, a short broadcast is written by the kernel that computes it."""
    repeats = [
        axis
        for axis, size in enumerate(graph.operand.shape)
        if hint(size) > 1 and hint(graph.operand.stride(axis)) == 0
    ]
    if len(repeats) != 1 or not _is_short(graph.operand, repeats[0]):
        return graph.identity(x)
    axis = repeats[0]
    return graph.concat([_layer(graph, x, axis, 0)] * graph.operand.shape[axis], axis=axis)


def _axes(x_rank: int, dims: int | Sequence[int] | None) -> list[int]:
    if x_rank == 0:
        raise Unsupported("a reduction of a scalar")
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(axis % x_rank for axis in dims or range(x_rank))


def _reduction(op: str) -> Row:
    def write(graph: Writer, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        if dtype is not None and dtype.itemsize < graph.operand.dtype.itemsize:
            raise Unsupported("a reduction that first rounds its operand")
        return getattr(graph, op)(x, axes=_axes(graph.operand.dim(), dim), keepdims=keepdim)

    return Row(Kind.REDUCTION, write)


def _sum(graph: Writer, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    """As additions, a short sum joins the kernel that reads it."""
    axes = _axes(graph.operand.dim(), dim)
    if len(axes) == 1 and keepdim and dtype is None and _is_short(graph.operand, axes[0]):
        layers = [_layer(graph, x, axes[0], index) for index in range(graph.operand.shape[axes[0]])]
        return functools.reduce(graph.add, layers)
    return _reduction("reduce_sum").write(graph, x, dim, keepdim, dtype)


def _var_mean(
    graph: Writer, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes, correction = _axes(graph.operand.dim(), dim), 1 if correction is None else correction
    if isinstance(correction, Tensor):
        raise Unsupported("a variance with a dynamic correction")
    mean, variance = graph.moments(x, axes=axes, keepdims=keepdim, correction=correction)
    return variance, mean


def _reshape(graph: Writer, x: Tensor, *shape_or_axes: Any) -> Tensor:
    return graph.reshape(x, graph.sizes(graph.result.shape, most_unknown=1))


def _swap_axes(graph: Writer, x: Tensor, first: int, second: int) -> Tensor:
    axes = list(range(graph.result.dim()))
    axes[first], axes[second] = axes[second], axes[first]
    return graph.transpose(x, axes)


def _expand(graph: Writer, x: Tensor, shape: Any, implicit: bool = False) -> Tensor:
    return x * graph.constant(1, graph.result.shape)


def _fill(graph: Writer, number: Any, **placement: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number * graph.constant(1, graph.result.shape)
    return graph.constant(number, graph.result.shape)


def _slice(graph: Writer, x: Tensor, dim: int, start: int | None, end: int | None = None, step: int = 1) -> Tensor:
    start, end, _ = slice(start, end).indices(graph.operand.shape[-1])
    return graph.slice(x, axis=-1, start=start, stop=end)


def _split(graph: Writer, x: Tensor, sizes: Any, dim: int) -> tuple[Tensor, Tensor]:
    half = graph.operand.shape[-1] // 2
    return graph.slice(x, axis=-1, stop=half), graph.slice(x, axis=-1, start=half)


def _replace_half(graph: Writer, x: Tensor, part: Tensor, dim: int, start: int | None, *end_and_step: Any) -> Tensor:
    length = graph.result.shape[-1]
    parts = list(_split(graph, x, length // 2, dim))
    parts[bool((start or 0) % length)] = part
    return graph.concat(parts, axis=-1)


def _logical(write: Callable[..., Any]) -> Row:
    def on_bools(graph: Writer, *operands: Any) -> Any:
        if any(dtype != torch.bool for dtype in graph.operand_dtypes):
            raise Unsupported("a logical op on numbers")
        return write(graph, *operands)

    return _pointwise(on_bools)


#: By an op, or by one overload of it. Sine and cosine are left out: a region would compute RoPE's table for each head.
TRANSLATIONS: dict[Any, Row] = {
    aten.add: _arithmetic("add"),
    aten.sub: _arithmetic("sub"),
    aten.rsub: _pointwise(lambda graph, a, b: graph.sub(b, a)),
    aten.mul: _same("mul"),
    aten.div: _same("div"),
    aten.pow: _same("pow"),
    aten.addcmul: _pointwise(lambda graph, a, b, c, value=1: graph.add(a, graph.mul(graph.mul(b, c), value))),
    aten.minimum: _same("min"),
    aten.maximum: _same("max"),
    aten.clamp_min: _same("max"),
    aten.clamp_max: _same("min"),
    aten.clamp: _same("clamp"),
    aten.neg: _same("neg"),
    aten.abs: _same("abs"),
    aten.sqrt: _same("sqrt"),
    aten.rsqrt: _same("rsqrt"),
    aten.reciprocal: _same("reciprocal"),
    aten.exp: _same("exp"),
    aten.log: _same("log"),
    aten.exp2: _same("exp2"),
    aten.log2: _same("log2"),
    aten.round.default: _same("round"),
    aten.floor: _same("floor"),
    aten.ceil: _same("ceil"),
    aten.erf: _same("erf"),
    aten.relu: _same("relu"),
    aten.sigmoid: _same("sigmoid"),
    aten.tanh: _same("tanh"),
    aten.silu: _same("silu"),
    aten.gelu: _pointwise(lambda graph, x, approximate="none": graph.gelu(x, approximate=approximate)),
    aten.gt: _same("gt"),
    aten.ge: _same("ge"),
    aten.lt: _same("lt"),
    aten.le: _same("le"),
    aten.eq: _same("eq"),
    aten.ne: _same("ne"),
    aten.where.self: _same("where"),
    aten.logical_and: _logical(Writer.min),
    aten.bitwise_and: _logical(Writer.min),
    aten.logical_or: _logical(Writer.max),
    aten.bitwise_or: _logical(Writer.max),
    aten.logical_not: _logical(lambda graph, x: graph.eq(x, 0)),
    aten.bitwise_not: _logical(lambda graph, x: graph.eq(x, 0)),
    aten.clone: _pointwise(_clone),
    aten._to_copy: _pointwise(_convert),
    prims.convert_element_type: _pointwise(_convert),
    aten.sum: Row(Kind.REDUCTION, _sum),
    aten.mean: _reduction("reduce_mean"),
    aten.amax: _reduction("reduce_max"),
    aten.amin: _reduction("reduce_min"),
    aten.var_mean.correction: Row(Kind.REDUCTION, _var_mean),
    aten.var.correction: Row(Kind.REDUCTION, lambda *arguments, **keys: _var_mean(*arguments, **keys)[0]),
    operator.getitem: _pointwise(lambda graph, results, index: graph.identity(results[index])),
    aten.view.default: Row(Kind.VIEW, _reshape),
    aten.reshape: Row(Kind.VIEW, _reshape),
    aten._unsafe_view: Row(Kind.VIEW, _reshape),
    aten.squeeze: Row(Kind.VIEW, _reshape),
    aten.unsqueeze: Row(Kind.VIEW, _reshape),
    aten.permute: Row(Kind.VIEW, lambda graph, x, axes: graph.transpose(x, [axis % len(axes) for axis in axes])),
    aten.transpose.int: Row(Kind.VIEW, _swap_axes),
    aten.expand: Row(Kind.VIEW, _expand),
    aten.full.default: Row(Kind.CONSTANT, lambda graph, shape, number, **placement: _fill(graph, number)),
    aten.scalar_tensor: Row(Kind.CONSTANT, _fill),
}

#: These serve only as parts of `rotate_half`, and so deal in halves of the last axis.
ROTATION_TRANSLATIONS: dict[Any, Row] = {
    aten.slice.Tensor: Row(Kind.VIEW, _slice),
    aten.split.Tensor: _pointwise(_split),
    aten.split_with_sizes.default: _pointwise(_split),
    aten.cat.default: _pointwise(lambda graph, parts, dim: graph.concat(parts, axis=-1)),
    aten.slice_scatter.default: _pointwise(_replace_half),
}

#: Arithmetic on dynamic numbers, such as a mean's 1 / count. PyTorch does some of it in tensors on the host.
_NUMBER_ARITHMETIC = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.truediv: "div",
    torch.sym_float: "identity",
    aten.add: "add",
    aten.sub: "sub",
    aten.mul: "mul",
    aten.pow: "pow",
    aten.true_divide: "div",
    aten.scalar_tensor: "identity",
    prims.convert_element_type: "identity",
}


def op_of(node: object) -> Any:
    """Without its overload. None for an argument that is no node."""
    target = getattr(node, "target", None)
    return getattr(target, "overloadpacket", target)


def number_op_of(node: torch.fx.Node) -> str | None:
    """normrun's op for arithmetic on dynamic numbers. A size after a strided convolution is a floored quotient."""
    if op_of(node) is aten.div and node.kwargs.get("rounding_mode") == "floor":
        return "floor_div"
    return None if "alpha" in node.kwargs else _NUMBER_ARITHMETIC.get(op_of(node))


def row_of(node: torch.fx.Node) -> Row | None:
    if node.op != "call_function":
        return None
    if node.target in ROTATION_TRANSLATIONS:
        return ROTATION_TRANSLATIONS[node.target] if is_in_rotation(node) else None
    return TRANSLATIONS.get(node.target) or TRANSLATIONS.get(op_of(node))


def kind_of(node: torch.fx.Node) -> Kind | None:
    row = row_of(node)
    return row.kind if row else None


def is_reshape(node: torch.fx.Node) -> bool:
    return row_of(node) == Row(Kind.VIEW, _reshape)
