"""Graphs of many sizes, to find those at which speed falls off."""

from collections.abc import Iterator

import normrun

from .subject import Json

#: Channels and the side of a plane: ResNet-50's, then some that fill no vector.
_PLANES = [
    (64, 112),
    (64, 56),
    (256, 56),
    (128, 56),
    (128, 28),
    (512, 28),
    (256, 28),
    (256, 14),
    (1024, 14),
    (512, 14),
    (512, 7),
    (2048, 7),
    (3, 224),
    (35, 56),
    (144, 56),
]
_WIDTHS = [
    64,
    72,
    96,
    100,
    128,
    192,
    250,
    256,
    320,
    384,
    511,
    512,
    640,
    768,
    1000,
    1023,
    1024,
    1280,
    1536,
    2048,
    2049,
    2560,
    3072,
    3500,
    4096,
    5120,
    6001,
    7168,
    8192,
    10_000,
    12_288,
    14_336,
    16_384,
    20_001,
    28_672,
    32_768,
    50_257,
    65_536,
    100_000,
    131_072,
]


def _one_node(op: str, shape: list[int], dtype: str, layout: str) -> Json:
    is_rows, is_backward = len(shape) == 2, op.endswith("_backward")
    graph = normrun.Graph()
    full: Json = {"shape": [graph.symbol("batch", shape[0]), *shape[1:]], "dtype": dtype, "layout": layout}
    parameter: Json = {"shape": shape[1:2], "dtype": dtype if is_rows else "float32"}
    statistic: Json = {"shape": ["batch", 1] if is_rows else [1, shape[1], 1, 1], "dtype": "float32"}
    inputs = {"x": full, "scale": parameter}
    if is_backward:
        inputs |= {"dy": full, "mean": statistic, "inv_variance": statistic}
        outputs = {"dx": full, "dscale": parameter, "dbias": parameter}
    else:
        inputs |= dict.fromkeys(["bias"] if is_rows else ["bias", "running_mean", "running_variance"], parameter)
        outputs = {"y": full, "mean": statistic, "inv_variance": statistic}
    node = {"op": op, "inputs": {port: port for port in inputs}, "outputs": {port: port for port in outputs}}
    return graph.to_dict() | {"inputs": inputs, "nodes": [node], "outputs": outputs}


def cliff_graphs() -> Iterator[tuple[str, Json]]:
    for suffix, short in (("", ""), ("_backward", "d")):
        for channels, side in _PLANES:
            for layout, order in (("channels_last", "nhwc"), ("contiguous", "nchw")):
                yield (
                    f"planes_{short}bn_{order}_{channels}x{side}x{side}",
                    _one_node("batchnorm" + suffix, [128, channels, side, side], "float16", layout),
                )
        for width in _WIDTHS:
            yield (
                f"widths_{short}ln_{width}",
                _one_node("layernorm" + suffix, [64_000_000 // width, width], "bfloat16", "contiguous"),
            )
