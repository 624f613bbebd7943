"""The rules on numbers: one value for a tensor, exact integers, infinities, and the range of float32."""

import json
from pathlib import Path

import ml_dtypes
import normrun
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
#: Each holds a product or a quotient that a back end could round in two ways.
FORMULAS = {
    "multiply-add": lambda graph, x: x * 0.7 + graph.reduce_sum(x, axes=[2]) * 0.1,
    "quotient": lambda graph, x: x / (graph.reduce_sum(x * x, axes=[2]) + 3),
    "layernorm": lambda graph, x: graph.layernorm(graph.silu(x)).y,
    "batchnorm": lambda graph, x: graph.batchnorm(x).y * 1.3 - x,
    "groupnorm": lambda graph, x: graph.gelu(graph.groupnorm(x, groups=3).y),
}


def draw(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_reader_of_a_tensor_sees_the_same_bits(formula, axis, dtype):
    x = draw(7, 12, 37, dtype=dtype)
    graph = normrun.Graph()
    h = FORMULAS[formula](graph, graph.input("x", x.shape, dtype))
    graph.output("hits", graph.reduce_sum(graph.eq(h, graph.reduce_max(h, axes=[axis])), axes=[axis]), dtype)
    graph.output("gap", graph.reduce_min(h - graph.reduce_min(h, axes=[axis]), axes=[axis]), dtype)
    got = normrun.compile(graph, "cpu")(x=x)
    assert (got["hits"] >= 1).all() and not got["gap"].any()


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("formula", ["multiply-add", "quotient", "batchnorm"])
def test_the_gradient_of_a_maximum_finds_its_element(formula, axis):
    x = draw(7, 12, 37)
    graph = normrun.Graph()
    h = FORMULAS[formula](graph, graph.input("x", x.shape, "float32"))
    graph.output("loss", graph.reduce_sum(graph.reduce_max(h, axes=[axis]), keepdims=False), "float32")
    got, want = (normrun.compile(graph.grad("loss", "x"), device)(x=x)["grad_x"] for device in ("cpu", "reference"))
    assert np.isfinite(want).all() and want.any()
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5 * np.abs(want).max())


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("dtype", "base"), [(np.int32, 2**31 - 2), (np.int32, -(2**24) - 1), (np.int64, 2**53 - 1)])
def test_integers_are_compared_exactly(device, dtype, base):
    a, b = np.array([base - 1, base, base + 1], dtype), np.full(3, base, dtype)
    graph = normrun.Graph()
    left, right = graph.input("a", [3], dtype), graph.input("b", [3], dtype)
    others = {"tensor": right, "number": base, "constant": graph.input("c", [1], dtype, value=base)}
    others["view"] = graph.reshape(graph.transpose(graph.reshape(right, [3, 1]), [1, 0]), [3])
    wanted = {"eq": a == b, "gt": a > b, "ge": a >= b, "lt": a < b, "le": a <= b}
    for op in wanted:
        for kind, other in others.items():
            graph.output(f"{op} {kind}", getattr(graph, op)(left, other), "bool")
    for name, got in normrun.compile(graph, device)(a=a, b=b).items():
        assert got.tolist() == wanted[name.split()[0]].tolist(), name


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_infinities_and_nan_can_be_spelled(device):
    graph = normrun.Graph()
    x = graph.input("x", [3], "float32")
    masked = graph.where(graph.gt(x, 0), x, -np.inf)
    graph.output("weights", graph.exp(masked - graph.reduce_max(masked)), "float32")
    graph.output("held", graph.clamp(x, 0, np.float32("inf")), "float32")
    graph.output("shifted", x + graph.input("shift", [3], "float32", value=[np.inf, np.nan, 1]), "float32")
    text = json.dumps(json.loads(graph.to_json()), allow_nan=False)
    assert all(f'{{"number": "{word}"}}' in text for word in ("-inf", "inf", "nan"))

    got = normrun.compile(json.loads(text), device)(x=np.float32([-1, 2, 2]))
    assert got["weights"].tolist() == [0, 1, 1] and got["held"].tolist() == [0, 2, 2]
    np.testing.assert_array_equal(got["shifted"], [np.inf, np.nan, 3])
    assert normrun.Graph.from_dict(json.loads(text.replace("-inf", "inf"))).hash() != graph.hash()
    with pytest.raises(normrun.BadInput, match='"minus infinity"'):
        normrun.compile(json.loads(text.replace("-inf", "minus infinity")))


def test_a_norm_is_right_until_its_squares_overflow():
    x = draw(2, 4096)
    graph = normrun.Graph()
    graph.output("y", graph.rmsnorm(graph.input("x", x.shape, "float32")).y, "float32")
    want = x / np.sqrt((x.astype(np.float64) ** 2).mean(1, keepdims=True))
    np.testing.assert_allclose(normrun.compile(graph, "cpu")(x=x * np.float32(1e17))["y"], want, rtol=2e-5)
    precise = normrun.compile(graph.to_dict() | {"compute_dtype": "float64"}, "cpu")
    np.testing.assert_allclose(precise(x=x * np.float32(1e30))["y"], want, rtol=2e-5)


def test_the_float8_example_takes_a_block_of_zeros():
    x = np.ones((1, 2048), ml_dtypes.bfloat16)
    x[0, 128:256] = 0
    plan = normrun.compile(ROOT / "graphs/examples/rmsnorm_fp8_blocks.json", "cpu")
    got = plan(x=x, scale=np.ones(2048, ml_dtypes.bfloat16))
    restored = (got["q"].astype(np.float32) * got["q_scale"]).reshape(x.shape)
    np.testing.assert_allclose(restored, x.astype(np.float32) / np.sqrt(15 / 16), rtol=2e-5)


def test_integers_keep_all_their_bits_from_literals_constants_and_host_values():
    wide = 2**62 + 1
    graph = normrun.Graph()
    host, constant = graph.input("host", [], "int64", host=True), graph.input("constant", [2], "int64", value=[wide, 7])
    graph.output("y", (constant - host) * 3 // 2 % 1000 + wide, "int64")
    plan = normrun.compile(json.loads(graph.to_json()), "cpu")
    for value in (wide - 2, np.int64(wide - 4), wide - 6):
        assert plan(host=value)["y"][0] == wide + (wide - int(value)) * 3 // 2
    with pytest.raises(normrun.BadInput, match="does not fit in 64 bits"):
        plan(host=2**63)
