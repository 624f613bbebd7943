"""Sizes at which indices, counters and sums overflow in other libraries. They need a GPU with 40 GB."""

import normrun
import pytest
import torch
from torch.testing import assert_close

FLOAT16 = {"atol": 2e-3, "rtol": 2e-3}


def run(op, *arrays, **keys):
    graph = normrun.Graph()
    layout = "contiguous" if arrays[0].is_contiguous() else "channels_last"
    inputs = {f"in{index}": array for index, array in enumerate(arrays)}
    results = getattr(graph, op)(
        *(graph.input(name, array.shape, array.dtype, layout=layout) for name, array in inputs.items()), **keys
    )
    for index in range(3):
        graph.output(f"out{index}", results[index], arrays[0].dtype if index == 0 else "float32")
    return list(normrun.compile(graph)(inputs).values())


def draw(shape, channels_last=False, dtype=torch.float16):
    torch.cuda.empty_cache()
    order = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device="cuda", memory_format=order).normal_(1, 2)


def standardized(x, axes):
    variance, mean = torch.var_mean(x.double(), axes, correction=0, keepdim=True)
    inv_variance = (variance + 1e-5).rsqrt()
    return (x - mean) * inv_variance, inv_variance


def check_layernorm(rows, width):
    x, dy = draw((rows, width)), draw((rows, width))
    y = run("layernorm", x)[0]
    dx, dscale, dbias = run("layernorm_backward", dy, x)
    sums = torch.zeros(2, width, dtype=torch.float64, device="cuda")
    for own_x, own_dy, own_y, own_dx in zip(*(tensor.split(2**27 // width) for tensor in (x, dy, y, dx)), strict=True):
        (unit, factor), gradient = standardized(own_x, 1), own_dy.double()
        assert_close(own_y.double(), unit, **FLOAT16)
        wanted = factor * (gradient - gradient.mean(1, True) - unit * (gradient * unit).mean(1, True))
        assert_close(own_dx.double(), wanted, **FLOAT16)
        sums += torch.stack([(gradient * unit).sum(0), gradient.sum(0)])
    for got, wanted in zip((dscale, dbias), sums, strict=True):
        assert_close(got.double(), wanted, atol=2e-5 * wanted.abs().max(), rtol=2e-5)


@pytest.mark.parametrize("shape", [(2**19 + 3, 4096), (2**20 + 3, 4096), (65_537, 65_537), (5, 1_048_577), (70_000, 8)])
def test_layernorm_both_ways(gpu, shape):
    check_layernorm(*shape)


@pytest.mark.parametrize("width", range(256, 8193, 256))
def test_every_width(gpu, width):
    check_layernorm(300, width)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (513, 64, 256, 256),
        (1025, 64, 256, 256),
        (65_537, 8, 2, 2),
        (3, 65_537, 2, 2),
        (2, 8, 65_537, 1),
        (2, 8, 1, 65_537),
    ],
)
def test_batchnorm(gpu, shape, channels_last):
    x = draw(shape, channels_last)
    y = run("batchnorm", x)[0]
    for channel in (0, shape[1] // 2, shape[1] - 1):
        assert_close(y[:, channel].double(), standardized(x[:, channel], (0, 1, 2))[0], **FLOAT16)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_group_of_38_million(gpu, channels_last):
    x = draw((1, 16, 2180, 2180), channels_last, torch.float32)
    y = run("groupnorm", x, groups=2)[0]
    assert_close(y.double().reshape(2, -1), standardized(x.reshape(2, -1), 1)[0], atol=1e-5, rtol=0)
