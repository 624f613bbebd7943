"""Tells when PyTorch is doing more than computing, so that a tensor's memory may not simply be read.

PyTorch has no public way to ask most of this.
"""

import torch
from torch.autograd import forward_ad

#: A subclass may have no memory, or expect to see each op.
PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter))

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
#: Of a gradient under `is_grads_batched`.
is_batched = torch._C._functorch.is_legacy_batchedtensor
_is_func_active = torch._C._are_functorch_transforms_active
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing


def is_transforming() -> bool:
    """Under forward-mode differentiation or `torch.func`, whose `functionalize` alone needs an operator."""
    if not _is_func_active():
        return bool(forward_ad._current_level >= 0)
    return bool(torch._C._functorch.peek_interpreter_stack().key() != torch._C._functorch.TransformType.Functionalize)


def is_intercepting() -> bool:
    """Under a transform, a tracer such as `make_fx` or `torch.jit.trace`, or fake tensors."""
    return bool(_count_dispatch_modes() or _is_func_active() or _is_jit_tracing() or forward_ad._current_level >= 0)
