"""Recognizes timm's layers, without importing timm."""

import inspect
import sys
from typing import Any


def has_timms_forward(layer: Any) -> bool:
    """Whether the class computes `act(drop(norm(x)))` with timm's own code, also after `accelerate`."""
    timm = sys.modules.get("timm.layers")
    names = "BatchNormAct2d", "SyncBatchNormAct", "GroupNormAct", "GroupNorm1Act"
    known = [getattr(timm, name, None) for name in names]
    return any(other and inspect.unwrap(layer.forward) is other.forward for other in known)
