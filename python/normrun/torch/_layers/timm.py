"""Recognizes timm's layers, without importing timm."""

import inspect
import sys
from typing import Any


def _has_forward_of(layer: Any, names: tuple[str, ...]) -> bool:
    """Whether the class runs the code of one of these classes of timm's, also after `accelerate`."""
    known = [getattr(sys.modules.get("timm.layers"), name, None) for name in names]
    return any(other and inspect.unwrap(layer.forward) is other.forward for other in known)


def has_timms_forward(layer: Any) -> bool:
    """Whether the class computes `act(drop(norm(x)))`."""
    return _has_forward_of(layer, ("BatchNormAct2d", "SyncBatchNormAct", "GroupNormAct", "GroupNorm1Act"))


def is_timms_layer_norm(layer: Any) -> bool:
    """Whether the class is PyTorch's LayerNorm but for timm's option `_fast_norm`."""
    return _has_forward_of(layer, ("LayerNorm",))
