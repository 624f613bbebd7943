"""ONNX's norms, and ONNX Runtime's fused ones."""

import math
from collections.abc import Sequence

import numpy as np

from .._document import Tensor
from ._builder import Value, dtype_of
from ._errors import Unsupported
from ._node import Conversion, Node
from ._reductions import root


def _epsilon(node: Node, default: float = 1e-5) -> float:
    return float(node.attribute("epsilon", default))


def _row_norm(node: Node, x: Value, axis: int, epsilon: float, scale: Value, bias: Value | None) -> list[Value]:
    """y, then the statistics: the mean unless it is an RMS norm, and the inverse deviation."""
    for size, own in zip(x.shape[::-1], scale.shape[::-1], strict=False):
        if own != 1:
            node.symbols.require_equal(size, own)
    builder, axes = node.builder, list(range(node.axis(axis, len(x.shape)), len(x.shape)))
    norm = node.graph.rmsnorm if "RMS" in node.op or "Simplified" in node.op else node.graph.layernorm
    shift = builder.operand(bias) if bias else None
    y, *statistics = norm(builder.tensor(x), builder.operand(scale), shift, epsilon, axes=axes)
    shape, dtype = x.shape[: axes[0]] + (1,) * len(axes), dtype_of(node.attribute("stash_type", 1))
    return [Value(x.shape, scale.dtype, y), *(Value(shape, dtype, statistic) for statistic in statistics)]


def _layer_normalization(node: Node) -> list[Value]:
    return _row_norm(node, node[0], node.attribute("axis", -1), _epsilon(node), node[1], node.find(2))


def _sum(node: Node, *terms: Value | None) -> Value:
    total = node.tensor(0)
    for term in filter(None, terms):
        total += node.builder.tensor(term)
    return node.like_input(total)


def _skip_layer_normalization(node: Node) -> list[Value]:
    beta, bias = (None, node.find(3)) if "Simplified" in node.op else (node.find(3), node.find(4))
    total = _sum(node, node[1], bias)
    y, *statistics = _row_norm(node, total, -1, _epsilon(node, 1e-12), node[2], beta)
    if len(statistics) == 1 and any(node.outputs[1:2]):
        raise Unsupported("an RMS norm has no mean to give")
    return [y, statistics[0], statistics[-1], total]


def _embed_layer_normalization(node: Node) -> list[Value]:
    builder, (samples, tokens) = node.builder, node[0].shape
    positions = node.find(8) or builder.positions(tokens, node[3].shape[0], node.outputs[0])
    words = builder.gather(node[2], node[0])
    total = builder.tensor(words) + builder.tensor(builder.gather(node[3], positions))
    if node.find(1):
        total += builder.tensor(builder.gather(node[4], node[1]))
    summed = Value(words.shape, words.dtype, total)
    y, *_ = _row_norm(node, summed, -1, _epsilon(node, 1e-12), node[5], node[6])
    if not node.find(7):
        return [y, builder.expand(Value.of(np.zeros((), np.int32), node.outputs[0] + ".zero"), [samples]), summed]
    lengths = node.graph.reduce_sum(node.graph.eq(node.tensor(7), 1), axes=[1], keepdims=False)
    return [y, Value((samples,), "int32", lengths), summed]


def _with_channels(node: Node, x: Value) -> Value:
    if len(x.shape) < 2:
        raise Unsupported("its input has no channels")
    node.symbols.require_equal(x.shape[1], math.prod(node[1].shape))
    return x


def _batch_normalization(node: Node) -> list[Value]:
    builder, shape = node.builder, node[0].shape
    # A vector is one channel, and with spatial=0 each place is a channel of its own.
    is_flat = len(shape) == 1 or not node.attribute("spatial", 1)
    x = _with_channels(node, builder.reshape(node[0], [shape[0], math.prod(shape[1:])] if is_flat else shape))
    scale, bias, mean, variance = (
        builder.tensor(builder.reshape(node[index], [math.prod(node[index].shape)])) for index in range(1, 5)
    )
    running: Sequence[Tensor] = []
    if node.attribute("training_mode", any(node.outputs[1:])):
        # ONNX's momentum weighs the old value, and its running variance is biased.
        momentum = 1 - node.attribute("momentum", 0.9)
        y, _, _, *running = node.graph.batchnorm(
            builder.tensor(x), scale, bias, _epsilon(node), mean, variance, momentum, unbiased=False
        )
    else:
        y = node.graph.batchnorm_inference(builder.tensor(x), scale, bias, mean, variance, None, _epsilon(node))
    return [
        builder.reshape(Value(x.shape, x.dtype, y), shape),
        *(builder.reshape(Value(x.shape[1:2], node[3].dtype, one), node[3].shape) for one in running),
    ]


def _instance_normalization(node: Node) -> list[Value]:
    x = node.builder.tensor(_with_channels(node, node[0]))
    return [node.like_input(node.graph.instancenorm(x, node.tensor(1), node.tensor(2), _epsilon(node)).y)]


def _group_normalization(node: Node) -> list[Value]:
    groups, channels, builder = node.attribute("num_groups"), node[0].shape[1], node.builder
    if node.opset >= 21 or node[1].shape != (groups,):
        _with_channels(node, node[0])

    def for_each_channel(value: Value) -> Tensor:
        if value.shape != (channels,):  # Opset 18 has one for each group.
            value = builder.reshape(
                builder.expand(builder.reshape(value, [groups, 1]), [channels // groups]), [channels]
            )
        return builder.tensor(value)

    scale, bias = for_each_channel(node[1]), for_each_channel(node[2])
    return [node.like_input(node.graph.groupnorm(node.tensor(0), scale, bias, _epsilon(node), groups=groups).y)]


def _fused_group_norm(node: Node) -> list[Value]:
    builder, is_nhwc = node.builder, node.attribute("channels_last", 1)

    def spread(value: Value | None) -> Value | None:
        """[C] or [N, C], in the shape of an image."""
        if value is None or len(value.shape) == 4:
            return value
        samples, channels = (1, *value.shape)[-2:]
        return builder.reshape(value, [samples, 1, 1, channels] if is_nhwc else [samples, channels, 1, 1])

    total = _sum(node, spread(node.find(3)), spread(node.find(4)))
    x = _with_channels(node, builder.transpose(total, [0, 3, 1, 2]) if is_nhwc else total)
    groups = node.attribute("groups")
    y = node.graph.groupnorm(builder.tensor(x), node.tensor(1), node.tensor(2), _epsilon(node), groups=groups).y
    result = Value(x.shape, x.dtype, node.graph.silu(y) if node.attribute("activation") else y)
    return [builder.transpose(result, [0, 2, 3, 1]) if is_nhwc else result, total]


def _lp_normalization(node: Node) -> list[Value]:
    graph, x, p = node.graph, node.tensor(0), node.attribute("p", 2)
    if p not in (1, 2):
        raise Unsupported(f"its p is {p}, and ONNX has only 1 and 2")
    total = graph.reduce_sum(x * x if p == 2 else graph.abs(x), axes=[node.axis(node.attribute("axis", -1))])
    # A row of zeros stays one.
    total = graph.where(graph.eq(total, 0), 1, total)
    return [node.like_input(x * graph.rsqrt(total) if p == 2 else x / total)]


def _mean_variance_normalization(node: Node) -> list[Value]:
    graph, axes = node.graph, list(map(node.axis, node.attribute("axes", [0, 2, 3]) or range(len(node[0].shape))))
    if node.opset < 9:
        raise Unsupported("before opset 9 it was an experimental op with another meaning")
    centered = node.tensor(0) - graph.reduce_mean(node.tensor(0), axes=axes)
    return [
        node.like_input(
            centered / (root(graph, graph.reduce_mean(centered * centered, axes=axes)) + _epsilon(node, 1e-9))
        )
    ]


def _local_response_normalization(node: Node) -> list[Value]:
    graph, builder, size = node.graph, node.builder, node.attribute("size")
    samples, channels, *places = node[0].shape
    if node.symbols.is_symbolic(channels):
        raise Unsupported("its number of channels is symbolic")
    # A product with this band would carry a NaN into every channel, so it selects instead.
    distances = np.arange(channels) - np.arange(channels)[:, None]
    band = ((-((size - 1) // 2) <= distances) & (distances <= size // 2)).ravel().tolist()
    window = graph.input(f"{node.outputs[0]}.window", [channels, channels, *[1] * len(places)], "bool", value=band)
    x = builder.tensor(builder.reshape(node[0], [samples, 1, channels, *places]))
    total = graph.reduce_sum(graph.where(window, x * x, 0), axes=[2], keepdims=False)
    base = total * (node.attribute("alpha", 1e-4) / size) + node.attribute("bias", 1.0)
    return [node.like_input(node.tensor(0) * graph.pow(base, -node.attribute("beta", 0.75)))]


NORMS: dict[str, Conversion] = {
    "BatchNormalization": _batch_normalization,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
    "LRN": _local_response_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
    "RMSNormalization": _layer_normalization,
    "SimplifiedLayerNormalization": _layer_normalization,
    "com.microsoft.EmbedLayerNormalization": _embed_layer_normalization,
    "com.microsoft.GroupNorm": _fused_group_norm,
    "com.microsoft.SkipGroupNorm": _fused_group_norm,
    "com.microsoft.SkipLayerNormalization": _skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_layer_normalization,
}
