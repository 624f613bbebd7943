"""Tells when PyTorch is doing more than computing, so that a tensor's memory may not simply be read."""

import torch

from .._private import (
    count_dispatch_modes,
    has_saved_tensor_hooks,
    is_forward_mode_active,
    is_func_active,
    is_functionalizing,
    is_jit_tracing,
)
from .checkpoints import as_in_forward_pass

#: A subclass may have no memory, or expect to see each op.
PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))


def is_transforming() -> bool:
    """Under forward-mode differentiation or `torch.func`, whose `functionalize` alone needs an operator."""
    return not is_functionalizing() if is_func_active() else is_forward_mode_active()


def is_intercepting() -> bool:
    """Under a transform, a tracer such as `make_fx` or `torch.jit.trace`, or a dispatch mode such as a FLOP counter."""
    has_modes = count_dispatch_modes() > 0
    if has_saved_tensor_hooks() and torch.is_grad_enabled():
        # A mode may cover only one of a checkpoint's two runs. Both must take the same way, to save the same tensors.
        has_modes = as_in_forward_pass(has_modes)
    return bool(has_modes or is_func_active() or is_jit_tracing() or is_forward_mode_active())
