"""Pooling and its gradients, in normrun's ops. The forward pass of an average is left out: Inductor runs it as fast."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ..._document import Tensor
from .writer import Unsupported, Writer

#: Each place of a window takes a load.
_MOST_PLACES = 16


def _for_each_axis(sizes: Any, axes: int = 2) -> list[int]:
    """PyTorch lets one number stand for all spatial axes."""
    given: list[int] = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    return given * (axes // len(given))


def _image_sizes(tensor: Any, axes: int) -> list[int]:
    if tensor.dim() != 2 + axes or not all(isinstance(size, int) for size in tensor.shape[2:]):
        raise Unsupported("it pools an image that has no batch, or a dynamic size")
    return list(tensor.shape[2:])


def _check_window(kernel: Sequence[int], stride: Sequence[int], dilation: Any = 1) -> None:
    if max(math.prod(kernel), math.prod(stride)) > _MOST_PLACES or set(_for_each_axis(dilation, len(kernel))) != {1}:
        raise Unsupported(f"its window has gaps, or over {_MOST_PLACES} places")


def _place(coordinates: Sequence[int], kernel: Sequence[int]) -> int:
    """Inductor numbers a window's places row by row."""
    return sum(coordinate * math.prod(kernel[axis + 1 :]) for axis, coordinate in enumerate(coordinates))


def max_pool(
    graph: Writer, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and the place of its first element that has that value."""
    _check_window(kernel, stride, dilation)
    sizes, counts = (_image_sizes(tensor, len(kernel)) for tensor in (graph.operand, graph.result))
    elements = [x]
    for axis, (size, count, length, step, before) in enumerate(
        zip(sizes, counts, kernel, stride, padding, strict=True), start=2
    ):
        last = (count - 1) * step
        if last >= size:
            raise Unsupported("its last window lies mostly in the padding")
        after = max(last + length - before - size, 0)
        padded = (graph.pad(one, axis=axis, before=before, after=after, value=-math.inf) for one in elements)
        elements = [
            graph.slice(one, axis=axis, start=start, stop=start + last + 1, step=step)
            for one in padded
            for start in range(length)
        ]
    top = functools.reduce(graph.max, elements)
    # Halves keep the places in float32, which is quicker than int64.
    place: Any = len(elements) - 0.5
    for index in reversed(range(len(elements) - 1)):
        place = graph.where(graph.eq(elements[index], top), index + 0.5, place)
    # A maximum that is NaN or minus infinity gets a place that never lies in the padding.
    return top, graph.where(graph.gt(top, -math.inf), place, _place(padding, kernel) + 0.5) - 0.5


def _spread(graph: Writer, gradient: Tensor, places: Tensor | None, kernel: Any, stride: Any, padding: Any) -> Tensor:
    """Adds each window's gradient to its element at `places`, or to all its elements.

    The image is cut into tiles of the stride's size. An element gets the gradients of the few windows that reach its
    place in the tile, so no two threads add to one element, and a thread can write a whole tile from a few loads.
    """
    _check_window(kernel, stride)
    counts, sizes = _image_sizes(graph.operand, 2), _image_sizes(graph.result, 2)
    tiles = [-(-size // step) for size, step in zip(sizes, stride, strict=True)]
    leading = graph.sizes(graph.result.shape[:2])

    @functools.cache
    def shifted(x: Tensor, shifts: tuple[int, ...]) -> Tensor:
        """For each tile, the value of the window whose number is that much higher."""
        for axis, shift in enumerate(shifts):
            x = graph.pad(x, axis=2 + axis, before=-shift, after=tiles[axis] + shift - counts[axis])
        return graph.reshape(x, [*leading, tiles[0], 1, tiles[1], 1])

    def gradient_at(*in_tile: int) -> Tensor:
        terms = []
        for in_window in itertools.product(*map(range, kernel)):
            distances = map(operator.sub, map(operator.add, in_tile, padding), in_window)
            shifts, remainders = zip(*map(divmod, distances, stride), strict=True)
            if any(remainders):
                continue
            term = shifted(gradient, shifts)
            if places is not None:
                term = graph.where(graph.eq(shifted(places, shifts), _place(in_window, kernel)), term, 0)
            terms.append(term)
        return (
            functools.reduce(graph.add, terms)
            if terms
            else graph.constant(0, [*graph.result.shape[:2], tiles[0], 1, tiles[1], 1])
        )

    rows = [graph.concat([gradient_at(y, x) for x in range(stride[1])], axis=5) for y in range(stride[0])]
    image = graph.reshape(graph.concat(rows, axis=3), [*leading, *map(operator.mul, tiles, stride)])
    return graph.slice(graph.slice(image, axis=2, stop=sizes[0]), axis=3, stop=sizes[1])


def max_pool_backward(graph: Writer, gradient: Tensor, places: Tensor, *window: Any) -> Tensor:
    kernel, stride, padding, dilation = window
    _check_window(kernel, stride, dilation)
    return _spread(graph, gradient, places, kernel, stride, padding)


def avg_pool_backward(graph: Writer, gradient: Tensor, *arguments: Any) -> Tensor:
    kernel, stride, padding, ceil_mode, counts_padding, divisor = arguments
    kernel, stride, padding = map(_for_each_axis, (kernel, stride or kernel, padding))
    if ceil_mode or (any(padding) and not counts_padding):
        raise Unsupported("its windows have different numbers of elements")
    return _spread(graph, gradient * (1 / (divisor or math.prod(kernel))), None, kernel, stride, padding)
