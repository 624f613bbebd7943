"""The norms of `torch.nn.functional`, with the same arguments and results, on normrun's kernels.

Each also takes a `residual` and an `activation`, and then gives `activation(norm(input) + residual)`. A call that
normrun cannot serve, as on a tensor subclass or under a tracer, runs PyTorch's own op.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInput
from ._activations import ActivationLike, as_activation
from ._function.ranks import group_of_several, name_of_group
from ._layers.norm_reference import finish_in_torch, norm_in_torch
from ._layers.norms import is_servable, normalize

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
    "sync_batch_norm",
]

_SHAPES = frozenset((tuple, list, torch.Size))


def _row_norm(op: str, x: Tensor, shape: Any, weight: Any, bias: Any, eps: Any, residual: Any, activation: Any) -> Any:
    activation = None if activation is None else as_activation(activation)
    if is_servable(x, weight, bias, residual, None) and type(shape) in _SHAPES:
        y = normalize(op, tuple(shape), 0, x, weight, bias, eps, residual, activation)
        if y is not None:
            return y
    return finish_in_torch(norm_in_torch(op, shape, 0, x, weight, bias, eps, None), residual, activation)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
) -> Tensor:
    return _row_norm("layernorm", input, normalized_shape, weight, bias, eps, residual, activation)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
) -> Tensor:
    return _row_norm("rmsnorm", input, normalized_shape, weight, None, eps, residual, activation)


def _add_norm(op: str, x: Tensor, residual: Tensor, weight: Any, bias: Any, eps: Any, in_place: bool) -> Any:
    sizes = x.shape[-1:] if weight is None else weight.shape
    if is_servable(x, weight, bias, residual, None):
        results = normalize(op, sizes, 0, x, weight, bias, eps, residual, None, adds_first=True, in_place=in_place)
        if results is not None:
            return results
    total = x + residual
    y = norm_in_torch(op, sizes, 0, total, weight, bias, eps, None)
    return (x.copy_(y), residual.copy_(total)) if in_place else (y, total)


def add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor | None = None, eps: float | None = None, *, inplace: bool = False
) -> tuple[Tensor, Tensor]:
    """Gives `rms_norm(input + residual)` and that sum, over the axes of `weight` or else the last.

    With `inplace`, they are written over `input` and `residual`.
    """
    results: tuple[Tensor, Tensor] = _add_norm("rmsnorm", input, residual, weight, None, eps, inplace)
    return results


def add_layer_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    inplace: bool = False,
) -> tuple[Tensor, Tensor]:
    """As `add_rms_norm`, for layernorm."""
    results: tuple[Tensor, Tensor] = _add_norm("layernorm", input, residual, weight, bias, eps, inplace)
    return results


def _channel_norm(
    op: str,
    groups: int,
    x: Tensor,
    weight: Any,
    bias: Any,
    eps: float,
    residual: Any,
    activation: Any,
    running: Any = None,
    momentum: float = 0.0,
    keep_layout: bool = False,
) -> Tensor:
    activation = None if activation is None else as_activation(activation)
    if running is not None and running[0] is None and running[1] is None:
        running = None
    if is_servable(x, weight, bias, residual, running) and x.dim() >= 2 and eps > 0 and momentum is not None:
        shape = x.shape
        # PyTorch has its own rules for a norm of fewer than two values.
        slabs = {"groupnorm": shape[0] * groups, "instancenorm": shape[0] * shape[1], "batchnorm": shape[1]}.get(op, 0)
        if x.numel() > slabs:
            sizes = (shape[1],)
            y = normalize(op, sizes, groups, x, weight, bias, eps, residual, activation, running, momentum, keep_layout)
            if y is not None:
                return y
    y = norm_in_torch(op, None, groups, x, weight, bias, eps, running, momentum)
    return finish_in_torch(y, residual, activation)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
    keep_layout: bool = False,
) -> Tensor:
    """With `keep_layout`, a channels-last input gives a channels-last result even where PyTorch's is contiguous."""
    return _channel_norm("groupnorm", num_groups, input, weight, bias, eps, residual, activation, None, 0, keep_layout)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
    keep_layout: bool = False,
) -> Tensor:
    """`keep_layout` is as for `group_norm`."""
    op, running = "instancenorm" if use_input_stats else "instancenorm_inference", (running_mean, running_var)
    return _channel_norm(op, 0, input, weight, bias, eps, residual, activation, running, momentum, keep_layout)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
) -> Tensor:
    op, running = "batchnorm" if training else "batchnorm_inference", (running_mean, running_var)
    return _channel_norm(op, 0, input, weight, bias, eps, residual, activation, running, momentum)


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    process_group: "torch.distributed.ProcessGroup | None" = None,
    *,
    residual: Tensor | None = None,
    activation: ActivationLike = None,
) -> Tensor:
    """`batch_norm` in training, with the statistics of all ranks of the group. A rank's batch may be empty."""
    group = name_of_group(process_group)
    if group_of_several(group) is None:
        arguments = input, running_mean, running_var, weight, bias, True, momentum, eps
        return batch_norm(*arguments, residual=residual, activation=activation)
    running = None if running_mean is None and running_var is None else (running_mean, running_var)
    y = None
    if is_servable(input, weight, bias, residual, running) and input.dim() >= 2:
        sizes, fused = (input.shape[1],), as_activation(activation)
        y = normalize("batchnorm", sizes, 0, input, weight, bias, eps, residual, fused, running, momentum, sync=group)
    if y is None:
        raise BadInput(
            "sync_batch_norm: it takes ordinary tensors that batch_norm accepts, outside tracers and transforms"
        )
    return y
