"""The ATen ops that normrun can take, one row each.

A row's function gets a `Writer` and then the op's own arguments, with graph tensors in place of PyTorch's. An argument
that it does not list makes the op unsupported, and so does raising `Unsupported`.
"""

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ..._document import Tensor
from . import products, windows
from .writer import Unsupported, Writer

aten, prims = torch.ops.aten, torch.ops.prims
#: The `op` of an idiom, in the place of a node's "call_function".
IDIOM = "idiom"


class Kind(enum.Enum):
    POINTWISE = enum.auto()
    #: Free outside a region too, as is a constant.
    VIEW = enum.auto()
    JOIN = enum.auto()
    CONSTANT = enum.auto()
    REDUCTION = enum.auto()
    #: A standalone op takes kernels of its own, as pooling does.
    STANDALONE = enum.auto()
    PRODUCT = enum.auto()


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


def _var_mean(
    graph: Writer, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    axes, correction = _axes(graph.operand.dim(), dim), 1 if correction is None else correction
    if isinstance(correction, Tensor):
        raise Unsupported("a variance with a dynamic correction")
    mean, variance = graph.moments(x, axes=axes, keepdims=keepdim, correction=correction)
    return variance, mean


def _prepare_softmax(graph: Writer, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    axes = _axes(graph.operand.dim(), dim)
    top = graph.reduce_max(x, axes=axes)
    return top, graph.reduce_sum(graph.exp(x - top), axes=axes)


def _reshape(graph: Writer, x: Tensor, *shape_or_axes: Any) -> Tensor:
    return graph.reshape(x, graph.sizes(graph.result.shape))


def _swap_axes(graph: Writer, x: Tensor, first: int, second: int) -> Tensor:
    axes = list(range(graph.result.dim()))
    axes[first], axes[second] = axes[second], axes[first]
    return graph.transpose(x, axes)


def _expand(graph: Writer, x: Tensor, shape: Any, implicit: bool = False) -> Tensor:
    return graph.expand(x, graph.sizes(graph.result.shape))


def _fill(graph: Writer, number: Any, **placement: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number * graph.constant(1, graph.result.shape)
    return graph.constant(number, graph.result.shape)


def _iota(graph: Writer, length: Any, *, start: Any, step: Any, **placement: Any) -> Tensor:
    if not isinstance(start, int) or not isinstance(step, int):
        raise Unsupported("a range has a dynamic start or step")
    places = graph.iota(graph.sizes(graph.result.shape))
    return places if (start, step) == (0, 1) else places * step + start


def _fixed_range(graph: Writer, dim: int, start: Any, end: Any, step: Any = 1) -> range:
    """The indices that a slice with these arguments takes from the first operand."""
    size = graph.operand.shape[dim]
    if not all(isinstance(number, int | None) for number in (size, start, end, step)):
        raise Unsupported("a slice has a dynamic bound, or cuts a dynamic axis")
    return range(size)[start:end:step]


def _slice(graph: Writer, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Tensor:
    taken = _fixed_range(graph, dim, start, end, step)
    return graph.slice(x, axis=dim, start=taken.start, stop=taken.stop, step=taken.step)


def _select(graph: Writer, x: Tensor, dim: int, index: Any) -> Tensor:
    place = _fixed_range(graph, dim, index, None).start
    return _reshape(graph, graph.slice(x, axis=dim, start=place, stop=place + 1))


def _split(graph: Writer, x: Tensor, sizes: Any, dim: int = 0) -> Tensor:
    """Gives the one piece that is asked for."""
    lengths = [piece.shape[dim] for piece in graph.pieces]
    start = sum(lengths[: graph.piece])
    return _slice(graph, x, dim, start, start + lengths[graph.piece])


def _slice_scatter(
    graph: Writer, x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    replaced = _fixed_range(graph, dim, start, end, step)
    if replaced.step != 1:
        raise Unsupported("it replaces a slice with gaps")
    before, after = graph.slice(x, axis=dim, stop=replaced.start), graph.slice(x, axis=dim, start=replaced.stop)
    return graph.concat([before, part, after], axis=dim)


def _select_scatter(graph: Writer, x: Tensor, part: Tensor, dim: int, index: Any) -> Tensor:
    place, shape = _fixed_range(graph, dim, index, None).start, graph.sizes(graph.result.shape)
    shape[dim] = 1
    return _slice_scatter(graph, x, graph.reshape(part, shape), dim, place, place + 1)


def _pad(graph: Writer, x: Tensor, counts: Sequence[Any], value: Any = 0) -> Tensor:
    """`counts` has a pair for each axis, from the last one on."""
    if not all(isinstance(number, int | float) for number in (*counts, value)):
        raise Unsupported("its padding is dynamic")
    for axis, (before, after) in enumerate(zip(counts[::2], counts[1::2], strict=True)):
        x = graph.pad(x, axis=-1 - axis, before=before, after=after, value=float(value)) if before or after else x
    return graph.identity(x)


def _any(graph: Writer, x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    if graph.operand.dtype != torch.bool:
        raise Unsupported("a logical op on numbers")
    return graph.reduce_max(x, axes=_axes(graph.operand.dim(), dim), keepdims=keepdim)


def _dropout_mask(graph: Writer, seed: Tensor, p: float) -> Tensor:
    offset = graph.input("offset", [], torch.int64, value=0)
    return graph.dropout(graph.constant(1, graph.result.shape), seed, offset, p=p).mask


def _embedding_backward(graph: Writer, rows: Tensor, indices: Tensor, padding: int) -> Tensor:
    """Nothing is added at an index of -1."""
    return graph.scatter_add(
        graph.constant(0, graph.result.shape), graph.where(graph.eq(indices, padding), -1, indices), rows
    )


def _logical(write: Callable[..., Any]) -> Row:
    def on_bools(graph: Writer, *operands: Any) -> Any:
        if any(dtype != torch.bool for dtype in graph.operand_dtypes):
            raise Unsupported("a logical op on numbers")
        return write(graph, *operands)

    return _pointwise(on_bools)


#: By an op, by one overload of it, or by an idiom's name. Sine and cosine are left out: a region would compute RoPE's
#: table for each head.
TRANSLATIONS: dict[Any, Row] = {
    aten.add: _arithmetic("add"),
    aten.sub: _arithmetic("sub"),
    aten.rsub: _pointwise(lambda graph, a, b: graph.sub(b, a)),
    aten.mul: _same("mul"),
    aten.div: _same("div"),
    aten.pow: _same("pow"),
    aten.addcmul: _pointwise(lambda graph, a, b, c, value=1: graph.add(a, graph.mul(graph.mul(b, c), value))),
    "prims.fma": _pointwise(lambda graph, a, b, c: graph.add(graph.mul(a, b), c)),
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
    aten.clone: _pointwise(lambda graph, x, **placement: graph.identity(x)),
    aten._to_copy: _pointwise(_convert),
    prims.convert_element_type: _pointwise(_convert),
    aten.sum: _reduction("reduce_sum"),
    aten.mean: _reduction("reduce_mean"),
    aten.amax: _reduction("reduce_max"),
    aten.amin: _reduction("reduce_min"),
    aten.any.dim: Row(Kind.REDUCTION, _any),
    aten.var_mean.correction: Row(Kind.REDUCTION, _var_mean),
    aten.var.correction: Row(Kind.REDUCTION, lambda *arguments, **keys: _var_mean(*arguments, **keys)[0]),
    # Inductor writes it on a GPU. It is listed by its name, since it exists only once Inductor is imported.
    "prims.prepare_softmax_online": Row(Kind.REDUCTION, _prepare_softmax),
    aten.view.default: Row(Kind.VIEW, _reshape),
    aten.reshape: Row(Kind.VIEW, _reshape),
    aten._unsafe_view: Row(Kind.VIEW, _reshape),
    aten.squeeze: Row(Kind.VIEW, _reshape),
    aten.unsqueeze: Row(Kind.VIEW, _reshape),
    aten.permute: Row(Kind.VIEW, lambda graph, x, axes: graph.transpose(x, [axis % len(axes) for axis in axes])),
    aten.transpose.int: Row(Kind.VIEW, _swap_axes),
    aten.expand: Row(Kind.VIEW, _expand),
    aten.slice.Tensor: Row(Kind.VIEW, _slice),
    aten.select.int: Row(Kind.VIEW, _select),
    aten.split.Tensor: Row(Kind.VIEW, _split),
    aten.split_with_sizes.default: Row(Kind.VIEW, _split),
    aten.unbind.int: Row(Kind.VIEW, lambda graph, x, dim=0: _select(graph, x, dim, graph.piece)),
    aten.cat.default: Row(Kind.JOIN, lambda graph, parts, dim=0: graph.concat(parts, axis=dim)),
    aten.slice_scatter.default: Row(Kind.JOIN, _slice_scatter),
    aten.select_scatter.default: Row(Kind.JOIN, _select_scatter),
    aten.constant_pad_nd: Row(Kind.JOIN, _pad),
    "prims._low_memory_max_pool_with_offsets": Row(Kind.STANDALONE, windows.max_pool),
    "max_pool_backward": Row(Kind.STANDALONE, windows.max_pool_backward),
    "avg_pool_backward": Row(Kind.STANDALONE, windows.avg_pool_backward),
    "dropout_mask": _pointwise(_dropout_mask),
    "embedding_backward": Row(Kind.STANDALONE, _embedding_backward),
    "product": Row(Kind.PRODUCT, products.product),
    "pointwise_convolution": Row(Kind.PRODUCT, products.pointwise_convolution),
    aten.full.default: Row(Kind.CONSTANT, lambda graph, shape, number, **placement: _fill(graph, number)),
    aten.scalar_tensor: Row(Kind.CONSTANT, _fill),
    prims.iota: Row(Kind.CONSTANT, _iota),
}

#: Beside views and constants, these may work on int64 tensors, as they do to make masks and one-hot rows.
ON_INDICES = {aten.clone, aten.where, aten.gt, aten.ge, aten.lt, aten.le, aten.eq, aten.ne}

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
    """Picking one of an op's several results counts as that op."""
    if node.target is operator.getitem:
        return row_of(node.args[0])
    if node.op not in ("call_function", IDIOM):
        return None
    return TRANSLATIONS.get(node.target) or TRANSLATIONS.get(op := op_of(node)) or TRANSLATIONS.get(str(op))


def kind_of(node: torch.fx.Node) -> Kind | None:
    row = row_of(node)
    return row.kind if row else None
