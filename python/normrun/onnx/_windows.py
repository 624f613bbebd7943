"""ONNX's ops that change an image's size: pooling, resizing and padding."""

from ._builder import Value
from ._errors import Unsupported
from ._node import Conversion, Node

#: With these coordinates and roundings, a whole scale repeats each element that often.
_REPEATING_MODES = {
    ("asymmetric", "floor"),
    *(
        (coordinates, rounding)
        for coordinates in ("half_pixel", "pytorch_half_pixel")
        for rounding in ("round_prefer_floor", "round_prefer_ceil")
    ),
}


def _text(node: Node, name: str, default: str) -> str:
    return str(node.attribute(name, default.encode()).decode())


def _fixed(node: Node, size: int) -> int:
    if node.symbols.is_symbolic(size):
        raise Unsupported("the size of its result is no product of symbolic sizes; give the inputs' sizes")
    return size


def _pool(node: Node) -> list[Value]:
    x, kernel = node[0], node.attribute("kernel_shape")
    stride, pads = node.attribute("strides", [1] * len(kernel)), node.attribute("pads", [0] * 2 * len(kernel))
    padding = pads[: len(kernel)]
    refusals = {
        "auto_pad": _text(node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID"),
        "ceil_mode": node.attribute("ceil_mode"),
        "dilations": set(node.attribute("dilations", [])) - {1},
        "pads": pads != padding * 2 or any(2 * pad > size for pad, size in zip(padding, kernel, strict=True)),
        "count_include_pad": node.op == "AveragePool" and any(pads) and not node.attribute("count_include_pad"),
    }
    for name in filter(refusals.get, refusals):
        raise Unsupported(f"its {name} asks for windows that graphs do not have")
    axes = zip(x.shape[2:], kernel, stride, padding, strict=True)
    sizes = [(_fixed(node, size) + 2 * pad - window) // step + 1 for size, window, step, pad in axes]
    pool = node.graph.max_pool if node.op == "MaxPool" else node.graph.avg_pool
    return [Value((*x.shape[:2], *sizes), x.dtype, pool(node.tensor(0), kernel, stride=stride, padding=padding))]


def _resize(node: Node) -> list[Value]:
    x, given = node[0], node.find(2 if node.opset > 10 else 1)
    modes = (
        _text(node, "coordinate_transformation_mode", "half_pixel"),
        _text(node, "nearest_mode", "round_prefer_floor"),
    )
    axes = list(map(node.axis, node.attribute("axes", range(len(x.shape)))))
    if given is None or given.shape == (0,):
        factors = [size / x.shape[axis] for axis, size in zip(axes, node.integers(3, "sizes"), strict=True)]
    elif given.constant is None:
        raise Unsupported("its scales are not known until the model runs")
    else:
        factors = given.constant.tolist()
    scales = [dict(zip(axes, factors, strict=True)).get(axis, 1) for axis in range(len(x.shape))]
    is_plain = _text(node, "mode", "nearest") == "nearest" and (node.opset <= 10 or modes in _REPEATING_MODES)
    is_plain = is_plain and _text(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if not is_plain or len(scales) < 3 or scales[:2] != [1, 1] or any(scale % 1 for scale in scales):
        raise Unsupported("graphs resize only by repeating each pixel a whole number of times")
    whole = list(map(int, scales))
    shape = tuple(size * scale for size, scale in zip(x.shape, whole, strict=True))
    return [Value(shape, x.dtype, node.graph.upsample(node.tensor(0), whole[2:]))]


def _pad(node: Node) -> list[Value]:
    if (mode := _text(node, "mode", "constant")) != "constant":
        raise Unsupported(f"its mode is {mode}, and graphs pad only with a constant")
    x, pads, filling = node[0], node.integers(1, "pads" if node.opset > 1 else "paddings"), node.find(2)
    axes = list(map(node.axis, node.integers(3, "axes") or range(len(x.shape))))
    if filling is not None and filling.constant is None:
        raise Unsupported("its constant_value is not known until the model runs")
    value = (
        node.attribute("value", 0) if filling is None or filling.constant is None else float(filling.constant.item())
    )
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before or after:
            shape = (*x.shape[:axis], _fixed(node, x.shape[axis]) + before + after, *x.shape[axis + 1 :])
            padded = node.graph.pad(node.builder.tensor(x), axis=axis, before=before, after=after, value=value)
            x = Value(shape, x.dtype, padded)
    return [x]


WINDOWS: dict[str, Conversion] = {"AveragePool": _pool, "MaxPool": _pool, "Pad": _pad, "Resize": _resize}
