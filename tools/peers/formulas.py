"""The benchmarks' ops in PyTorch's primitives: the judge in float64, and what torch.compile is given in float32."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from .subject import rounded

#: By output port, in port order.
Results: TypeAlias = dict[str, Any]
Op: TypeAlias = Callable[..., Results]
COMPARISONS = ("lt", "le", "gt", "ge")
#: They only move elements, so a table or a cache need not be converted first.
MOVES = ("transpose", "slice", "gather", "scatter")
#: Their first output follows from their second, which is `settled` where normrun's is judged.
SETTLING = ("quantize", "dropout")


def _channels(parameter: Tensor | None, like: Tensor) -> Tensor | None:
    return None if parameter is None else parameter.reshape(1, -1, *[1] * (like.dim() - 2))


def all_but_channel(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _spatial(x: Tensor) -> list[int]:
    return list(range(2, x.dim()))


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None = None) -> Tensor:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def _standardize(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, axes: list[int]) -> Results:
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    inv_variance = torch.rsqrt(variance + epsilon)
    return {
        "y": _affine((x - mean) * inv_variance, scale, bias),
        "mean": mean,
        "inv_variance": inv_variance,
        "variance": variance,
    }


def _projected(gradient: Tensor, unit: Tensor, axes: list[int]) -> Tensor:
    return gradient - unit * (gradient * unit).mean(axes, True) - gradient.mean(axes, True)


def _running(mean: Tensor, variance: Tensor, count: Any, running_mean: Tensor, running_variance: Tensor) -> Results:
    return {
        "next_running_mean": 0.9 * running_mean + 0.1 * mean.flatten(),
        "next_running_variance": 0.9 * running_variance + 0.1 * variance.flatten() * count / (count - 1),
    }


def layernorm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    axes: list[int] | None = None,
) -> Results:
    return _standardize(x, scale, bias, epsilon, axes or [-1])


def layernorm_backward(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor) -> Results:
    unit = (x - mean) * inv_variance
    return {"dx": inv_variance * _projected(dy * scale, unit, [-1]), "dscale": (dy * unit).sum(0), "dbias": dy.sum(0)}


def rmsnorm(x: Tensor, scale: Tensor | None = None, epsilon: float = 1e-5) -> Results:
    inv_variance = torch.rsqrt((x * x).mean(-1, True) + epsilon)
    return {"y": _affine(x * inv_variance, scale), "inv_variance": inv_variance}


def rmsnorm_backward(dy: Tensor, x: Tensor, scale: Tensor, inv_variance: Tensor) -> Results:
    unit, gradient = x * inv_variance, dy * scale
    return {"dx": inv_variance * (gradient - unit * (gradient * unit).mean(-1, True)), "dscale": (dy * unit).sum(0)}


def batchnorm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_variance: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Results:
    results = _standardize(x, _channels(scale, x), _channels(bias, x), epsilon, all_but_channel(x))
    if running_mean is None or running_variance is None:
        return results
    variance = results.pop("variance")  # It is no port.
    return results | _running(results["mean"], variance, x.numel() // x.shape[1], running_mean, running_variance)


def batchnorm_inference(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Any = None,
    inv_variance: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Results:
    factor = torch.rsqrt(variance + epsilon) if inv_variance is None else inv_variance
    return {
        "y": _affine(_affine(x - _channels(mean, x), _channels(factor, x)), _channels(scale, x), _channels(bias, x))
    }


def _channel_backward(axes_of: Callable[[Tensor], list[int]]) -> Op:
    def backward(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor) -> Results:
        unit = (x - mean) * inv_variance
        dx = inv_variance * _projected(dy, unit, axes_of(x)) * _channels(scale, x)
        return {"dx": dx, "dscale": (dy * unit).sum(all_but_channel(x)), "dbias": dy.sum(all_but_channel(x))}

    return backward


def genstats(x: Tensor) -> Results:
    return {
        "sum": x.sum(all_but_channel(x), True),
        "sq_sum": (x * x).sum(all_but_channel(x), True),
        "count": x.numel() // x.shape[1],
    }


def bn_finalize(
    sum: Tensor,
    sq_sum: Tensor,
    count: int,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor | None = None,
    running_variance: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Results:
    mean = sum / count
    variance = (sq_sum / count - mean * mean).clamp(min=0)
    inv_variance = torch.rsqrt(variance + epsilon)
    eq_scale = inv_variance * _channels(scale, sum)
    results = {
        "eq_scale": eq_scale,
        "eq_bias": -mean * eq_scale + _channels(bias, sum),
        "mean": mean,
        "inv_variance": inv_variance,
    }
    if running_mean is None or running_variance is None:
        return results
    return results | _running(mean, variance, count, running_mean, running_variance)


def instancenorm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Results:
    return _standardize(x, _channels(scale, x), _channels(bias, x), epsilon, _spatial(x))


def groupnorm(x: Tensor, scale: Tensor, bias: Tensor, groups: int, epsilon: float = 1e-5) -> Results:
    grouped = _standardize(x.unflatten(1, (groups, -1)), None, None, epsilon, [*_spatial(x), x.dim()])
    y = _affine(grouped["y"].flatten(1, 2), _channels(scale, x), _channels(bias, x))
    return {"y": y, "mean": grouped["mean"].flatten(1), "inv_variance": grouped["inv_variance"].flatten(1)}


def groupnorm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv_variance: Tensor, groups: int
) -> Results:
    mean, inv_variance = (statistic.reshape(-1, groups, *[1] * (x.dim() - 1)) for statistic in (mean, inv_variance))
    unit = (x.unflatten(1, (groups, -1)) - mean) * inv_variance
    dx = inv_variance * _projected((dy * _channels(scale, x)).unflatten(1, (groups, -1)), unit, [*_spatial(x), x.dim()])
    return {
        "dx": dx.flatten(1, 2),
        "dscale": (dy * unit.flatten(1, 2)).sum(all_but_channel(x)),
        "dbias": dy.sum(all_but_channel(x)),
    }


def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Results:
    turned, rest = x.tensor_split([2 * cos.shape[-1]], -1)
    u, v = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    y = torch.stack([u * cos - v * sin, v * cos + u * sin], -1 if interleaved else -2).flatten(-2)
    return {"y": torch.cat([y, rest], -1) if rest.shape[-1] else y}


def quantize(
    x: Tensor,
    global_scale: Any = 1,
    *,
    dtype: str,
    block: int | None = None,
    scale_dtype: str = "float32",
    power_of_two: bool = False,
    min_amax: float = 0,
    settled: Tensor | None = None,
) -> Results:
    """Along the last axis. y is divided by the `settled` scale, if there is one."""
    blocks = (x * global_scale).unflatten(-1, (-1, block or x.shape[-1]))
    largest = {"float8_e4m3fn": 448, "float8_e5m2": 57344, "int8": 127, "float4_e2m1fn": 6}[dtype]
    scale = (blocks.abs().amax(-1).clamp(min=min_amax) / largest).float()
    if power_of_two or scale_dtype == "float8_e8m0fnu":
        scale = ((scale.view(torch.int32) + 0x7FFFFF) & 0x7F800000).view(torch.float32).clamp(min=2.0**-127)
    else:
        scale = rounded(scale, scale_dtype).float()
    divisor = (scale if settled is None else settled.float())[..., None]
    return {"y": torch.where(divisor == 0, 0, blocks / divisor).flatten(-2), "scale": scale}


def dropout(x: Tensor, seed: Tensor, offset: Tensor, p: float, settled: Tensor | None = None) -> Results:
    """With PyTorch's own generator, unless the mask is `settled`."""
    y, mask = torch.native_dropout(x, p, True) if settled is None else (x * settled / (1 - p), settled)
    return {"y": y, "mask": mask, "next_offset": offset + 1}


def _sliced(x: Tensor, axis: int, start: int = 0, stop: int | None = None, step: int = 1) -> Any:
    return torch.ops.aten.slice(x, axis, start, stop, step)


def _gathered(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return x.index_select(axis, indices.flatten()).unflatten(axis, indices.shape)


def _single(function: Callable[..., Tensor]) -> Op:
    return lambda *ports, **keys: {"y": function(*ports, **keys)}


FORMULAS: dict[str, Op] = {
    "layernorm": layernorm,
    "layernorm_backward": layernorm_backward,
    "rmsnorm": rmsnorm,
    "rmsnorm_backward": rmsnorm_backward,
    "batchnorm": batchnorm,
    "batchnorm_inference": batchnorm_inference,
    "batchnorm_backward": _channel_backward(all_but_channel),
    "genstats": genstats,
    "bn_finalize": bn_finalize,
    "instancenorm": instancenorm,
    "instancenorm_backward": _channel_backward(_spatial),
    "groupnorm": groupnorm,
    "groupnorm_backward": groupnorm_backward,
    "matmul": _single(lambda a, b, c=None: _affine(a @ b, None, c)),
    "relu_backward": _single(lambda dy, x: torch.ops.aten.threshold_backward(dy, x, 0)),
    "reduce_mean": _single(lambda x, axes, keepdims=True: x.mean(axes, keepdims)),
    "reduce_sum": _single(lambda x, axes, keepdims=True: x.sum(axes, keepdims)),
    "reduce_max": _single(lambda x, axes, keepdims=True: x.amax(axes, keepdims)),
    "max": _single(lambda a, b: a.clamp(min=b)),
    "min": _single(lambda a, b: a.clamp(max=b)),
    "where": _single(lambda condition, a, b: torch.where(condition != 0, a, b)),
    "transpose": _single(lambda x, perm: x.permute(perm)),
    "reshape": _single(lambda x, shape: x.reshape(shape)),
    "slice": _single(_sliced),
    "concat": _single(lambda *parts, axis: torch.cat(parts, axis)),
    "gather": _single(_gathered),
    "scatter": _single(lambda x, indices, values, unique=False: x.index_put((indices,), values.to(x.dtype))),
    "rope": rope,
    "quantize": quantize,
    "dropout": dropout,
    "identity": _single(lambda x: x),
    "div": _single(operator.truediv),
    **{name: _single(getattr(operator, name)) for name in ("add", "sub", "mul", "pow", "neg", *COMPARISONS)},
    **{
        name: _single(getattr(torch, name))
        for name in ("abs", "rsqrt", "sqrt", "reciprocal", "relu", "tanh", "exp", "sigmoid", "sin", "cos")
    },
    **{name: _single(getattr(F, name)) for name in ("gelu", "silu", "hardswish")},
}
