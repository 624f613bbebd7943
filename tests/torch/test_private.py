"""What normrun uses of PyTorch's private parts is still there, and still means the same."""

import pytest
import torch
from normrun.torch import _private
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("name", _private.NAMES)
def test_each_name_resolves(name):
    assert getattr(_private, name) is not None


def test_the_option_of_exact_division_exists():
    assert getattr(_private.inductor_config, _private.EXACT_DIVISION) is False


def test_modes_are_seen():
    assert not _private.is_forward_mode_active() and not _private.has_saved_tensor_hooks()
    with forward_ad.dual_level(), torch.autograd.graph.save_on_cpu():
        assert _private.is_forward_mode_active() and _private.has_saved_tensor_hooks()


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_both_runs_of_a_checkpoint_have_one_owner(use_reentrant):
    runs = []

    def part(x):
        runs.extend(_private.enclosing_checkpoints())
        return x.sin()

    checkpoint(part, torch.ones(2, requires_grad=True), use_reentrant=use_reentrant).sum().backward()
    assert [run.is_recomputing for run in runs] == [False, True] and runs[0].owner is runs[1].owner


def test_the_marks_of_flattened_parameters_are_seen():
    from torch.distributed.fsdp import FlatParameter, _common_utils

    parameter = torch.nn.Parameter(torch.ones(2))
    assert not _private.is_flat_shard(parameter) and _private.is_flat_shard(FlatParameter(torch.ones(2)))
    _common_utils._set_fsdp_flattened(parameter)
    assert _private.is_flat_shard(parameter)
