"""Times a step on a GPU, in milliseconds."""

import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

_LIBRARY_KERNEL = re.compile(r"gemm|cutlass|cudnn|xmma|nvjet|conv|flash|fmha|attention|[wd]grad|sm\d\d_|splitK", re.I)
_OTHER_KERNEL = re.compile(r"^triton|^normrun|batch_?norm|bn_", re.I)


def _median(step: Callable[[], object], samples: int = 5, steps: int = 3) -> float:
    seconds = []
    for _ in range(samples):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds) / steps


def _kernels(step: Callable[[], object]) -> list[dict[str, Any]]:
    """The longest first."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    return [
        {"name": event.key[:120], "calls": event.count, "ms": event.device_time_total / 1e3}
        for event in events
        if event.device_time_total
    ]


def measure(step: Callable[[], object]) -> dict[str, Any]:
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    figures: dict[str, Any] = {"wall": _median(step)}
    figures["peak_mib"] = (torch.cuda.max_memory_allocated() - held) / 2**20
    figures["kernels"] = _kernels(step)
    figures["library"] = sum(
        kernel["ms"]
        for kernel in figures["kernels"]
        if _LIBRARY_KERNEL.search(kernel["name"]) and not _OTHER_KERNEL.search(kernel["name"])
    )
    figures["others"] = sum(kernel["ms"] for kernel in figures["kernels"]) - figures["library"]
    torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return figures | {"gpu": _median(graph.replay)}
