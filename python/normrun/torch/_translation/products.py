"""Matrix products as normrun's `matmul`. A convolution with a window of 1 by 1 is one too, over its pixels."""

from typing import Any

from ..._document import Tensor
from .writer import Writer


def product(graph: Writer, a: Tensor, b: Tensor, addend: Tensor | None) -> Any:
    return graph.matmul(a, b, addend)


def pointwise_convolution(graph: Writer, image: Tensor, weight: Tensor, bias: Tensor | None, is_backward: bool) -> Any:
    """Backward, `image` is the result's gradient, and this gives the operand's."""
    channels = graph.operand.shape[1], graph.result.shape[1]
    matrix = graph.reshape(weight, graph.sizes(channels if is_backward else channels[::-1]))
    pixels = graph.transpose(image, [0, 2, 3, 1])
    result = graph.matmul(pixels, matrix if is_backward else graph.transpose(matrix, [1, 0]), bias)
    return graph.transpose(graph.declare(result, graph.result.dtype), [0, 3, 1, 2])
