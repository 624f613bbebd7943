"""The backend's pass, without Inductor's code generation."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from interpreter import Interpreted
from networks import NETWORKS, Attention, ModulatedBlock, by_chunks, by_pairs, by_slices, input_for, network
from normrun.torch._backend.replace import take_regions
from normrun.torch._translation.aten import TRANSLATIONS, Kind, op_of
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, error, shuffled, step
from torch import nn
from torch._inductor.inductor_prims import fma, prepare_softmax_online
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def taken(compiled):
    return [decision for decision in compiled.decisions if decision.reason is None]


@pytest.mark.parametrize("name", NETWORKS)
def test_each_norm_is_one_region_forward_and_one_backward(name):
    model = network(name)
    x, compiled, eager = input_for(model), Interpreted(model), copy.deepcopy(model)
    assert_same(step(compiled, x, module=model), step(eager, x))
    assert len(taken(compiled)) == 2 * len(model.norms)
    # The residual's gradient needs leaky ReLU's too, which is cheaper to compute again than to store.
    repeated = {"mul", "where"} if name == "instancenorm" else set()
    assert (
        compiled.remaining() & {"var_mean", "mean", "rsqrt", "sub", "mul", "div", "where", "exp", "clone"} == repeated
    )


@pytest.mark.parametrize("name", ["groupnorm", "instancenorm"])
def test_convolutions_get_channels_last_tensors(name):
    # On a GPU, convolutions in float64 give channels-first results.
    model = network(name, torch.float32)
    compiled, strides = Interpreted(model), []

    class Watcher(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if "convolution" in str(target):
                strides.append(args[0].stride(1))
            return super().call_function(target, args, kwargs)

    compiled.runner = lambda module: Watcher(module).run
    compiled(x := input_for(model).requires_grad_()).backward(torch.ones_like(x))
    assert strides == [1] * 6


def test_a_convolutions_bias_joins_the_region_and_costs_no_write():
    model = network("groupnorm")
    compiled = Interpreted(model)
    compiled(input_for(model))
    outputs = taken(compiled)[0].graph["outputs"].values()
    assert [output.get("layout") for output in outputs].count("channels_last") == 1
    assert [node.args[2] is None for node in compiled.graphs[0].nodes if "convolution" in node.name] == [1, 1, 0]


@pytest.mark.parametrize("name", ["layernorm", "rmsnorm", "by_hand"])
def test_the_residual_stream_is_saved_rather_than_a_standardized_copy(name):
    model = network(name)
    compiled = Interpreted(model)
    compiled(x := input_for(model))
    call = [node for node in compiled.graphs[0].nodes if "region" in node.name][1]
    assert [result.shape for result in call.meta["val"]].count(x.shape) == 2


@pytest.mark.parametrize("name", ["layernorm", "batchnorm", "groupnorm"])
def test_dynamic_shapes_compile_once(name):
    model = network(name)
    compiled, eager = Interpreted(model, dynamic=None), copy.deepcopy(model)

    def run(x):
        torch._dynamo.maybe_mark_dynamic(x, 0)
        torch._dynamo.maybe_mark_dynamic(x, 1 if x.dim() == 3 else 2)
        return compiled(x)

    for sizes in (5, 7), (7, 5), (8, 8):
        x = input_for(model, *sizes)
        assert_same(step(run, x, module=model), step(eager, x))
    assert len(compiled.graphs) == 2 and len(taken(compiled)) == 2 * len(model.norms)


@pytest.mark.parametrize("name", ["by_hand", "batchnorm"])
def test_autocast_is_as_accurate_as_eager(name, libraries_multiply):
    model = network(name, torch.float32)
    x, compiled = input_for(model, 16), Interpreted(model)
    exact = step(copy.deepcopy(model).double(), x.double())
    got, eager = (
        step(torch.autocast(DEVICE_TYPE, torch.bfloat16)(run), x, module=model) for run in (compiled, model.forward)
    )
    # On a GPU, the conversions of the weights are regions too.
    assert sum(set(region.ops) != {"convert_element_type"} for region in taken(compiled)) == 2 * len(model.norms)
    assert error(got["result"], exact["result"]) < 2 * error(eager["result"], exact["result"])
    assert error(got["inputs"][0], exact["inputs"][0]) < 2 * error(eager["inputs"][0], exact["inputs"][0])


@pytest.mark.parametrize("dynamic", [False, None])
@pytest.mark.parametrize("rotate_half", [by_slices, by_chunks, by_pairs])
def test_rope_and_repeated_keys_join_the_norm_of_their_heads(rotate_half, dynamic, core_decides):
    core_decides(takes_all=True)
    model, x = shuffled(Attention(rotate_half).double()), draw(3, 5, 64, dtype=torch.float64)
    compiled, eager = Interpreted(model, dynamic=dynamic), copy.deepcopy(model)

    def run(x):
        torch._dynamo.maybe_mark_dynamic(x, 1) if dynamic is None else None
        return compiled(x)

    assert_same(step(run, x, module=model), step(eager, x))
    assert len(taken(compiled)) == 2 * len(model.norms)
    assert not compiled.remaining() & {"mean", "neg", "cat", "slice_scatter"}


class Feedforward(nn.Module):
    """No norm: a rotation of repeated heads between two layers, and an activation after a bias."""

    def __init__(self, rotate_half):
        super().__init__()
        self.rotate_half = rotate_half
        self.layers = nn.ModuleList([nn.Linear(64, 128, False), nn.Linear(256, 256), nn.Linear(256, 8, False)])

    def forward(self, x):
        heads = self.layers[0](x).unflatten(-1, (2, 1, 64))
        heads = (heads * 0.8 + self.rotate_half(heads) * 0.6).expand(-1, -1, 2, -1).flatten(1)
        return self.layers[2](self.layers[1](heads).relu())


@pytest.mark.parametrize("rotate_half", [by_slices, by_chunks, by_pairs])
def test_rotations_and_bias_gradients_need_no_norm(rotate_half, core_decides):
    core_decides(takes_all=True)
    model, x = Feedforward(rotate_half).to(DEVICE, torch.float64), draw(5, 64, dtype=torch.float64)
    compiled, eager = Interpreted(model), copy.deepcopy(model)
    assert_same(step(compiled, x, module=model), step(eager, x))
    assert compiled.reasons == [None] * 3 and compiled.remaining() <= {"mm", "addmm", "relu", "le", "prefer_order"}


@pytest.mark.parametrize(
    ("rows", "arch", "reason"), [(2**15, "sm_90", None), (8, "sm_90", "too small"), (2**15, "", "CPU")]
)
def test_without_a_norm_only_a_large_region_on_a_gpu_is_taken(rows, arch, reason, core_decides):
    core_decides(arch=arch)
    module = make_fx(lambda x: (y := x * 2, y.sum(0)), tracing_mode="fake")(torch.empty(rows, 1024))
    (decision,) = take_regions(module.graph, is_inference=True)
    assert reason in decision.reason if reason else decision.reason is None


@pytest.mark.parametrize(("width", "is_taken"), [(512, False), (197, True), (2048, True)])
def test_inductor_keeps_the_softmax_that_it_runs_well(width, is_taken, core_decides):
    def softmax(x):
        top, total = prepare_softmax_online(scores := (x * 0.125 + x[0]).float(), -1)
        return ((scores - top).exp() / total).bfloat16()

    core_decides(arch="sm_90")
    module = make_fx(softmax, tracing_mode="fake")(torch.empty(2**26 // width, width, dtype=torch.bfloat16))
    assert [decision.reason is None for decision in take_regions(module.graph, is_inference=True)] == [is_taken]


@pytest.mark.parametrize(
    "moved",
    [
        lambda y: torch.cat((-y[:, :8], y[:, 8:]), -1),
        lambda y: torch.cat((-y[:, 6:], y[:, :6]), -1),
        lambda y: torch.cat((-y[:, 8:], y[:, :8]), 0),
        lambda y: torch.cat((-y[2:], y[:2]), -1),
        lambda y: torch.cat((-y[:, 1::2], y[:, ::2]), -1),
        lambda y: torch.cat((-y[:, 8:], (y * 2)[:, :8]), -1),
        lambda y: torch.cat(y.chunk(2, 0)[::-1], -1),
    ],
)
def test_slices_and_joins_that_are_no_rotation_give_the_right_values(moved, core_decides):
    core_decides(takes_all=True)
    assert in_one_region(lambda x: moved(x - x.mean(1, True)), draw(4, 16, dtype=torch.float64))[1] == [None]


@pytest.mark.parametrize("rotate_half", [by_slices, by_chunks])
def test_a_slice_before_a_rotation_is_no_part_of_it(rotate_half, core_decides):
    def model(x):
        y = x - x.mean(1, True)
        return [rotate_half(part) for part in (y[1:], y[:, ::2], y[:, :8], *y.chunk(2, 0))]

    core_decides(takes_all=True)
    assert in_one_region(model, draw(4, 16, dtype=torch.float64))[1] == [None]


@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    ("norm", "rank"),
    [
        (lambda: nn.InstanceNorm3d(8, affine=True), 3),
        (lambda: nn.InstanceNorm2d(8), 2),
        (lambda: nn.GroupNorm(2, 8), 2),
    ],
)
def test_regions_can_be_written_with_a_dynamic_batch_and_image(norm, rank, is_channels_last, core_decides):
    core_decides(takes_all=True)
    convolution = getattr(nn, f"Conv{rank}d")
    layers = (
        convolution(4, 8, 3),
        norm(),
        nn.SiLU(),
        convolution(8, 8, 3, 2, 1),
        norm(),
        nn.SiLU(),
        convolution(8, 4, 1),
    )
    model = shuffled(nn.Sequential(*layers).double())
    compiled, eager = Interpreted(model, dynamic=None), copy.deepcopy(model)

    def run(x):
        for axis in 0, *range(2, x.dim()):
            torch._dynamo.maybe_mark_dynamic(x, axis)
        return compiled(x)

    for batch, *image in (3, 9, 11, 13), (2, 12, 9, 10):
        x = draw(batch, 4, *image[:rank], dtype=torch.float64)
        x = channels_last(x) if is_channels_last else x
        assert_same(step(run, x, module=model), step(eager, x))
    assert len(compiled.graphs) == 2 and len(taken(compiled)) == 4, compiled.reasons


def test_a_region_rounds_where_the_model_does():
    def residue(x):
        y = F.layer_norm(x, [16])
        return y - y.bfloat16().float()

    compiled, x = Interpreted(residue), draw(4, 16)
    assert error(compiled(x), residue(x)) < 1e-3
    assert compiled.remaining() == set()


def test_checkpointing_and_frozen_parameters():
    model = network("groupnorm")
    model.norms[0].requires_grad_(False)
    x, eager = input_for(model), copy.deepcopy(model)
    compiled = Interpreted(lambda x: checkpoint(model, x, use_reentrant=False))
    assert_same(step(compiled, x, module=model), step(eager, x))
    assert "var_mean" not in compiled.remaining() and len(taken(compiled)) >= 6


def in_one_region(function, *inputs):
    """Without decompositions, so that each op meets its own row."""
    module = make_fx(function, tracing_mode="fake")(*inputs)
    ops = {key for node in module.graph.nodes for key in (node.target, op_of(node), str(op_of(node)))}
    reasons = [decision.reason for decision in take_regions(module.graph, is_inference=True)]
    module.recompile()
    assert_close(module(*inputs), function(*inputs), equal_nan=True)
    return ops, reasons, {str(op_of(node)) for node in module.graph.nodes if node.op == "call_function"}


def test_every_translation(core_decides):
    core_decides(takes_all=True)
    aten = torch.ops.aten

    def everything(x):
        variance, mean = torch.var_mean(x, -1, keepdim=True)
        y = (x - mean) / variance.sqrt() + x.amax(-1, True) - x.amin(-1, True) * x.var((1, 2)).view(2, 1, 1)
        y = y - x.sum() / 100 + x.mean((0, 2), keepdim=True) - 1
        low, high, p = y < -0.5, y >= 0.5, y.abs() + 0.1
        masks = [low | high, low & (y > -1), ~low, low.logical_and(y <= -1), low.logical_or(high), low.logical_not()]
        masks += [y.relu() == 0, y.relu() != 0, y.relu().bool()]
        numbers = [
            torch.add(y, x, alpha=2),
            torch.sub(y, x, alpha=3),
            1 - y,
            -y,
            p**y,
            2**y,
            torch.addcmul(y, x, p, value=2),
        ]
        numbers += [y.minimum(x), y.maximum(x), y.clamp_min(0), y.clamp_max(0), y.clamp(-1, 1), y.clamp(max=0.5)]
        numbers += [p.rsqrt(), p.reciprocal(), p.log(), y.exp(), y.erf(), y.sigmoid(), y.tanh(), F.silu(y)]
        numbers += [y.exp2(), p.log2(), y.round(), y.floor(), y.ceil()]
        numbers += [F.gelu(y), F.gelu(y, approximate="tanh"), y.float().double(), y.clone()]
        numbers += [torch.where(low, torch.full((4,), 2.0, dtype=x.dtype, device=DEVICE), y), torch.where(low, 3.0, y)]
        numbers += [torch.ops.prims.convert_element_type(high, x.dtype), mean.expand(2, 3, 4) * 2]
        numbers += [y.transpose(0, 2) * 2, y.permute(1, 2, 0) * 2, y.unsqueeze(0).squeeze(0) * 2]
        numbers += [y[:, 1:, ::2] * 2, y[-1] * 2, y.split(3, 2)[1] * 2, y.split([1, 2], 1)[1] * 2, y.unbind(1)[2] * 2]
        numbers += [torch.cat([y, x], 1), y.slice_scatter(x[..., :2], 2, 1, 3), y.select_scatter(x[:, 0], 1, -1)]
        places = torch.ops.prims.iota(4, start=1, step=2, dtype=torch.int64, device=x.device, requires_grad=False)
        numbers += [torch.where(places > 3, y, x), *prepare_softmax_online(y, -1)]
        numbers += [F.pad(y, (1, -1, 0, 2), value=0.5), fma(y, x, p), torch.where(low.any(-1, True), y, x)]
        return masks, numbers, aten._unsafe_view(y, [6, 4]) * 2

    ops, reasons, calls = in_one_region(everything, draw(2, 3, 4, dtype=torch.float64))
    assert reasons == [None] and calls == {"normrun.region", "<built-in function getitem>"}
    # Only Inductor writes these. The networks have `reshape`, test_steps.py the mask, and test_products.py the others.
    assert {key for key in TRANSLATIONS.keys() - ops if TRANSLATIONS[key].kind is not Kind.STANDALONE} == {
        aten.reshape,
        "dropout_mask",
        "product",
        "pointwise_convolution",
    }


def test_indices_are_compared_with_all_their_bits(core_decides):
    def model(x, indices):
        chosen = torch.where(indices > 2**53, indices, torch.full_like(indices, 2**53 + 1))
        return torch.where(chosen[:, None] == indices, x, 0).softmax(1)

    core_decides(takes_all=True)
    compiled, x, indices = Interpreted(model), draw(4, 4), 2**53 + torch.arange(4, device=DEVICE)
    assert_close(compiled(x, indices), model(x, indices))
    assert not compiled.remaining()


@pytest.mark.parametrize("keys", [{}, {"label_smoothing": 0.1, "reduction": "sum"}])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_loss_is_taken_both_ways(keys, dynamic, core_decides):
    core_decides(takes_all=True)
    x, target = draw(5, 33, dtype=torch.float64, grad=True), torch.tensor([3, -100, 32, 0, 3], device=DEVICE)
    loss = functools.partial(F.cross_entropy, **keys)
    compiled = Interpreted(lambda x, target: loss(x, target), dynamic=dynamic)
    assert_same(*([y := run(x, target), *torch.autograd.grad(y, x)] for run in (compiled, loss)))
    assert "exp" not in compiled.remaining()


@pytest.mark.parametrize("is_returned", [False, True])
def test_odd_rows_that_only_a_product_reads_are_aligned(is_returned, core_decides):
    def model(x, weight):
        y = x - x.mean(-1, True)
        return y.flatten(0, 1) @ weight, y if is_returned else None

    core_decides(takes_all=True)
    compiled, inputs = Interpreted(model), (draw(2, 3, 1031, dtype=torch.float64), draw(1031, 2, dtype=torch.float64))
    assert_same(compiled(*inputs), model(*inputs))
    (region,) = compiled.graphs[0].find_nodes(op="call_function", target=torch.ops.normrun.region.default)
    assert region.meta["val"][0].stride(1) == (1031 if is_returned else 1040)


def test_a_variance_keeps_its_precision_at_any_scale():
    x = draw(4, 64) * torch.tensor([[0], [1e-12], [1], [1e12]], device=DEVICE)
    compiled = Interpreted(lambda x: (variance := x.var(1, keepdim=True), x * variance.sqrt()))
    assert_close(compiled(x)[0], x.double().var(1, keepdim=True).float(), rtol=2e-6, atol=0)
    assert compiled.reasons == [None]


@pytest.mark.parametrize(
    "foreign",
    [
        lambda y: torch.div(y, 0.3, rounding_mode="floor"),
        lambda y: y.long().double(),
        lambda y: ((y > 0) + (y > 1)).double(),
        lambda y: y.view(torch.int64).double().sign(),
        lambda y: (y * 1j).imag,
        lambda y: (y * 1000).float().to(torch.float8_e4m3fn).double(),
    ],
)
def test_an_op_with_other_semantics_stays_outside(foreign, core_decides):
    core_decides(takes_all=True)
    _, reasons, _ = in_one_region(lambda x: foreign(x - x.mean(1, True)), draw(4, 16, dtype=torch.float64))
    assert reasons == [None]


def test_a_path_that_leaves_and_returns_makes_two_regions():
    def model(x):
        y = F.layer_norm(x, [16])
        return F.layer_norm(y + y.cumsum(1), [16]) * y

    compiled, x = Interpreted(model), draw(4, 16, dtype=torch.float64)
    assert_same(compiled(x), model(x))
    assert compiled.reasons == [None, None]


def test_no_read_moves_past_a_write():
    def model(x):
        h = x * 2
        x.add_(x.cos())
        return (h - h.mean(1, True)) + x

    x = draw(4, 16)
    module = make_fx(model, tracing_mode="fake")(x)
    take_regions(module.graph, is_inference=True)
    module.recompile()
    assert_close(module(x.clone()), model(x.clone()))


def test_as_strided_sees_the_traced_layout():
    weight = channels_last(draw(8, 8, 3, 3, dtype=torch.float64))

    def model(x, weight):
        y = F.instance_norm(F.conv2d(x, weight, padding=1)).relu()
        return F.conv2d(y, weight, padding=1), y.as_strided((5, 7), (9, 2), 3) + 1

    compiled, x = Interpreted(model), channels_last(draw(2, 8, 4, 6, dtype=torch.float64))
    assert_same(compiled(x, weight), model(x, weight))
    assert "channels_last" in str(taken(compiled)[0].graph["outputs"])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x.sum(0), "it is no part of a norm"),
        (lambda x: F.layer_norm(x, [16]).flip(1), "fuses it with its neighbours (prims.rev)"),
        (lambda x: F.layer_norm(x, [16]).atan(), "fuses it with its neighbours (aten.atan)"),
        (lambda x: x.long() - x.long().sum(1, True), "torch.int64"),
        (lambda x: torch.div(x, x.sum(1, True), rounding_mode="floor"), "div reads it, and aten.div"),
    ],
)
def test_what_is_left_has_a_reason(model, reason):
    compiled, x = Interpreted(model), draw(4, 16)
    assert_close(compiled(x), model(x))
    assert len(compiled.reasons) == 1 and reason in compiled.reasons[0]


def test_a_failure_in_normrun_does_not_fail_the_model(monkeypatch):
    def fail(*arguments):
        raise KeyError("broken on purpose")

    monkeypatch.setattr("normrun.torch._translation.whole_graph.translate", fail)
    compiled, x = Interpreted(lambda x: F.layer_norm(x, [16])), draw(4, 16)
    assert_close(compiled(x), F.layer_norm(x, [16]))
    assert "broken on purpose" in compiled.reasons[0]


def test_a_region_that_cannot_be_planned_is_left(core_decides):
    core_decides(arch="sm_50")
    compiled, x = Interpreted(lambda x: F.layer_norm(x, [16])), draw(4, 16)
    assert_close(compiled(x), F.layer_norm(x, [16]))
    assert "sm_50" in compiled.reasons[0]


@pytest.mark.parametrize(("lengths", "arch"), [([48], "sm_90"), ([48, 16], "sm_90"), ([48, 16], "")])
def test_a_block_compiled_alone_has_all_its_norms_taken(lengths, arch, core_decides):
    core_decides(arch=arch)
    model, angles = shuffled(ModulatedBlock(len(lengths))), draw(sum(lengths), 64)
    inputs = draw(2, 256), angles.cos(), angles.sin(), *(draw(2, length, 256) for length in lengths)
    compiled = Interpreted(model)
    with torch.no_grad():
        assert_close(compiled(*inputs), model(*inputs), atol=1e-4, rtol=1e-4)
    assert set(compiled.reasons) == {None} and not compiled.remaining() & {"var_mean", "mean", "rsqrt"}
    assert not arch or "cat" not in compiled.remaining()


@pytest.mark.parametrize(("mixed", "is_stored"), [(torch.float32, True), (torch.bfloat16, False)])
def test_a_last_residual_sum_is_stored_only_where_that_is_no_dearer(mixed, is_stored, libraries_multiply):
    def block(x, attended, weight):
        h = x + attended
        return h + F.layer_norm(h, [16]) @ weight

    compiled, inputs = Interpreted(block), (draw(4, 16), draw(4, 16, dtype=mixed), draw(16, 16))
    assert_close(compiled(*inputs), block(*inputs))
    assert compiled.reasons == [None] and len(compiled.decisions[0].graph["outputs"]) == 1 + is_stored
