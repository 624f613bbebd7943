"""One model in one way, in a process of its own."""

import contextlib
import dataclasses
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .timing import measure
from .zoo import make_workload

WAYS = "float32", "eager", "inductor", "normrun", "layers", "layers_keeping_layout"
_COMPILERS = "inductor", "normrun"
#: Enough of a result or a gradient for its distance from another.
_SAMPLE = 1 << 20


@dataclasses.dataclass(frozen=True)
class Job:
    model: str
    way: str
    device: str
    regions: Path | None
    updates: bool
    compile_limit_s: float
    #: Held while the GPU is timed. Each job waits at the barrier before its turn, and again after it.
    gpu: "threading.Lock"
    barrier: threading.Barrier


def _wrapped(model: torch.nn.Module, way: str) -> Any:
    if way.startswith("layers"):
        import normrun.torch

        normrun.torch.accelerate(model, keep_layout=way == "layers_keeping_layout")
    return torch.compile(model, backend=way) if way in _COMPILERS else model


def _updater(model: torch.nn.Module, way: str) -> Callable[[], object]:
    """Clipping and AdamW, in PyTorch's fastest form or in normrun's."""
    parameters = list(model.parameters())
    if way == "normrun" or way.startswith("layers"):
        from normrun.torch import optim

        return optim.AdamW(parameters, 1e-5, max_grad_norm=1.0).step
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True, capturable=True)
    return lambda: (torch.nn.utils.clip_grad_norm_(parameters, 1.0), optimizer.step())


@contextlib.contextmanager
def _lock_once_compiled(gpu: "threading.Lock") -> Iterator[None]:
    """Compiles both passes beside the other jobs, and takes the lock when the first of them is about to run."""
    from torch._inductor.output_code import CompiledFxGraph

    torch._inductor.config.compile_threads = 1
    torch._functorch.config.force_non_lazy_backward_lowering = True
    call = CompiledFxGraph.__call__
    with contextlib.ExitStack() as held:

        def lock_and_call(*arguments: Any) -> Any:
            CompiledFxGraph.__call__ = call
            held.enter_context(gpu)
            return call(*arguments)

        CompiledFxGraph.__call__ = lock_and_call
        yield


def _prepare(job: Job) -> tuple[Callable[[], object], dict[str, Any]]:
    """The step, and what its first run gave."""
    model, inputs, trains = make_workload(job.model, job.device == "cpu")
    if job.way == "float32":
        torch.backends.cudnn.allow_tf32 = False
        model, inputs = model.float(), [one.float() if one.is_floating_point() else one for one in inputs]
    model, inputs = model.to(job.device).train(trains), [one.to(job.device) for one in inputs]
    autocasts = job.device != "cpu" and job.way != "float32" and next(model.parameters()).dtype == torch.float32
    run = _wrapped(model, job.way)
    seeds: list[Tensor] = []

    @contextlib.contextmanager
    def modes() -> Iterator[None]:
        # A CUDA graph cannot capture autocast's cache.
        with torch.set_grad_enabled(trains), torch.autocast(job.device, torch.bfloat16, autocasts, cache_enabled=False):
            yield

    def passes() -> Tensor:
        model.zero_grad()
        with modes():
            result = run(*inputs)
        result = result if isinstance(result, Tensor) else result[0]
        if trains and not seeds:
            drawn = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
            seeds.append((drawn if result.dim() else torch.ones(())).to(result))
        if trains:
            result.backward(seeds[0])
        return result.detach()

    # Steps go one at a time: they take much memory, and Inductor chooses among its kernels by timing them.
    with _lock_once_compiled(job.gpu) if job.way in _COMPILERS else job.gpu:
        start = time.perf_counter()
        first: dict[str, Any] = {"result": passes().flatten()[:_SAMPLE].float().cpu().numpy()}
        first["first_step_s"] = time.perf_counter() - start
        torch.cuda.empty_cache()
    if trains:
        gradients = [one.grad.flatten()[:_SAMPLE].float() for one in model.parameters() if one.grad is not None]
        first["gradients"] = torch.cat(gradients).cpu().numpy()
    if job.regions and job.way == "normrun":
        import normrun.torch

        with modes():
            explanation = normrun.torch.explain(model, *inputs)
        explanation.save(job.regions / job.model)
        (job.regions / f"{job.model}.txt").write_text(f"{explanation}\n")
    if not (trains and job.updates and job.device != "cpu"):
        return passes, first
    # The optimizer's states are made here, so that they do not count as a step's memory.
    with job.gpu:
        (update := _updater(model, job.way))()
    return lambda: (passes(), update()), first


def work(job: Job) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    step = None
    try:
        step, figures = _prepare(job)
        step = None if job.way == "float32" or job.device == "cpu" else step
        torch.cuda.empty_cache()
        print(f"{job.model} {job.way}: ready after {figures['first_step_s']:.0f} s", flush=True)
    except Exception:
        figures["failure"] = traceback.format_exc()
    with contextlib.suppress(threading.BrokenBarrierError):
        job.barrier.wait(job.compile_limit_s)
    figures["disturbed"] = job.barrier.broken
    try:
        with job.gpu:
            if step:
                figures |= measure(step)
                print(f"{job.model} {job.way}: {figures['gpu']:.2f} ms, {figures['wall']:.2f} by the clock", flush=True)
            step = None
            torch.cuda.empty_cache()
    except Exception:
        figures["failure"] = traceback.format_exc()
    # A process that ends would disturb the timing of the others.
    with contextlib.suppress(threading.BrokenBarrierError):
        job.barrier.wait()
    return figures
