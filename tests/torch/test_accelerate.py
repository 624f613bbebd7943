import copy
import importlib
import pickle
import re

import normrun
import pytest
import timm
import torch
import torch.nn.functional as F
from networks import NETWORKS, HandWrittenNorm, input_for, network
from normrun.torch import accelerate
from normrun.torch._layers.traced import TracedForward
from support import DEVICE, DEVICE_TYPE, assert_same, channels_last, draw, shuffled, step
from timm.layers.grn import GlobalResponseNorm
from torch import nn
from torch.testing import assert_close


def count_normrun(result):
    """How many of the nodes behind a result in autograd's graph are normrun's."""
    found, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in found:
            found.add(node)
            waiting += [before for before, _ in node.next_functions]
    return sum(type(node).__name__ in ("_NormBackward", "_EagerBackward") for node in found)


def converted(module):
    ours = copy.deepcopy(shuffled(module))
    return ours, accelerate(ours)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_computes_and_keeps_the_same(name):
    ours, theirs = network(name), network(name)
    theirs.load_state_dict(ours.state_dict())
    parameters, x = list(ours.parameters()), input_for(ours)
    report = accelerate(ours)
    assert list(report.changed) == [f"norms.{index}" for index in range(len(ours.norms))] and not report.left
    assert all(before is after for before, after in zip(parameters, ours.parameters(), strict=True))
    assert_same(step(ours, x), step(theirs, x))
    for other in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert count_normrun(other(x)) == len(ours.norms)
    assert_same(torch.compile(ours, fullgraph=True, backend="eager")(x), theirs(x))
    assert_same(torch.fx.symbolic_trace(ours)(x) if name != "by_hand" else ours(x), theirs(x))
    assert not accelerate(ours).changed


@pytest.mark.parametrize(
    "make",
    [
        lambda: timm.layers.BatchNormAct2d(8),
        lambda: timm.layers.BatchNormAct2d(8, act_layer=nn.ReLU6),
        lambda: timm.layers.BatchNormAct2d(8, act_layer=nn.Mish),
        lambda: timm.layers.BatchNormAct2d(8, apply_act=False),
        lambda: timm.layers.GroupNormAct(8, 2, act_layer=nn.SiLU),
        lambda: timm.layers.GroupNorm1(8),
        lambda: timm.layers.LayerNorm2d(8),
        lambda: timm.layers.LayerNormAct2d(8),
        lambda: timm.layers.RmsNorm2d(8),
        lambda: timm.layers.SimpleNorm2d(8),
        lambda: GlobalResponseNorm(8, channels_last=False),
    ],
    ids=lambda make: type(make()).__name__,
)
def test_timms_layers(make):
    theirs, x = make().double(), channels_last(draw(3, 8, 4, 5, dtype=torch.float64))
    ours, report = converted(theirs)
    assert isinstance(ours, type(theirs)) and type(ours).__name__ == type(theirs).__name__
    for is_training in True, False:
        got, wanted = step(ours.train(is_training), x), step(theirs.train(is_training), x)
        assert_same(got, wanted)
        assert got["result"].stride() == wanted["result"].stride()
    assert count_normrun(ours(x)) == len(report.changed)
    # PyTorch's vector norm has no translation.
    assert bool(report.left) == isinstance(theirs, GlobalResponseNorm)


def test_a_fused_activation_is_still_seen_by_hooks_and_can_be_swapped():
    theirs, x, seen = timm.layers.BatchNormAct2d(8), draw(3, 8, 4, 5), []
    ours, _ = converted(theirs)
    assert type(ours(x).grad_fn).__name__ == "_NormBackward"
    with ours.act.register_forward_hook(lambda module, inputs, result: seen.append(result)):
        assert_close([ours(x)], seen)
    ours.act = theirs.act = nn.GELU()
    assert_close(ours(x), theirs(x))


def hugging_face(family, name):
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)(64)


@pytest.mark.parametrize(
    "place",
    [("llama", "LlamaRMSNorm"), ("gemma", "GemmaRMSNorm"), ("t5", "T5LayerNorm"), ("cohere", "CohereLayerNorm")],
    ids=lambda place: place[1],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hugging_faces_classes_round_as_they_did(place, dtype):
    theirs, x = hugging_face(*place).to(dtype), draw(4, 32, 64, dtype=dtype)
    ours, _ = converted(theirs)
    got, wanted = ours(x), theirs(x)
    assert count_normrun(got) == 1
    if dtype == torch.float32:
        assert_close(step(ours, x), step(theirs, x), rtol=2e-5, atol=2e-5)
    else:
        # Rounding once where it rounds twice, or the reverse, changes a quarter of the values.
        assert got.dtype == wanted.dtype and (got != wanted).float().mean() < 0.002


def test_a_traced_norm_follows_attributes_dtypes_and_sizes(monkeypatch):
    class SizedNorm(HandWrittenNorm):
        def forward(self, x):
            return super().forward(x) * (2 if x.shape[0] > 6 else 1)

    theirs = SizedNorm(8)
    ours, _ = converted(theirs)
    traces, trace = [], TracedForward.trace
    monkeypatch.setattr(TracedForward, "trace", lambda *given: traces.append(1) or trace(*given))
    for shape in (3, 2, 8), (3, 9, 8), (3, 40, 8), (7, 9, 8):
        assert_close(ours(x := draw(*shape)), theirs(x))
    assert len(traces) == 2
    ours.epsilon = theirs.epsilon = 0.5
    ours.weight, theirs.weight = (nn.Parameter(torch.full((8,), 3.0, device=DEVICE)) for _ in range(2))
    for x in draw(3, 1, 8), draw(3, 8, 2).mT, draw(3, 2, 24)[..., :8], draw(3, 2, 8, dtype=torch.float64):
        assert_close(y := ours(x), theirs(x))
        assert count_normrun(y) == 1
    with torch.autocast(DEVICE_TYPE, torch.bfloat16), torch.inference_mode():
        assert_close(ours(x := draw(3, 2, 8, dtype=torch.bfloat16)), theirs(x), rtol=2**-7, atol=0)
    assert ours(draw(0, 2, 8)).shape == (0, 2, 8)


class Halving(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, dy: dy / 2)


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: x - x.mean(-1, True).detach(), "its own gradients"),
        (lambda self, x: x - x.data.mean(-1, True), "its own gradients"),
        (lambda self, x: Halving.apply(x - x.mean(-1, True)), "its own gradients"),
        (lambda self, x: setattr(self, "last", x) or x - x.mean(-1, True), "changes its own attributes"),
        (lambda self, x: x.sub_(x.mean(-1, True)), "no op for sub_"),
        (lambda self, x: x - x.mean(-1, True) + torch.rand_like(x), "no op for rand_like"),
        (lambda self, x: x / float(x.abs().amax()), "tracing it failed|does not follow from sizes"),
        (lambda self, x: (x - x.mean(-1, True), x), "one normalized tensor"),
    ],
)
def test_what_a_trace_would_lose_is_left(forward, reason):
    module = type("OddNorm", (nn.Module,), {"forward": forward})()
    report = accelerate(nn.Sequential(module))
    assert not report.changed and type(module).forward is forward
    assert re.search("left 0: .*(" + reason + ")", str(report))


def test_a_subclass_keeps_what_it_adds():
    class Shifted(nn.LayerNorm):
        def forward(self, x, shift=0):
            return super().forward(x.flip(-1)) + shift

    class Functional(nn.Module):
        def forward(self, x):
            return F.layer_norm(x, x.shape[-2:]).square()

    Functional.__name__ = "FunctionalNorm"
    x = draw(2, 3, 8, grad=True)
    for theirs, keys in (Shifted(8), {"shift": 2}), (Functional(), {}):
        ours, _ = converted(theirs)
        assert_close(y := ours(x, **keys), theirs(x, **keys))
        assert count_normrun(y) == 1


def test_modules_that_others_have_changed_are_left():
    model = nn.Sequential(nn.LazyBatchNorm1d(), nn.LayerNorm(8), nn.LayerNorm(8), nn.LayerNorm(8))
    model[1].forward = model[1].forward
    nn.utils.parametrize.register_parametrization(model[2], "weight", nn.Softplus())
    report = accelerate(model)
    assert list(report.changed) == ["3"]
    assert re.search("changed 1 .*left 0: .*lazy.*left 1: .*forward.*left 2: .*parametrized", str(report), re.DOTALL)
    with pytest.raises(normrun.BadInput, match="accelerate: .*function"):
        accelerate(lambda x: x)


def test_a_model_without_memory():
    with torch.device("meta"):
        model = HandWrittenNorm(8)
    assert accelerate(model).changed
    nn.init.ones_(model.to_empty(device=DEVICE).weight)
    assert count_normrun(model(draw(2, 8))) == 1


def test_keep_layout():
    model = nn.Sequential(nn.InstanceNorm2d(8), timm.layers.GroupNormAct(8, 2), timm.layers.GroupNorm1(8)).to(DEVICE)
    wanted = model(x := channels_last(draw(2, 8, 4, 5)))
    accelerate(model, keep_layout=True)
    assert_close(y := model(x), wanted)
    assert y.stride() == x.stride()


@pytest.mark.parametrize("make", [nn.LayerNorm, HandWrittenNorm])
def test_a_device_that_normrun_cannot_use_is_left_with_one_warning(monkeypatch, make):
    def fail(*arguments):
        raise normrun.ResourceError("broken on purpose")

    theirs, x = make(13), draw(4, 13)
    ours, _ = converted(theirs)
    monkeypatch.setattr(normrun.Plan, "_core_call", fail)
    with pytest.warns(UserWarning, match="to PyTorch: broken on purpose") as warned:
        assert_close([ours(x), ours(x)], [theirs(x)] * 2)
    assert len(warned) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["by_hand", "batchnorm"])
def test_onnx_export_gets_standard_ops(name, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = network(name, torch.float32).eval()
    accelerate(model)
    torch.onnx.export(model, (input_for(model),), tmp_path / "model.onnx", input_names=["x"], dynamo=False)
    session = runtime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {"x": (x := input_for(model)).cpu().contiguous().numpy()})
    assert_close(torch.from_numpy(y), model(x).cpu(), rtol=2e-5, atol=2e-5)
