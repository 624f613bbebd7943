"""What the Python package costs on a GPU: `PYTHONPATH=tools python -m peers.from_python`."""

import functools
import statistics
import time
from collections.abc import Callable

import normrun
import normrun.torch
import torch
import torch.nn.functional as F
from torch import Tensor


def median_microseconds(action: Callable[[], object], calls: int, waits: bool) -> float:
    samples = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        if waits:
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(samples)


def time_a_call() -> None:
    plan = normrun.compile("graphs/bench/row_rmsnorm_f16_1x4096.json")
    x, scale = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ([1, 4096], [4096]))
    # Few enough calls that the driver's queue never fills.
    ours = median_microseconds(lambda: plan(x=x, scale=scale), 200, False)
    theirs = median_microseconds(lambda: F.rms_norm(x, [4096], scale), 200, False)
    print(f"host time of a 1x4096 rmsnorm: {ours:.1f} us, and {theirs:.1f} us in PyTorch eager")
    residual, functional = torch.randn_like(x), normrun.torch.functional
    alone = median_microseconds(lambda: functional.rms_norm(x, [4096], scale), 200, False)
    added = median_microseconds(lambda: functional.add_rms_norm(x, residual, scale, 1e-5, inplace=True), 200, False)
    print(f"the same by functional.rms_norm: {alone:.1f} us, and by add_rms_norm in place: {added:.1f} us")


def time_compiled_calls() -> None:
    """Norms of 24 widths, so that Inductor joins none. The two sides take turns."""
    inputs = [torch.randn(4, 512 + 64 * index, device="cuda", dtype=torch.bfloat16) for index in range(24)]

    def norms(xs: list[Tensor]) -> list[Tensor]:
        return [F.layer_norm(x, x.shape[1:]) for x in xs]

    sides = [functools.partial(torch.compile(norms, backend=name), inputs) for name in ("normrun", "inductor")]
    rounds = [[median_microseconds(side, 8, False) / len(inputs) for side in sides] for _ in range(5)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"host time of a compiled layernorm: {ours:.1f} us as a region, and {theirs:.1f} us as a Triton kernel")


def time_both_ways(op: str, x: Tensor, in_torch: Callable[..., Tensor], **keys: int) -> None:
    inputs = {"x": x} | {name: torch.randn(x.shape[1], device="cuda", dtype=x.dtype) for name in ("scale", "bias")}
    graph = normrun.Graph()
    layouts = {name: "contiguous" if tensor.is_contiguous() else "channels_last" for name, tensor in inputs.items()}
    ports = [graph.input(name, tensor.shape, x.dtype, layout=layouts[name]) for name, tensor in inputs.items()]
    graph.output("y", getattr(graph, op)(*ports, **keys).y, x.dtype)
    function, dy = normrun.torch.Function(graph), torch.randn_like(x)
    leaves = [tensor.requires_grad_() for tensor in inputs.values()]
    for depth in (1, 8):
        times = []
        for layer in (lambda x, scale, bias: function(x=x, scale=scale, bias=bias)["y"], in_torch):

            def both_ways(layer: Callable[..., Tensor] = layer, depth: int = depth) -> None:
                y = x
                for _ in range(depth):
                    y = layer(y, *leaves[1:])
                torch.autograd.grad(y, leaves, dy)

            times.append(median_microseconds(both_ways, 20 // depth, True) / depth)
        print(f"{op} {list(x.shape)}, both ways, {depth} deep: {times[0]:.0f} us a layer, {times[1]:.0f} in eager")


def time_autograd_itself() -> None:
    class Nothing(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, dy: dy)

    x = torch.ones(1, device="cuda", requires_grad=True)
    floor = median_microseconds(lambda: torch.autograd.grad(Nothing.apply(x), x, x), 20, True)
    print(f"an autograd function in Python that does nothing, both ways: {floor:.0f} us")


if __name__ == "__main__":
    time_a_call()
    time_compiled_calls()
    time_autograd_itself()
    rows = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)
    time_both_ways("layernorm", rows, lambda x, scale, bias: F.layer_norm(x, [4096], scale, bias))
    planes = torch.randn(16, 320, 64, 64, device="cuda", dtype=torch.float16).to(memory_format=torch.channels_last)
    time_both_ways("groupnorm", planes, lambda x, scale, bias: F.group_norm(x, 32, scale, bias), groups=32)
