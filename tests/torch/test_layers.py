import copy
import pickle

import normrun
import pytest
import torch
import torch.nn.functional as F
from normrun.torch import add_layer_norm, add_rms_norm, functional, nn
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, error, shuffled, step
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

TRACKING = {"affine": True, "track_running_stats": True}
LAYERS = [
    ("LayerNorm", [[3, 8]], {}, (2, 5, 3, 8)),
    ("LayerNorm", [8], {"bias": False}, (8,)),
    ("RMSNorm", [8], {}, (2, 5, 8)),
    ("GroupNorm", [2, 6], {}, (3, 6, 4, 5)),
    ("GroupNorm", [2, 6], {"affine": False}, (3, 6)),
    ("BatchNorm1d", [6], {"momentum": None}, (7, 6)),
    ("BatchNorm2d", [6], {}, (3, 6, 4, 5)),
    ("BatchNorm3d", [6], {"affine": False, "track_running_stats": False}, (3, 6, 2, 4, 5)),
    ("SyncBatchNorm", [6], {}, (3, 6, 4)),
    ("InstanceNorm1d", [6], {}, (6, 9)),
    ("InstanceNorm2d", [6], TRACKING, (3, 6, 4, 5)),
    ("InstanceNorm3d", [6], {"affine": True}, (2, 6, 2, 4, 5)),
]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
each_kind = pytest.mark.parametrize("layer", [LAYERS[index] for index in (0, 2, 3, 6, 10)], ids=lambda layer: layer[0])


def pair(layer, dtype=torch.float64, **extra):
    """Ours, PyTorch's with the same state, and an input."""
    name, arguments, keys, shape = layer
    theirs = shuffled(getattr(torch.nn, name)(*arguments, **keys, dtype=dtype))
    ours = getattr(nn, name)(*arguments, **keys, **extra, dtype=dtype, device=DEVICE)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs, draw(*shape, dtype=dtype) * 2 + 1


def significant_strides(tensor):
    return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": channels_last,
    "gaps": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "reversed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
}


@each_layer
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_strides_gradients_and_state(no_fallback, layer, layout):
    ours, theirs, x = pair(layer)
    for is_training in (True, True, False):
        got, wanted = (step(module.train(is_training), LAYOUTS[layout](x)) for module in (ours, theirs))
        assert_same(got, wanted)
        assert significant_strides(got["result"]) == significant_strides(wanted["result"])
        with torch.inference_mode():
            assert_same(ours(x), theirs(x))


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_low_precision_has_pytorchs_dtypes_and_accuracy(no_fallback, layer, dtype, autocasts):
    ours, theirs, x = pair(layer, torch.float32 if autocasts else dtype)
    x = x.to(dtype)
    if layer[0] == "RMSNorm":
        ours.eps = theirs.eps = 1e-6
    exact = step(copy.deepcopy(theirs).double(), x.double())
    with torch.autocast(DEVICE_TYPE, dtype, enabled=autocasts):
        got, wanted = step(ours, x), step(theirs, x)
    assert got["result"].dtype == wanted["result"].dtype
    # Each is rounded once, and the gradient is of a seed that was rounded too.
    assert error(got["result"], exact["result"]) < torch.finfo(dtype).eps / 2
    assert error(got["inputs"][0], exact["inputs"][0]) < torch.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_rms_norm_without_an_epsilon_has_pytorchs(no_fallback, dtype):
    x = draw(4, 8, dtype=dtype) * torch.finfo(dtype).eps ** 0.5
    assert_close(functional.rms_norm(x, [8]), F.rms_norm(x, [8]))


@each_kind
@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_residual_and_activation(no_fallback, layer, activation, is_training):
    ours, theirs, x = pair(layer, activation=activation)
    ours.train(is_training), theirs.train(is_training)
    finish = getattr(F, activation) if activation else torch.clone
    x, residual = channels_last(x), torch.randn_like(x)
    assert_same(step(ours, x, residual), step(lambda x, skip: finish(theirs(x) + skip), x, residual, module=theirs))


@pytest.mark.parametrize(
    "activation",
    [
        *(kind() for kind in (torch.nn.ReLU, torch.nn.ReLU6, torch.nn.LeakyReLU, torch.nn.GELU)),
        *(kind() for kind in (torch.nn.SiLU, torch.nn.Hardswish, torch.nn.Sigmoid, torch.nn.Tanh)),
        torch.nn.LeakyReLU(0.3),
        torch.nn.GELU("tanh"),
    ],
    ids=repr,
)
def test_each_activation(no_fallback, activation):
    ours, theirs, x = pair(LAYERS[3], activation=activation)
    ours.weight.data *= 4
    theirs.weight.data *= 4
    # On a GPU, PyTorch's hardswish takes its sixth in float32, even for float64.
    exact = (lambda y: y * (y + 3).clamp(0, 6) / 6) if isinstance(activation, torch.nn.Hardswish) else activation
    assert_same(step(ours, x), step(lambda x: exact(theirs(x)), x, module=theirs))


def test_an_unknown_activation_is_refused():
    with pytest.raises(normrun.BadInput, match="activation: .*relu.*'mish'"):
        nn.LayerNorm(8, activation="mish")


@each_kind
def test_second_derivatives_and_batched_gradients(layer):
    ours, theirs, x = pair(layer, activation="silu")
    x.requires_grad_()
    seeds = draw(2, *x.shape, dtype=x.dtype)

    def derivatives(run, module):
        (slope,) = torch.autograd.grad(run(x, x.sin()), x, seeds[0], create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), [x, module.weight])
        return second, torch.autograd.grad(run(x, x.sin()), x, seeds, is_grads_batched=True)

    assert_same(derivatives(ours, ours), derivatives(lambda x, skip: F.silu(theirs(x) + skip), theirs))


@each_kind
def test_each_gradient_alone_and_dy_is_kept(no_fallback, layer):
    ours, theirs, x = pair(layer, activation="relu")
    residual, dy = torch.randn_like(x), torch.randn_like(x)
    kept = dy.clone()
    for wanted in range(2 + len(list(ours.parameters()))):
        gradients = []
        for module, run in (ours, ours), (theirs, lambda x, skip: F.relu(theirs(x) + skip)):
            tensors = [x, residual, *module.parameters()]
            for index, tensor in enumerate(tensors):
                tensor.requires_grad_(index == wanted)
            gradients.append(torch.autograd.grad(run(x, residual), tensors[wanted], dy))
        assert_same(*gradients)
    assert torch.equal(dy, kept)


def test_attributes_are_read_at_each_call(no_fallback):
    ours, theirs, x = pair(LAYERS[6])
    changes = [("momentum", None), ("eps", 0.5), ("track_running_stats", False), ("training", False)]
    for name, value in [*changes, ("momentum", 0.7), ("track_running_stats", True), ("training", True)]:
        setattr(ours, name, value), setattr(theirs, name, value)
        assert_same(step(ours, x), step(theirs, x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_moves_statistics_as_often_as_pytorchs(no_fallback, reentrant):
    ours, theirs, x = pair(LAYERS[6])

    def checkpointed(module):
        return step(lambda x: checkpoint(lambda x: module(x).sin(), x, use_reentrant=reentrant), x, module=module)

    assert_same(checkpointed(ours), checkpointed(theirs))


def test_the_result_may_be_changed_in_place_but_not_the_input(no_fallback):
    ours, theirs, x = pair(LAYERS[6])
    assert_same(*(step(lambda x, norm=norm: norm(x).relu_(), x, module=norm) for norm in (ours, theirs)))
    y = ours(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("layer", [LAYERS[3], LAYERS[10]], ids=lambda layer: layer[0])
def test_keep_layout(no_fallback, layer):
    ours, theirs, x = pair(layer, keep_layout=True)
    got = step(ours, channels_last(x))
    assert_same(got, step(theirs, x))
    assert got["result"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "call",
    [
        lambda lib: lib.layer_norm(draw(4, 8), [7]),
        lambda lib: lib.layer_norm(draw(4, 8), [8], draw(7)),
        lambda lib: lib.layer_norm(draw(4, 8), [8], draw(8).double()),
        lambda lib: lib.layer_norm(draw(4, 8).long(), [8]),
        lambda lib: lib.layer_norm(draw(4, 8).to_sparse(), [8]),
        lambda lib: lib.group_norm(draw(4, 8), 3),
        lambda lib: lib.group_norm(draw(8), 2),
        lambda lib: lib.batch_norm(draw(1, 8), None, None, training=True),
        lambda lib: lib.batch_norm(draw(4, 8), None, None),
        lambda lib: lib.batch_norm(draw(4, 8), draw(7), draw(7)),
        lambda lib: lib.instance_norm(draw(4, 8, 1)),
    ],
)
def test_refusals_are_pytorchs(call):
    with pytest.raises(Exception) as wanted:  # noqa: B017
        call(F)
    with pytest.raises(wanted.type) as got:
        call(functional)
    assert str(got.value).splitlines()[0] == str(wanted.value).splitlines()[0]


@pytest.mark.parametrize("layer", [LAYERS[index] for index in (0, 2, 3, 6)], ids=lambda layer: layer[0])
def test_an_empty_batch(layer):
    ours, theirs, x = pair(layer)
    assert_close(step(ours, x[:0]), step(theirs, x[:0]), equal_nan=True)


@each_kind
def test_tracers_see_pytorchs_own_ops(layer):
    ours, theirs, x = pair(layer)
    ours.eval(), theirs.eval()
    exported = torch.export.export(ours, (x,)).module()
    assert "normrun" not in exported.code
    for traced in exported, torch.compile(ours, fullgraph=True, backend="eager"), pickle.loads(pickle.dumps(ours)):
        assert_same(traced(x), theirs(x))
    assert_same(*(torch.func.jvp(module, (x,), (x.cos(),)) for module in (ours, theirs)))
    assert ours.to("meta")(x.to("meta")).shape == x.shape


def test_a_tensor_that_escaped_from_a_transform():
    escaped, x = [], draw(4, 8)
    torch.func.grad(lambda x: escaped.append(x * 2) or x.sum())(x)
    assert_close(normrun.torch.functional.layer_norm(escaped[0], [8]), F.layer_norm(x * 2, [8]))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_tensors():
    ours, theirs, _ = pair(("LayerNorm", [8], {}, (8,)), torch.float32)
    for layout in torch.strided, torch.jagged:
        x = torch.nested.nested_tensor([draw(2, 8), draw(3, 8)], layout=layout)
        assert_close(ours(x).unbind(), theirs(x).unbind())


def test_the_encoders_fast_path_keeps_a_fused_activation():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True, device=DEVICE).eval()
    layer.norm2 = nn.LayerNorm(8, activation="relu", device=DEVICE).eval()
    with torch.no_grad():
        assert layer(draw(2, 3, 8)).min() == 0


@pytest.mark.parametrize(("ours", "theirs"), [(add_rms_norm, F.rms_norm), (add_layer_norm, F.layer_norm)])
def test_add_then_norm(no_fallback, ours, theirs):
    inputs = [draw(*shape, dtype=torch.float64, grad=True) for shape in [(2, 3, 8), (2, 3, 8), (8,)]]
    x, residual, weight = inputs
    wanted = theirs(x + residual, [8], weight, eps=0.01), x + residual
    assert_same(ours(*inputs, eps=0.01), wanted)
    assert torch.autograd.gradcheck(lambda *inputs: ours(*inputs, eps=0.01), inputs)
    assert torch.autograd.gradgradcheck(lambda *inputs: ours(*inputs, eps=0.01), inputs)
    assert torch.autograd.gradcheck(lambda residual: ours(x.detach(), residual, eps=0.01), residual)
    with torch.no_grad():
        y, total = ours(*inputs, eps=0.01, inplace=True)
    assert y is x and total is residual
    assert_same((x, residual), wanted)


def test_add_rms_norm_normalizes_the_rounded_sum(no_fallback):
    x, residual = draw(64, 256, dtype=torch.bfloat16), draw(64, 256, dtype=torch.bfloat16)
    y, total = add_rms_norm(x, residual, eps=1e-6)
    assert torch.equal(total, x + residual)
    assert_close(y, functional.rms_norm(total, [256], eps=1e-6))
    residual = residual.float()
    wanted = F.rms_norm(x + residual, [256], eps=1e-6), x + residual
    assert_close(add_rms_norm(x, residual, eps=1e-6), wanted)
    assert_close(add_rms_norm(x, residual, eps=1e-6, inplace=True), (wanted[0].bfloat16(), wanted[1]))


def test_a_step_can_be_captured(gpu, no_fallback):
    ours, theirs, x = pair(LAYERS[6], torch.float32, activation="relu")
    x.requires_grad_()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.autograd.grad(ours(x).square().sum(), x)
        with torch.cuda.graph(replay := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            captured = torch.autograd.grad(ours(x).square().sum(), x)
        replay.replay()
        theirs(x)
        assert_close(captured, torch.autograd.grad(theirs(x).relu().square().sum(), x))
        assert_close(ours.state_dict(), theirs.state_dict())
