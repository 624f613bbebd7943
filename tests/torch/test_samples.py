"""PyTorch's own sample inputs for its norms, from its OpInfo and ModuleInfo tables."""

import pytest
import torch
from normrun.torch import functional, nn
from support import DEVICE, assert_same
from torch.autograd import gradcheck, gradgradcheck
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

FUNCTIONS = [name for name in functional.__all__ if hasattr(torch.nn.functional, name)]
#: A sample with more values has its derivatives checked along random directions.
MOST_FOR_A_JACOBIAN = 30


def copied(arguments):
    return tree_map_only(torch.Tensor, lambda one: one.detach().clone().requires_grad_(one.requires_grad), arguments)


def outcome(run, arguments, sources):
    y = run(*arguments[0], **arguments[1])
    seed = torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(1)).to(y.device)
    return y, torch.autograd.grad(y, sources, seed, allow_unused=True), arguments


def differentiable(arguments):
    return [leaf for leaf in tree_flatten(arguments)[0] if isinstance(leaf, torch.Tensor) and leaf.requires_grad]


def check_derivatives(run, arguments):
    leaves, structure = tree_flatten(arguments)

    def of_leaves(*given):
        positional, named = tree_unflatten(list(given), structure)
        return run(*positional, **named)

    is_large = sum(tensor.numel() for tensor in differentiable(arguments)) > MOST_FOR_A_JACOBIAN
    assert gradcheck(of_leaves, leaves, fast_mode=is_large, check_batched_grad=True)
    assert gradgradcheck(of_leaves, leaves, fast_mode=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_op_info(name):
    info = next(info for info in op_db if info.name == "nn.functional." + name and not info.variant_test_name)
    served = 0
    for sample in info.sample_inputs(DEVICE, torch.float64, requires_grad=True):
        ours, theirs = (copied(((sample.input, *sample.args), sample.kwargs)) for _ in range(2))
        got = outcome(getattr(functional, name), ours, differentiable(ours))
        assert_same(got, outcome(getattr(torch.nn.functional, name), theirs, differentiable(theirs)))
        if type(got[0].grad_fn).__name__ == "_NormBackward":
            served += 1
            check_derivatives(getattr(functional, name), ours)
    assert served >= 4


@pytest.mark.parametrize("name", [name for name in nn.__all__ if name not in ("functional", "SyncBatchNorm")])
@pytest.mark.parametrize("is_training", [True, False])
def test_module_info(name, is_training):
    info = next(info for info in module_db if info.module_cls is getattr(torch.nn, name))
    served = 0
    for sample in info.module_inputs_func(info, DEVICE, torch.float64, requires_grad=True, training=is_training):
        built, given = sample.constructor_input, (sample.forward_input.args, sample.forward_input.kwargs)
        ours, theirs = (getattr(lib, name)(*built.args, **built.kwargs) for lib in (nn, torch.nn))
        results = []
        for module in ours, theirs:
            module.to(DEVICE, torch.float64).train(is_training)
            arguments = copied(given)
            sources = [*differentiable(arguments), *module.parameters()]
            results.append((outcome(module, arguments, sources), module.state_dict()))
        assert_same(*results)
        if "_NormBackward" in str((results[0][0][0].grad_fn, results[0][0][0].grad_fn.next_functions)):
            served += 1
            check_derivatives(ours, copied(given))
    assert served >= 2
