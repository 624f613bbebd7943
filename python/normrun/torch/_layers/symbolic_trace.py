"""Keeps a layer whole under `torch.fx.symbolic_trace`, which does so itself only for the layers of `torch.nn`.

A trace of a layer's code would hold on to its present `training`, and `eval()` would no longer reach it.
"""

from typing import Any

import torch
from torch.fx import Proxy, Tracer

from .._private import has_hooks


def is_in_trace(layer: torch.nn.Module, x: Any) -> bool:
    """Whether the layer is being called inside a model that is traced."""
    return isinstance(x, Proxy) and isinstance(x.tracer, Tracer) and x.tracer.root is not layer


def record_call(layer: torch.nn.Module, x: Any, residual: Any = None) -> Any:
    path, inputs = x.tracer.path_of_module(layer), (x,) if residual is None else (x, residual)
    # The tracer has already recorded what the hooks do, so they must not run again.
    if has_hooks(layer):
        return x.tracer.create_proxy("get_attr", path, (), {}).forward(*inputs)
    return x.tracer.create_proxy("call_module", path, inputs, {})
