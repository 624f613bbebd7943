"""Packed dtypes, blocked scales and updated caches, eagerly and under torch.compile."""

import normrun
import pytest
import torch
from narrow import bits_of, dequantized
from normrun.torch import Function
from support import DEVICE, draw

pytestmark = pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])


def compiled(function, backend):
    return torch.compile(function, fullgraph=True, backend=backend, dynamic=True) if backend else function


def test_narrow_tensors_pass_from_one_function_to_the_next(backend):
    first, second = normrun.Graph(), normrun.Graph()
    x = first.input("x", [first.symbol("rows", 1), 96], "float32")
    q, scale = first.quantize(x, dtype="float4_e2m1fn", block=32, scale_dtype="float8_e8m0fnu")
    first.output("q", q, torch.float4_e2m1fn_x2)
    first.output("scale", scale, torch.float8_e8m0fnu, layout="blocked_128x4")
    first.output("sign", first.gt(x, 0), "bit")
    first.output("columns", first.slice(x, axis=1, stop=2), "float32", strides=[1, {"round_up": "rows", "multiple": 4}])
    q = second.input("q", [second.symbol("rows", 1), 96], "float4_e2m1fn")
    scale = second.input("scale", ["rows", 3], "float8_e8m0fnu", layout="blocked_128x4")
    second.output("y", second.dequantize(q, scale), "float32")
    quantize, dequantize = Function(first), Function(second)

    def both(x):
        results = quantize(x=x)
        return results | dequantize(q=results["q"], scale=results["scale"])

    for rows, padded_rows, pitch in (5, 128, 8), (130, 256, 132):
        results = compiled(both, backend)(x := draw(rows, 96))
        assert (results["scale"].shape, results["columns"].stride()) == ((padded_rows, 4), (1, pitch))
        assert torch.equal(results["y"], dequantized(results["q"], results["scale"], 32))
        assert (results["y"] - x).norm() < 0.2 * x.norm()
        assert torch.equal(bits_of(results["sign"]), x > 0)
        assert torch.equal(results["columns"], x[:, :2])


def test_a_cache_is_updated_without_a_copy(backend):
    graph = normrun.Graph()
    cache, slots = graph.input("cache", [1000, 8], "float32"), graph.input("slots", [3], "int64")
    y = graph.relu(graph.input("x", [3, 8], "float32"))
    graph.output("y", y, "float32")
    graph.output("next", graph.scatter(cache, slots, y), "float32", updates=cache)
    function = Function(graph)
    run = compiled(lambda x, slots, cache: function(x=x, slots=slots, cache=cache)["y"], backend)
    x, cache, slots = draw(3, 8), draw(1000, 8), torch.tensor([7, -1, 999], device=DEVICE)
    run(x, slots, cache.clone())
    wanted = cache.clone()
    wanted[[7, 999]] = x[::2].relu()
    with torch.profiler.profile(record_shapes=True) as profile:
        assert torch.equal(run(x, slots, cache), x.relu())
    assert torch.equal(cache, wanted)
    copies = [event for event in profile.events() if "copy" in event.name and [1000, 8] in event.input_shapes]
    assert not copies or backend == "aot_eager"  # It alone does not undo functionalization.


def test_dropout_has_the_gradient_of_its_own_mask(backend):
    graph = normrun.Graph()
    seed, offset = (graph.input(name, [1], "int64") for name in ("seed", "offset"))
    y, _, next_offset = graph.dropout(graph.input("x", [40, 8], "float32"), seed, offset, p=0.5)
    graph.output("y", y, "float32")
    graph.output("next_offset", next_offset, "int64", updates=offset)
    function, x = compiled(Function(graph), backend), draw(40, 8, grad=True)
    state = {name: torch.tensor([2**40 + 1], device=DEVICE) for name in ("seed", "offset")}
    results = [function(x=x, **state)["y"] for _ in range(2)]
    assert state["offset"] == 2**40 + 3
    assert not torch.equal(*results)
    for y in results:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2.0 * (y != 0))
