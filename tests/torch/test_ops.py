"""The ops that take their meaning from PyTorch's, against those: results and gradients."""

import math

import normrun
import normrun.torch
import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_same, channels_last, draw
from torch.testing import assert_close


def function_of(build, dtype="float64", **tensors):
    graph = normrun.Graph()
    ports = [graph.input(name, tensor.shape, tensor.dtype) for name, tensor in tensors.items()]
    graph.output("y", build(graph, *ports), dtype)
    return normrun.torch.Function(graph)


def assert_as_pytorch(build, formula, x, **others):
    x = x.requires_grad_()
    got, wanted = function_of(build, x=x, **others)(x=x, **others)["y"], formula(x, *others.values())
    seed = torch.randn_like(wanted)
    assert_same(*([y, *torch.autograd.grad(y, x, seed)] for y in (got, wanted)))


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_of_large_and_masked_values(op, axis):
    x = draw(5, 67, dtype=torch.float64) * 8 + 900
    x[1:3, 5:40] = -math.inf
    assert_as_pytorch(lambda graph, x: getattr(graph, op)(x, axis=axis), lambda x: getattr(x, op)(axis), x)


@pytest.mark.parametrize(
    "keys", [{}, {"reduction": "none"}, {"reduction": "sum", "label_smoothing": 0.1}, {"ignore_index": 0}], ids=str
)
def test_cross_entropy(keys):
    target = torch.tensor([3, keys.get("ignore_index", -100), 130, 1], device=DEVICE)
    assert_as_pytorch(
        lambda graph, x, target: graph.cross_entropy(x, target, **keys),
        lambda x, target: F.cross_entropy(x, target, **keys),
        draw(4, 131, dtype=torch.float64) * 5,
        target=target,
    )


def test_a_target_that_is_no_class_gives_nan():
    tensors = {"x": draw(3, 5), "target": torch.tensor([5, 1, -1], device=DEVICE)}
    function = function_of(lambda graph, *ports: graph.cross_entropy(*ports, reduction="none"), **tensors)
    assert function(**tensors)["y"].isnan().tolist() == [True, False, True]


@pytest.mark.parametrize("op", ["argmax", "argmin"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_argmax_takes_the_first_of_a_tie_and_any_nan(op, dtype):
    x = draw(4, 3000).round().to(dtype)
    x[2, [777, 2000]] = math.nan if dtype.is_floating_point else 2**60
    x[2, 2000] += 1
    y = function_of(lambda graph, x: getattr(graph, op)(x, keepdims=False), "int64", x=x)(x=x)["y"]
    assert_close(y.cpu(), getattr(x.cpu(), op)(-1))


def test_take_along():
    assert_as_pytorch(
        lambda graph, x, indices: graph.take_along(x, indices, axis=1),
        lambda x, indices: x.take_along_dim(indices, 1),
        draw(3, 7, 4, dtype=torch.float64),
        indices=torch.randint(3, (3, 9, 1), device=DEVICE),
    )


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    "keys", [{"kernel": [2, 2]}, {"kernel": [6, 5]}, {"kernel": [3, 3], "stride": [2, 1], "padding": [1, 1]}], ids=str
)
def test_pooling_of_values_with_ties(op, keys, layout):
    x = layout(draw(2, 8, 13, 10, dtype=torch.float64).round())
    pool = getattr(F, op + "2d")
    assert_as_pytorch(lambda graph, x: getattr(graph, op)(x, **keys), lambda x: pool(x.contiguous(), *keys.values()), x)


def test_upsampling_and_padding():
    assert_as_pytorch(
        lambda graph, x: graph.pad(graph.upsample(x, [2, 3]), axis=-1, before=-1, after=2, value=0.1),
        lambda x: F.pad(F.interpolate(x, scale_factor=(2, 3)), (-1, 2), value=0.1),
        draw(2, 3, 4, 5, dtype=torch.float64),
    )
