from operator import itemgetter

import normrun
import normrun.torch
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close


def residual_norm(dtype="float32"):
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("rows", 1), 64], dtype)
    h = x + graph.input("skip", ["rows", 64], dtype)
    y = graph.layernorm(h, graph.input("scale", [64], dtype), epsilon=graph.input("epsilon", [], dtype, host=True)).y
    graph.output("h", h, dtype)
    graph.output("y", graph.gelu(y), dtype)
    graph.output("mask", graph.gt(y, 0), "bool")
    return graph


def in_torch(x, skip, scale, epsilon):
    return {"h": x + skip, "y": F.gelu(F.layer_norm(x + skip, [64], scale, None, epsilon))}


def leaves(rows, device):
    shapes = {"x": (rows, 64), "skip": (rows, 64), "scale": (64,)}
    return {name: torch.randn(shape, device=device, requires_grad=name != "skip") for name, shape in shapes.items()}


def loss_and_gradients(function, inputs):
    y = function(**inputs, epsilon=0.01)["y"]
    return y, torch.autograd.grad(y.square().sum() + y.sum(), [inputs["x"], inputs["scale"]])


def test_plans_take_and_give_tensors(device):
    inputs = leaves(5, device) | {"x": torch.randn(64, 5, device=device).T}
    outputs = normrun.compile(residual_norm())(**inputs, epsilon=0.1)
    assert outputs.pop("mask").dtype == torch.bool
    assert_close(outputs, in_torch(**inputs, epsilon=0.1))
    with pytest.raises(normrun.BadInput, match='"scale".*meta'):
        normrun.compile(residual_norm())(**inputs | {"scale": torch.empty(64, device="meta")}, epsilon=0.1)


def test_gradcheck(device):
    function = normrun.torch.Function(residual_norm("float64"))
    inputs = [tensor.detach().double().requires_grad_() for tensor in leaves(2, device).values()]
    assert torch.autograd.gradcheck(
        lambda x, skip, scale: itemgetter("h", "y")(function(x=x, skip=skip, scale=scale, epsilon=0.1)), inputs
    )


def test_under_torch_compile(device):
    function = normrun.torch.Function(residual_norm())
    compiled = torch.compile(lambda **inputs: function(**inputs), fullgraph=True)
    for rows in (4, 9, 33):
        inputs = leaves(rows, device)
        assert_close(loss_and_gradients(compiled, inputs), loss_and_gradients(in_torch, inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "wrap", [lambda module: module, lambda module: torch.compile(module, fullgraph=True)], ids=["eager", "compiled"]
)
def test_running_statistics(device, wrap):
    from replace_norms import replace_norms

    wanted, got = (torch.nn.Sequential(torch.nn.BatchNorm2d(6)).to(device) for _ in range(2))
    x = torch.randn(4, 6, 5, 5, device=device).to(memory_format=torch.channels_last)
    replace_norms(got)(x.clone()), wanted(x)
    for module in (wanted, wrap(got)):
        module(x).tanh().sum().backward()
    assert_close(got.state_dict(), wanted.state_dict())
    assert_close(got[0].weight.grad, wanted[0].weight.grad)


def test_work_goes_on_the_current_stream_and_can_be_captured(gpu):
    function = normrun.torch.Function(residual_norm())
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = leaves(300, gpu)
        loss_and_gradients(function, inputs)
        replay = torch.cuda.CUDAGraph()
        with torch.cuda.graph(replay, stream=torch.cuda.current_stream()):
            captured = loss_and_gradients(function, inputs)
        with torch.no_grad():
            inputs["x"].normal_()
        replay.replay()
        assert_close(captured, loss_and_gradients(in_torch, inputs), atol=1e-3, rtol=1e-4)


def test_weights_move_to_the_arrays(device):
    graph = residual_norm()
    inputs = leaves(3, device)
    graph.weights["scale"] = inputs["scale"].detach().cpu().numpy()
    y = normrun.compile(graph)(x=inputs["x"], skip=inputs["skip"], epsilon=0.1)["y"]
    assert_close(y, in_torch(**inputs, epsilon=0.1)["y"])
