"""The norm layers in PyTorch's own ops: for calls that normrun cannot serve, and to learn what a result looks like."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._activations import Activation
from .._translation.strides import Order, order_of
from .norm_graphs import ROW_NORMS


def norm_in_torch(
    op: str, sizes: Any, groups: int, x: Tensor, scale: Any, bias: Any, epsilon: Any, running: Any, momentum: Any = 0.0
) -> Tensor:
    mean, variance = running or (None, None)
    if op == "layernorm":
        return functional.layer_norm(x, sizes, scale, bias, epsilon)
    if op == "rmsnorm":
        return functional.rms_norm(x, sizes, scale, epsilon)
    if op == "groupnorm":
        return functional.group_norm(x, groups, scale, bias, epsilon)
    if op.startswith("instancenorm"):
        return functional.instance_norm(x, mean, variance, scale, bias, op == "instancenorm", momentum, epsilon)
    return functional.batch_norm(x, mean, variance, scale, bias, op == "batchnorm", momentum, epsilon)


def finish_in_torch(y: Tensor, residual: Tensor | None, activation: Activation | None) -> Tensor:
    y = y if residual is None else y + residual
    return y if activation is None else activation.in_torch(y)


def probe_result(
    op: str, normalized_rank: int, x_dtype: torch.dtype, order: Order, device: torch.device, dtypes: tuple[Any, ...]
) -> tuple[torch.dtype, Order]:
    """The dtype and the order of axes of PyTorch's result. Both depend on the version, the device and autocast.

    `dtypes` are those of the scale, the bias and the running statistics. It raises if PyTorch refuses them.
    """
    sizes = (2,) * (normalized_rank if op in ROW_NORMS else 1)
    x = torch.empty_permuted((2,) * len(order), order, dtype=x_dtype, device=device).fill_(1)
    scale, bias, mean, variance = (
        dtype and torch.ones(sizes, dtype=dtype, device=device) for dtype in (*dtypes, dtypes[-1])
    )
    y = norm_in_torch(op, sizes, 1, x, scale, bias, 1e-5, (mean, variance))
    return y.dtype, order_of(y)


def default_epsilon(dtype: torch.dtype, device: torch.device) -> float:
    """What `eps=None` means to rms_norm: the epsilon of a 16-bit dtype in some versions, and of float32 in others."""
    own = float(torch.finfo(dtype).eps)
    if dtype.itemsize > 2:
        return own
    x = torch.full((1, 8), 2**-7, dtype=dtype, device=device)
    is_own = torch.equal(functional.rms_norm(x, [8]), functional.rms_norm(x, [8], eps=own))
    return own if is_own else float(torch.finfo(torch.float32).eps)
