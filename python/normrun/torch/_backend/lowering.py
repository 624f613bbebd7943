"""Tells Inductor how its code calls a region.

Python code calls it directly, since PyTorch's dispatcher takes longer than a launch. C++ code calls the operator.
"""

from typing import Any

import torch

from ... import _core
from .._function.operators import region
from .._function.step import step_of_region
from .._private import (
    empty_strided_cpu,
    empty_strided_cuda,
    extern_kernels,
    fallback_handler,
    is_writing_cpp_wrapper,
    register_lowering,
    rename_python_call,
)


def _direct_call() -> Any:
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    # PyTorch 2.10 may have an earlier form of this interface of DLPack's.
    if not _core.is_exchange_interface(exchange):
        return region
    profiler = torch.autograd.profiler
    return _core.DirectRegions(exchange, torch, empty_strided_cpu, empty_strided_cuda, profiler, region).call


def _lower(handle: str, tensors: list[Any], sizes: list[Any]) -> Any:
    if not is_writing_cpp_wrapper():
        results = fallback_handler(region)(handle, tensors, sizes)
        rename_python_call(results, "extern_kernels.normrun_region")
        return results
    # PyTorch 2.11's AOTInductor passes None for an empty list.
    arguments = handle, tensors, sizes or [0]
    if len(step_of_region(handle).outputs) == 1:
        return [fallback_handler(torch.ops.normrun.region.single)(*arguments)]
    return fallback_handler(region)(*arguments)


extern_kernels.normrun_region = _direct_call()
register_lowering(region, type_promotion_kind=None)(_lower)
