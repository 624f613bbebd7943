"""The backend, the layers and `Function` among PyTorch's other features."""

import copy
import inspect

import normrun
import normrun.torch
import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, draw, shuffled
from timm.layers import BatchNormAct2d, convert_sync_batchnorm
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

ours = normrun.torch.nn
EPSILON = 0.5


def after_a_convolution(norm):
    return shuffled(nn.Sequential(nn.Conv2d(4, 8, 3), norm, nn.SiLU()).double())


def image(batch=3):
    return draw(batch, 4, 7, 10, dtype=torch.float64)


def test_views_that_share_a_norms_result_show_the_right_elements():
    stem = after_a_convolution(nn.GroupNorm(2, 8))

    def model(x):
        tokens = stem(x).flatten(2).mT
        return tokens, tokens[:, 0]

    compiled = torch.compile(model, backend="normrun")
    for x in image(4), image(2):
        assert_same(compiled(x), model(x))


def test_a_norms_result_can_be_viewed_as_another_dtype():
    stem = after_a_convolution(nn.GroupNorm(2, 8))

    def model(x):
        return torch.view_as_complex(stem(x).contiguous().unflatten(-1, (4, 2))).abs()

    with torch.no_grad():
        assert_same(torch.compile(model, backend="normrun")(x := image()), model(x))


def test_inference_plans_the_layout_that_inductor_gives_convolutions():
    model = nn.Sequential(nn.Conv2d(24, 12, 3), nn.GroupNorm(3, 12), nn.Conv2d(12, 4, 3)).to(DEVICE)
    # With oneDNN, Inductor would choose channels-last in training too.
    with torch.no_grad(), torch.backends.mkldnn.flags(enabled=False):
        (region,) = normrun.torch.explain(model, draw(2, 24, 9, 9)).taken
    assert [output.get("layout") for output in region.graph["outputs"].values()] == ["channels_last"]


def test_the_cpp_wrapper():
    model, x = shuffled(nn.LayerNorm(16)), draw(5, 16)
    with torch.no_grad():
        assert_close(torch.compile(model, backend="normrun", options={"cpp_wrapper": True})(x), model(x))


@pytest.mark.skipif("name" not in inspect.signature(torch.compile).parameters, reason="it needs a newer PyTorch")
def test_a_name_a_list_of_passes_and_a_copy():
    model, x, seen = shuffled(nn.LayerNorm(16)), draw(5, 16), []
    with torch.no_grad(), torch._inductor.config.patch(post_grad_custom_post_pass=[seen.append, seen.append]):
        compiled = torch.compile(model, backend="normrun", name="block")
        assert_close(compiled(x), model(x))
        assert_close(copy.deepcopy(compiled)(x), model(x))
    assert len(seen) == 2


def test_a_memory_budget_limits_the_saved_tensors():
    norm, linear = shuffled(nn.LayerNorm(32)), nn.Linear(32, 32, bias=False).to(DEVICE)

    def model(x):
        for _ in range(4):
            x = x + linear(linear(norm(x)))
        return x

    sizes, x = [], draw(512, 32, grad=True)
    counting = torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.nbytes) or saved, lambda t: t)
    with torch._functorch.config.patch(activation_memory_budget=0.05), counting:
        torch.compile(model, backend="normrun")(x)
    assert sum(sizes) < 2 * x.nbytes


def test_a_quotient_that_is_rounded_is_eagers():
    def model(x, n):
        return (x / n).floor(), F.layer_norm(x, [8])

    n = torch.arange(1.0, 129, device=DEVICE)[:, None]
    assert torch.compile(model, backend="normrun")(n.repeat(1, 8), n)[0].eq(1).all()


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU reports it by an assertion that ends the process's use of it")
def test_an_index_outside_its_table_is_still_reported():
    model = torch.compile(nn.Sequential(nn.Embedding(5, 16), nn.LayerNorm(16)), backend="normrun")
    with torch.no_grad(), pytest.raises((IndexError, RuntimeError), match="out of"):
        model(torch.tensor([1, 5]))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_draws_its_dropout_mask_again(use_reentrant):
    graph = normrun.Graph()
    seed, offset = (graph.input(name, [1], "int64") for name in ("seed", "offset"))
    dropped = graph.dropout(graph.input("x", [256], "float32"), seed, offset, p=0.5)
    graph.output("y", dropped.y, "float32")
    graph.output("next", dropped.next_offset, "int64", updates="offset")
    dropout = normrun.torch.Function(graph)
    generator = {name: torch.tensor([3], device=DEVICE) for name in ("seed", "offset")}

    def twice(x):
        return dropout(x=dropout(x=x, **generator)["y"], **generator)["y"]

    x = torch.ones(256, device=DEVICE, requires_grad=True)
    y = checkpoint(twice, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y) and generator["offset"] == 5


def test_a_mode_may_cover_only_the_forward_pass_of_a_checkpoint():
    plain = shuffled(nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)).double())
    normrun.torch.accelerate(fast := copy.deepcopy(plain))
    x = draw(5, 8, dtype=torch.float64)
    for model in plain, fast:
        with FlopCounterMode(display=False):
            y = checkpoint(model, x, use_reentrant=False)
        y.pow(3).sum().backward()
    assert_same(fast[0].weight.grad, plain[0].weight.grad)


def test_second_derivatives_of_a_flattened_batch_serve_every_size():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("batch", 2), 3, 8], "float64")
    graph.output("y", graph.layernorm(graph.reshape(x, [-1, 8])).y, "float64")
    function, x = normrun.torch.Function(graph), draw(5, 3, 8, dtype=torch.float64, grad=True)

    def curvature(y):
        return torch.autograd.grad(torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)[0].square().sum(), x)

    assert_same(curvature(function(x=x)["y"]), curvature(F.layer_norm(x, [8])))


def test_an_integer_on_the_host_is_exact_or_refused():
    graph = normrun.Graph()
    graph.output("y", graph.input("x", [1], "int64") + graph.input("step", [], "int64", host=True), "int64")
    function, x = normrun.torch.Function(graph), torch.tensor([2**60], device=DEVICE)
    assert function(x=x, step=2**53 - 1)["y"].item() == 2**60 + 2**53 - 1
    with pytest.raises(normrun.BadInput, match="over the limit"):
        function(x=x, step=2**53 + 1)


@pytest.mark.parametrize(
    "convert",
    [nn.SyncBatchNorm.convert_sync_batchnorm, convert_sync_batchnorm, ours.SyncBatchNorm.convert_sync_batchnorm],
)
def test_a_conversion_to_sync_batchnorm_keeps_the_activation(convert):
    model, x = shuffled(nn.Sequential(ours.BatchNorm2d(4, activation="relu")).double()).eval(), image()
    wanted = model(x)
    converted = convert(model).eval()
    assert isinstance(converted[0], nn.SyncBatchNorm)
    assert_same(converted(x), wanted)


def test_our_conversion_keeps_the_activation_of_timms_layer():
    model, x = shuffled(nn.Sequential(BatchNormAct2d(4)).double()).eval(), image()
    wanted = model(x)
    normrun.torch.accelerate(model)
    assert_same(ours.SyncBatchNorm.convert_sync_batchnorm(model).eval()(x), wanted)


def test_a_symbolic_trace_follows_eval():
    plain, x = after_a_convolution(nn.BatchNorm2d(8)), image()
    normrun.torch.accelerate(fast := copy.deepcopy(plain))
    assert_same(torch.fx.symbolic_trace(fast).eval()(x), plain.eval()(x))


def test_skip_init():
    assert nn.utils.skip_init(ours.BatchNorm2d, 6, activation="relu").weight.shape == (6,)


class NormWithAGlobal(nn.Module):
    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt()


def test_a_traced_norm_follows_a_global(monkeypatch):
    model, x = nn.Sequential(NormWithAGlobal()), draw(3, 16)
    assert normrun.torch.accelerate(model).changed
    model(x)
    monkeypatch.setitem(globals(), "EPSILON", 7.0)
    assert_close(model(x), F.rms_norm(x, [16], eps=7.0))
