"""What the backend takes of a training step beside its norms: dropout, pooling, embeddings and small updates."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from interpreter import Interpreted
from normrun.torch._backend.inductor import Backend
from normrun.torch._backend.replace import take_regions
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, error, shuffled, step
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

#: CUDA graphs need a GPU.
MODES = [None] if DEVICE == "cpu" else [None, "reduce-overhead"]


class Compiled:
    """A model under the whole backend, with the ops of the regions that normrun took."""

    def __init__(self, model, **options):
        self.taken = []
        self.run = torch.compile(model, backend=Backend(self._record), fullgraph=True, **options)

    def _record(self, decisions):
        self.taken += [decision.ops for decision in decisions if decision.reason is None]

    def count(self, op):
        return sum(op in ops for ops in self.taken)


def with_gradient(function, x, *others):
    y = function(x := x.detach().requires_grad_(), *others)
    seed = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y.detach().clone(), torch.autograd.grad(y, x, seed)[0].clone()


def dropped_twice(x, drop=lambda x, which: F.dropout(x, 0.25)):
    """The masks show as zeros in the halves of the result."""
    h = drop(x, 0)
    return torch.stack([h, drop(F.layer_norm(x + h, x.shape[-1:]).cumsum(0), 1)])


def assert_follows_its_masks(run, x):
    y, gradient = with_gradient(run, x)
    masks = y != 0
    assert_same((y, gradient), with_gradient(dropped_twice, x, lambda x, which: x * masks[which] / 0.75))
    # Each bound is 5 standard deviations.
    for share, expected in (masks[0], 0.75), (masks[1], 0.75), (masks[0] & masks[1], 0.75**2):
        assert abs(share.double().mean() - expected) < 2.5 / math.sqrt(x.numel())
    return masks


@pytest.mark.parametrize("mode", MODES)
def test_dropout_follows_the_seed_and_its_gradient_follows_the_mask(mode, core_decides):
    core_decides(takes_all=True)
    compiled, x = Compiled(dropped_twice, mode=mode), draw(64, 256, dtype=torch.float64)
    masks = []
    for seed in 1, 2, 1, None, 2:
        torch.manual_seed(seed) if seed else None
        masks.append(assert_follows_its_masks(compiled.run, x))
    assert [masks[0].equal(mask) for mask in masks] == [True, False, True, False, False] and masks[1].equal(masks[4])
    assert compiled.count("dropout_mask") == 2


def test_a_checkpoint_draws_the_same_mask_again(core_decides):
    core_decides(takes_all=True)
    compiled = Compiled(lambda x: checkpoint(dropped_twice, x, use_reentrant=False))
    assert_follows_its_masks(compiled.run, draw(64, 256, dtype=torch.float64))
    assert compiled.count("var_mean") > 0


def test_attention_with_dropout_saves_its_scores_and_not_its_softmax(core_decides):
    def attention(x, drop=lambda weights: F.dropout(weights, 0.25)):
        return drop((x @ x.mT * 0.125 + x[0, :, 0]).softmax(-1))

    core_decides(takes_all=True)
    compiled, x, saved = Compiled(attention), draw(3, 40, 8, dtype=torch.float64), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.clone()) or tensor, lambda x: x):
        y, gradient = with_gradient(compiled.run, x)
    assert_same((y, gradient), with_gradient(attention, x, lambda weights: weights * (y != 0) / 0.75))
    assert_same([tensor for tensor in saved if tensor.shape == y.shape and tensor.is_floating_point()], [x @ x.mT])
    assert compiled.count("dropout_mask") == compiled.count("fma") == 1


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize(
    ("pool", "image"),
    [
        (nn.MaxPool2d(3, 2, 1), (8, 12)),
        (nn.MaxPool2d((3, 2), (2, 1)), (9, 6)),
        (nn.MaxPool2d(3, 2, ceil_mode=True), (8, 7)),
        (nn.AvgPool2d(2), (8, 7)),
        (nn.AvgPool2d(3, 1, 1, divisor_override=2), (5, 6)),
        (nn.AvgPool2d(2, 3), (8, 9)),
    ],
    ids=str,
)
def test_pooling_of_values_with_ties_at_any_batch(pool, image, layout, core_decides):
    core_decides(takes_all=True)
    compiled = Interpreted(pool, dynamic=None)
    for batch in 3, 5:
        x = layout(draw(batch, 8, *image, dtype=torch.float64).round())
        got = with_gradient(lambda x: torch._dynamo.maybe_mark_dynamic(x, 0) or compiled(x), x)
        # On a GPU, PyTorch 2.11 has a wrong gradient for the average over padded windows of a channels-last image.
        assert_same(got, with_gradient(pool, x.contiguous()))
    assert compiled.reasons == [None] * (2 if isinstance(pool, nn.MaxPool2d) else 1)


@pytest.mark.parametrize("pool", [nn.MaxPool2d(2, 1, 0, 2), nn.AvgPool2d(3, 2, 1, count_include_pad=False)], ids=str)
def test_windows_with_gaps_or_of_different_sizes_are_left(pool, core_decides):
    core_decides(takes_all=True)
    compiled, x = Interpreted(pool), draw(2, 8, 6, 6, dtype=torch.float64)
    assert_same(with_gradient(compiled, x), with_gradient(pool, x))
    assert not compiled.reasons


@pytest.mark.parametrize(("scale", "has_atomics"), [((2, 3), False), (1.5, True)])
def test_the_gradient_of_upsampling_by_whole_numbers_needs_no_atomics(scale, has_atomics):
    upsample, x = nn.Upsample(scale_factor=scale), draw(2, 8, 4, 6, dtype=torch.float64)
    compiled = Interpreted(upsample)
    assert_same(with_gradient(compiled, x), with_gradient(upsample, x))
    assert any("index_put" in name for name in compiled.remaining()) == has_atomics


def test_max_pooling_keeps_a_nan_and_sends_no_gradient_into_the_padding(core_decides):
    core_decides(takes_all=True)
    pool, x = nn.MaxPool2d(3, 2, 1), torch.full((1, 2, 4, 4), -math.inf, device=DEVICE)
    x[0, 0, 1, 1] = math.nan
    y = Interpreted(pool)(x.requires_grad_())
    assert_close(y, pool(x), equal_nan=True)
    assert torch.autograd.grad(y.sum(), x)[0].sum() == y.numel()


@pytest.mark.parametrize(("layout", "is_taken"), [(torch.clone, False), (channels_last, True)])
def test_a_gpu_takes_pooling_where_vectors_can_lie_along_the_channels(layout, is_taken, core_decides):
    core_decides(arch="sm_90")
    compiled = Interpreted(nn.MaxPool2d(3, 2))
    y = compiled(layout(draw(16, 64, 47, 47)).requires_grad_())
    y.backward(y)
    assert [reason is None for reason in compiled.reasons] == [is_taken] * 2


class TiedHead(nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.embedding = nn.Embedding(50, 16, padding)

    def forward(self, tokens):
        return F.linear(self.embedding(tokens), self.embedding.weight)


@pytest.mark.parametrize(("padding", "dtype"), [(None, torch.float64), (3, torch.bfloat16)])
def test_the_gradient_of_an_embedding_with_repeated_tokens(padding, dtype, core_decides):
    core_decides(takes_all=True)
    model, tokens = TiedHead(padding).to(DEVICE, dtype), torch.randint(8, (4, 24), device=DEVICE)
    compiled, exact = Compiled(model), step(copy.deepcopy(model).double(), tokens)["parameters"]["embedding.weight"]
    got = step(compiled.run, tokens, module=model)["parameters"]["embedding.weight"]
    assert error(got, exact) < 2 * torch.finfo(dtype).eps and compiled.count("embedding_backward") == 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_small_updates_and_conversions_share_calls(layout, core_decides):
    core_decides(takes_all=True)
    blocks = [layer for _ in range(4) for layer in (nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8))]
    model = shuffled(nn.Sequential(nn.Conv2d(8, 8, 3), *blocks)).to(memory_format=layout)
    eager, x = copy.deepcopy(model), draw(16, 8, 8, 8).contiguous(memory_format=layout)
    exact, compiled = copy.deepcopy(model).double(), Compiled(model)
    with torch.autocast(DEVICE_TYPE, torch.bfloat16):
        _, (code, *_) = run_and_get_code(step, compiled.run, x, module=model)
        got, rounded = step(compiled.run, x, module=model), [step(eager, x) for _ in range(2)][1]
    wanted = [step(exact, x.double()) for _ in range(2)][1]
    for kind in "parameters", "buffers":
        mine, eagers, right = (
            torch.cat([tensor.flatten() for tensor in results[kind].values()]) for results in (got, rounded, wanted)
        )
        assert error(mine, right) < 2 * error(eagers, right)
    assert [int(norm.num_batches_tracked) for norm in blocks[1::2]] == [2] * 4
    assert code.count("_foreach_copy_.default(") == code.count("_foreach_add_.Scalar(") == 1
    assert sum(len(ops) >= 4 and set(ops) == {"convert_element_type"} for ops in compiled.taken) == 2


def test_a_region_writes_only_the_padded_copy_of_odd_rows(core_decides):
    def model(x, a, b):
        y = x - x.mean(1, True)
        return F.pad(y, (0, 1)) @ a, y.permute(1, 0) @ b, y.sum(0)

    core_decides(takes_all=True)
    inputs = [draw(*shape, dtype=torch.float64) for shape in ((5, 1031), (1032, 2), (5, 3))]
    module = make_fx(model, tracing_mode="fake")(*inputs)
    take_regions(module.graph, is_inference=True)
    module.recompile()
    assert_same(module(*inputs), model(*inputs))
    (region,) = module.graph.find_nodes(op="call_function", target=torch.ops.normrun.region.default)
    assert [result.shape for result in region.meta["val"]] == [(5, 1032), (1031,)]


class LanguageModel(TiedHead):
    def forward(self, tokens):
        logits = super().forward(tokens)
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()) / tokens.shape[0], logits


@pytest.mark.parametrize("mode", MODES)
def test_returned_logits_get_a_gradient_only_if_they_are_used(mode, monkeypatch):
    def gradient(run, tokens, uses_logits):
        loss, logits = run(tokens)
        total = loss + logits.square().mean() if uses_logits else loss
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
            results = total.detach().clone(), torch.autograd.grad(total, model.embedding.weight)[0].clone()
        return results, any(
            event.name == "aten::zero_" and [4, 9, 50] in event.input_shapes for event in profile.events()
        )

    monkeypatch.setattr("normrun.torch._backend.losses.LEAST_BYTES", 0)
    model = LanguageModel(None).to(DEVICE, torch.float64)
    compiled = torch.compile(model, backend="normrun", fullgraph=True, mode=mode)
    for uses_logits in False, True, False, False:
        tokens = torch.randint(50, (4, 9), device=DEVICE)
        got, zeroed = gradient(compiled, tokens, uses_logits)
        assert_same(got, gradient(model, tokens, uses_logits)[0])
    assert not zeroed


def test_counters_that_others_read_are_counted_after_those_reads():
    def model(x, counters):
        y = F.layer_norm(x + sum(counters), [16]) @ x.T * counters[0]
        for counter in counters:
            counter += 2
        return y

    x, counters = draw(4, 16, dtype=torch.float64), [torch.tensor(start, device=DEVICE) for start in range(1, 5)]
    copies, compiled = copy.deepcopy(counters), torch.compile(model, backend="normrun", fullgraph=True)
    y, (code,) = run_and_get_code(compiled, x, counters)
    assert_same([y, compiled(x, counters), counters], [model(x, copies), model(x, copies), copies])
    assert code.count("_foreach_add_.Scalar(") == 1
