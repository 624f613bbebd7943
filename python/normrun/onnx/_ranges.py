"""ONNX's Range over a symbolic length. A Range of constants is folded."""

import numpy as np

from ._builder import INTEGERS, Value
from ._errors import Unsupported
from ._node import Conversion, Node


def _bound(value: Value) -> tuple[float, bool]:
    """The number, and whether it stands in for a symbolic size."""
    if value.size is not None:
        return value.size, True
    if value.constant is None:
        raise Unsupported("its length is not known until the model runs; if it follows the inputs' sizes, give those")
    return value.constant.item(), value.is_symbolic


def _range(node: Node) -> list[Value]:
    (start, starts_at_size), (limit, ends_at_size), (step, steps_by_size) = (_bound(node[at]) for at in range(3))
    has_one_size = (start == 0 and ends_at_size) or (limit == 0 and starts_at_size)
    length = (limit - start) / step
    if steps_by_size or not has_one_size or length % 1 or not node.symbols.is_symbolic(int(length)) or length < 0:
        raise Unsupported("its length is no product of symbolic sizes; give the inputs' sizes")
    shape, dtype = (int(length),), node[0].dtype
    y = node.builder.iota(shape)
    if step != 1:
        y = y * step
    if start != 0:
        y = y + node.builder.operand(Value.of_sizes(np.array(int(start)), "", node.symbols))
    result = Value(shape, dtype, y)
    return [result if dtype in INTEGERS else node.builder.rounded(result, dtype)]


RANGES: dict[str, Conversion] = {"Range": _range}
