"""Random small models under the backend, against eager PyTorch.

NORMRUN_FIRST_SEED and NORMRUN_SEEDS choose the models. Each is a test of its own, so pytest-xdist shares them out.
"""

import copy
import os

import pytest
import torch
from random_models import random_case
from support import channels_last, draw, shuffled

FIRST_SEED = int(os.environ.get("NORMRUN_FIRST_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("NORMRUN_SEEDS", 4)))
#: As parts of a tensor's largest magnitude, or of 1 if that is larger.
TOLERANCES = {torch.float32: 3e-4, torch.float64: 1e-9}


def draw_input(case, sizes):
    batch, *others = sizes
    if len(others) == 1:
        return draw(batch, *others, case.channels, dtype=case.dtype)
    x = draw(batch, case.channels, *others, dtype=case.dtype)
    return channels_last(x) if case.input_is_channels_last else x


def layout_of(tensor, others):
    """Its strides, and which of the other tensors it first shares memory with, at what distance.

    Of a lone view with gaps, torch.compile keeps only the order of the axes, so it counts as a dense tensor.
    """
    shared = [
        (index, tensor.storage_offset() - other.storage_offset())
        for index, other in enumerate(others)
        if other.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
    ]
    steps = (tensor if shared else torch.empty_like(tensor)).stride()
    return [step for step, size in zip(steps, tensor.shape, strict=True) if size > 1], shared[:1]


def observe(case, model, run, x):
    """All that a program can see of one call, by name."""
    x = x.clone().requires_grad_(case.input_has_gradient)
    for axis in case.marked_axes:
        torch._dynamo.maybe_mark_dynamic(x, axis)
    with {"grad": torch.enable_grad, "no_grad": torch.no_grad, "inference_mode": torch.inference_mode}[case.mode]():
        results = run(x)
    seen = {}
    for index, result in enumerate(results):
        seen[f"result {index}"] = result.detach().clone()
        others = [x, *results[:index], *results[index + 1 :]]
        seen[f"strides of result {index}"], seen[f"memory of result {index}"] = layout_of(result, others)
    if differentiable := [result for result in results if result.requires_grad and case.mode == "grad"]:
        sources = {name: tensor for name, tensor in (("x", x), *model.named_parameters()) if tensor.requires_grad}
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(result.shape, generator=generator).to(result) for result in differentiable]
        gradients = torch.autograd.grad(differentiable, list(sources.values()), seeds, materialize_grads=True)
        # The gradient of a bias before a norm is a sum that cancels, so it is measured by its weight's.
        for name, gradient in zip(sources, gradients, strict=True):
            layer = f"gradients of {name.partition('.')[0]}"
            seen[layer] = torch.cat([seen[layer], gradient.flatten()]) if layer in seen else gradient.flatten()
    return seen | {name: tensor.detach().clone() for name, tensor in (("x", x), *model.named_buffers())}


def difference(got, wanted, tolerance):
    """None if they are the same."""
    if not isinstance(wanted, torch.Tensor) or not isinstance(got, torch.Tensor):
        return None if type(got) is type(wanted) and got == wanted else f"{got}, and eager has {wanted}"
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"{got.dtype} {list(got.shape)}, and eager has {wanted.dtype} {list(wanted.shape)}"
    distance = float((got - wanted).abs().max() / wanted.abs().max().clamp(min=1))
    return None if distance <= tolerance else f"off by {distance:.2g}"


def differences_from_eager(case, backend):
    """By the call and the name of what differs."""
    torch.manual_seed(0)
    torch.compiler.reset()
    model = shuffled(case.model().to(case.dtype)).train(case.is_training)
    model = model.to(memory_format=torch.channels_last) if case.weights_are_channels_last else model
    eager, compiled, differences = copy.deepcopy(model), torch.compile(model, backend=backend, fullgraph=True), {}
    for call, sizes in enumerate(case.sizes):
        x = draw_input(case, sizes)
        wanted = observe(case, eager, eager, x)
        try:
            got = observe(case, model, compiled, x)
        except Exception as error:
            return differences | {(call, type(error).__name__): str(error)}
        for name in wanted.keys() | got.keys():
            if found := difference(got.get(name), wanted.get(name), TOLERANCES[case.dtype]):
                differences[call, name] = found
    return differences


@pytest.fixture(autouse=True)
def quick_and_uncached_compiler():
    """A cached graph would not meet the pass, and small kernels are not worth tuning."""
    options = {"fx_graph_cache": False, "triton.autotune_pointwise": False, "compile_threads": 1}
    with torch._inductor.config.patch(options), torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_is_the_same_as_in_eager(seed, core_decides, caplog):
    case = random_case(seed)
    core_decides(takes_all=case.takes_all)
    differences = differences_from_eager(case, "normrun")
    assert not [record for record in caplog.records if record.name == "normrun" and record.exc_info], str(case)
    if differences:
        # The backend can be no closer to eager than Inductor is, whose strides come from a trace.
        inductors = differences_from_eager(case, "inductor")
        own = {place: found for place, found in sorted(differences.items()) if place not in inductors}
        assert not own, f"{own}\n{case}"
        pytest.xfail(f"plain Inductor differs from eager too: {sorted({name for _, name in differences})}")
