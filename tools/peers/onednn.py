"""oneDNN as a peer, through its C API. NORMRUN_ONEDNN names libdnnl.so where it is not on the loader's path."""

import ctypes
import functools
import os
from ctypes import c_float, c_int, c_int64, c_uint, c_void_p
from typing import Any

import torch
from torch import Tensor

from .storage import draw_inputs
from .subject import NoFigure, Step, Subject, Tensors

# The numbers are those of dnnl_types.h.
_DTYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3}
_CPU, _IN_ORDER, _FORWARD_TRAINING, _BACKWARD, _SCALE_AND_SHIFT = 1, 1, 64, 128, 6
_ARGUMENTS = {
    "x": 1,
    "y": 17,
    "mean": 49,
    "variance": 50,
    "scale": 51,
    "bias": 52,
    "dx": 129,
    "dy": 145,
    "dscale": 255,
    "dbias": 256,
}
_FAMILIES = {"layernorm": "layer", "batchnorm": "batch", "groupnorm": "group", "instancenorm": "group"}


class _Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("NORMRUN_ONEDNN", "libdnnl.so.3"))


def _create(function: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    if status := getattr(_library(), "dnnl_" + function)(ctypes.byref(handle), *arguments):
        raise NoFigure(f"{function} gave status {status}")
    return handle


def _describe(tensor: Tensor) -> c_void_p:
    shape, strides = ((c_int64 * 12)(*sizes) for sizes in (tensor.shape, tensor.stride()))
    return _create("memory_desc_create_with_strides", tensor.dim(), shape, _DTYPES[tensor.dtype], strides)


def onednn(subject: Subject) -> list[Step]:
    """Times the graph's norm alone, with float32 parameters as oneDNN wants them, and outputs that it uses again."""
    node = subject.nodes[0]
    family = _FAMILIES.get(node.op.removesuffix("_backward"))
    if family is None or len(subject.nodes) > 1:
        raise NoFigure("it is not one layernorm, batchnorm or groupnorm")
    x = draw_inputs(subject)["x"]
    is_backward = node.op.endswith("_backward")
    groups = node.attributes.get("groups", x.shape[1])
    engine = _create("engine_create", _CPU, ctypes.c_size_t(0))
    stream = _create("stream_create", engine, c_uint(_IN_ORDER))
    data = _describe(x)
    extra: list[Any] = [None] if family == "layer" else [c_int64(groups)] if family == "group" else []
    epsilon = [] if is_backward and family == "layer" else [c_float(1e-5)]
    name = f"{family}_normalization_%s_primitive_desc_create"
    design = _create(
        name % "forward", engine, _FORWARD_TRAINING, data, data, *extra, c_float(1e-5), _SCALE_AND_SHIFT, None
    )
    if is_backward:
        design = _create(
            name % "backward", engine, _BACKWARD, data, data, data, *extra, *epsilon, _SCALE_AND_SHIFT, design, None
        )
    primitive = _create("primitive_create", design)
    statistics = {"layer": x.shape[:1], "batch": x.shape[1:2], "group": (x.shape[0], groups)}[family]
    bound: dict[int, tuple[Tensors, Any]] = {}

    def bind(inputs: Tensors) -> tuple[Tensors, Any]:
        tensors = {role: torch.ones(statistics) for role in ("mean", "variance")}
        tensors |= {
            role: torch.ones(x.shape[1]) for role in ("scale", "bias", "dscale", "dbias")[: 4 if is_backward else 2]
        }
        tensors |= {role: inputs[role] for role in ("x", "dy") if role in inputs} | {
            "dx" if is_backward else "y": torch.zeros_like(x)
        }
        memories = [
            _Argument(
                _ARGUMENTS[role], _create("memory_create", _describe(tensor), engine, c_void_p(tensor.data_ptr()))
            )
            for role, tensor in tensors.items()
        ]
        return tensors, (_Argument * len(memories))(*memories)

    def step(inputs: Tensors) -> None:
        if inputs["x"].data_ptr() not in bound:
            bound[inputs["x"].data_ptr()] = bind(inputs)
        arguments = bound[inputs["x"].data_ptr()][1]
        if status := _library().dnnl_primitive_execute(primitive, stream, len(arguments), arguments):
            raise NoFigure(f"execute gave status {status}")

    return [step]
