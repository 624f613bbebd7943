"""The matrix products that the backend takes with the work around them. Without a GPU, the core decides as for one."""

import copy

import pytest
import torch
import torch.nn.functional as F
from interpreter import Interpreted
from networks import input_for, network
from normrun.torch._backend import products
from support import DEVICE, DEVICE_TYPE, channels_last, draw, error, shuffled, step
from torch import nn


@pytest.fixture(autouse=True)
def as_on_a_gpu(core_decides, monkeypatch):
    if DEVICE == "cpu":
        core_decides(arch="sm_90")
        monkeypatch.setattr(products, "DEVICES", ("cpu",))


def taken_products(compiled):
    """For each region that has products: how many."""
    counts = [decision.ops.count("product") for decision in compiled.decisions]
    return [count for count in counts if count]


def flattened(results):
    return [results["result"], *results["inputs"], *results["parameters"].values()]


def assert_as_close_as_eager(model, compiled, x):
    exact = step(copy.deepcopy(model).double(), x.double())
    eager, got = step(copy.deepcopy(model), x), step(compiled, x, module=model)
    for own, theirs, wanted in zip(*map(flattened, (got, eager, exact)), strict=True):
        assert error(own, wanted) <= 1.5 * error(theirs, wanted) + 1e-4


class Layer(nn.Module):
    """A Llama's layer, with a running sum in the place of attention."""

    def __init__(self, width=128):
        super().__init__()
        self.first, self.second = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.k, self.out, self.gate, self.up, self.down = (nn.Linear(width, width) for _ in range(6))

    def forward(self, x):
        normed = self.first(x)
        x = x + self.out(self.q(normed).cumsum(-1) * 0.1 + self.k(normed).cumsum(-1) * 0.1)
        normed = self.second(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


@pytest.mark.parametrize("rows", [(1, 1), (8, 1), (2, 3)])
def test_with_few_rows_all_between_two_attentions_is_one_region(rows):
    model = shuffled(nn.Sequential(Layer(), Layer())).bfloat16().requires_grad_(False)
    compiled, x = Interpreted(model), draw(*rows, 128, dtype=torch.bfloat16)
    exact = copy.deepcopy(model).double()(x.double())
    assert error(compiled(x), exact) <= 1.5 * error(model(x), exact)
    assert taken_products(compiled) == [2, 6, 4]
    assert compiled.remaining() <= {"cumsum", "prefer_order"}


def test_few_rows_train_too():
    model = shuffled(Layer()).bfloat16()
    compiled = Interpreted(model)
    assert_as_close_as_eager(model, compiled, draw(4, 128, dtype=torch.bfloat16))
    assert taken_products(compiled)


def test_with_many_rows_an_activation_joins_its_product_both_ways():
    model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64))
    model = shuffled(model).bfloat16()
    compiled = Interpreted(model)
    assert_as_close_as_eager(model, compiled, draw(8, 1024, 64, dtype=torch.bfloat16))
    forward, backward = (decision.ops for decision in compiled.decisions if "product" in decision.ops)
    assert "erf" in forward and "var_mean" not in forward
    assert "erf" in backward and "sum" in backward


def test_a_gate_takes_both_its_products():
    model = shuffled(Layer(64)).bfloat16().requires_grad_(False)
    compiled, x = Interpreted(model), draw(8192, 64, dtype=torch.bfloat16)
    exact = copy.deepcopy(model).double()(x.double())
    assert error(compiled(x), exact) <= 1.5 * error(model(x), exact)
    assert taken_products(compiled) == [2, 1]


def test_a_pointwise_convolution_computes_its_batchnorms_sums_both_ways():
    def block(inner, outer, window):
        return nn.Conv2d(inner, outer, window, padding=window // 2, bias=False), nn.BatchNorm2d(outer), nn.ReLU()

    # A GPU takes a size at which fusing clearly pays. At the CPU's size, a real card's figures could tip the choice.
    batch, channels, side = (16, 64, 32) if DEVICE == "cpu" else (128, 128, 56)
    model = nn.Sequential(*block(8, channels, 3), *block(channels, channels, 1), nn.Conv2d(channels, 8, 3))
    model = shuffled(model).bfloat16().to(memory_format=torch.channels_last)
    compiled = Interpreted(model)
    assert_as_close_as_eager(model, compiled, channels_last(draw(batch, 8, side, side, dtype=torch.bfloat16)))
    forward, backward = (decision.ops for decision in compiled.decisions if "pointwise_convolution" in decision.ops)
    assert "var_mean" in forward and "sum" in backward


def test_a_convolution_that_stays_keeps_its_one_backward_call():
    model = nn.Conv2d(8, 8, 1).to(DEVICE, torch.bfloat16, memory_format=torch.channels_last)
    compiled = Interpreted(model)
    assert_as_close_as_eager(model, compiled, channels_last(draw(2, 8, 9, 9, dtype=torch.bfloat16)))
    assert (
        len(compiled.graphs[1].find_nodes(op="call_function", target=torch.ops.aten.convolution_backward.default)) == 1
    )


def test_products_under_autocast_are_as_accurate_as_eager():
    model = network("by_hand", torch.float32)
    x, compiled = input_for(model, 16), Interpreted(model)
    exact = step(copy.deepcopy(model).double(), x.double())
    got, eager = (
        step(torch.autocast(DEVICE_TYPE, torch.bfloat16)(run), x, module=model) for run in (compiled, model.forward)
    )
    assert any("product" in decision.ops and decision.reason is None for decision in compiled.decisions)
    assert error(got["result"], exact["result"]) < 2 * error(eager["result"], exact["result"])
    assert error(got["inputs"][0], exact["inputs"][0]) < 2 * error(eager["inputs"][0], exact["inputs"][0])
