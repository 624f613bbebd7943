"""The reference device, which judges all others, against NumPy. Gradients are checked by central differences."""

import math

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RANDOM = np.random.default_rng(1)
X, DY = RANDOM.normal(size=(2, 3, 4, 5))
CHANNEL, OTHER = RANDOM.uniform(0.5, 1.5, size=(2, 4))
ROW = RANDOM.uniform(0.5, 1.5, size=5)
erf = np.vectorize(math.erf)


@pytest.fixture
def op(normrun, tmp_path):
    def run(name, inputs, outputs, **attributes):
        graph = {
            "version": 1,
            "inputs": {port: {"shape": np.shape(value), "dtype": "float64"} for port, value in inputs.items()},
            "nodes": [
                {"op": name, "inputs": {p: p for p in inputs}, "outputs": {p: "=" + p for p in outputs}, **attributes}
            ],
            "outputs": {"=" + port: {"dtype": "float64"} for port in outputs},
        }
        save_file({port: np.array(value, np.float64) for port, value in inputs.items()}, tmp_path / "in.safetensors")
        files = ["--input=in.safetensors", "--output=out.safetensors"]
        normrun("run", normrun.write("g.json", graph), "--device=reference", *files)
        results = load_file(tmp_path / "out.safetensors")
        return [results["=" + port] for port in outputs]

    return run


def assert_close(got, want, tolerance=1e-11):
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one.squeeze(), np.squeeze(other), rtol=tolerance, atol=tolerance)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def gradient(function, at):
    steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(DY * (function(at + step) - function(at - step))).sum() / 2e-6 for step in steps], at.shape)


NORMS = {
    "layernorm": (lambda x: standardized(x, 2), ROW, {}),
    "rmsnorm": (lambda x: x / np.sqrt((x * x).mean(2, keepdims=True) + 1e-5), ROW, {}),
    "batchnorm": (lambda x: standardized(x, (0, 2)), CHANNEL, {}),
    "instancenorm": (lambda x: standardized(x, 2), CHANNEL, {}),
    "groupnorm": (lambda x: standardized(x.reshape(3, 2, 10), 2).reshape(x.shape), CHANNEL, {"groups": 2}),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms(op, name):
    normalize, scale, attributes = NORMS[name]
    bias = scale[::-1]

    def forward(x=X, scale=scale, bias=bias):
        shape = (4, 1) if scale.size == 4 else (5,)
        return normalize(x) * scale.reshape(shape) + bias.reshape(shape)

    assert_close(op(name, {"x": X, "scale": scale, "bias": bias}, ["y"], **attributes), [forward()])
    wanted = [
        gradient(forward, X),
        gradient(lambda s: forward(scale=s), scale),
        gradient(lambda b: forward(bias=b), bias),
    ]
    inputs = {"dy": DY, "x": X, "scale": scale}
    assert_close(op(name + "_backward", inputs, ["dx", "dscale", "dbias"], **attributes), wanted, 1e-7)
    statistics = ["inv_variance"] if name == "rmsnorm" else ["mean", "inv_variance"]
    saved = dict(zip(statistics, op(name, {"x": X}, statistics, **attributes), strict=True))
    assert_close(op(name + "_backward", inputs | saved, ["dx", "dscale", "dbias"], **attributes), wanted, 1e-7)


def test_batchnorm_in_steps(op):
    running = {"running_mean": CHANNEL, "running_variance": OTHER}
    names = ["next_running_mean", "next_running_variance"]
    wanted = [0.9 * CHANNEL + 0.1 * X.mean((0, 2)), 0.9 * OTHER + 0.1 * X.var((0, 2), ddof=1)]
    assert_close(op("batchnorm", {"x": X} | running, names), wanted)

    sums = dict(zip(["sum", "sq_sum", "count"], op("genstats", {"x": X}, ["sum", "sq_sum", "count"]), strict=True))
    assert_close(sums.values(), [X.sum((0, 2)), (X * X).sum((0, 2)), 15])
    *updated, eq_scale, eq_bias = op("bn_finalize", sums | running, [*names, "eq_scale", "eq_bias"])
    assert_close([*updated, X * eq_scale + eq_bias], [*wanted, standardized(X, (0, 2))])

    stored = {"x": X, "mean": CHANNEL, "variance": OTHER}
    factor = 1 / np.sqrt(OTHER[:, None] + 1e-5)
    assert_close(op("batchnorm_inference", stored, ["y"]), [(X - CHANNEL[:, None]) * factor])
    assert_close(op("dbn", stored | {"dy": DY}, ["dx"], frozen=True), [DY * factor])


@pytest.mark.parametrize(
    ("name", "attributes", "formula"),
    [
        ("relu", {}, lambda x: np.maximum(x, 0)),
        ("leaky_relu", {"negative_slope": 0.3}, lambda x: np.where(x > 0, x, 0.3 * x)),
        ("gelu", {}, lambda x: x * (1 + erf(x / 2**0.5)) / 2),
        ("gelu", {"approximate": "tanh"}, lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2),
        ("silu", {}, lambda x: x / (1 + np.exp(-x))),
        ("sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
        ("tanh", {}, np.tanh),
        ("hardswish", {}, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    ],
)
def test_activations(op, name, attributes, formula):
    assert_close(op(name, {"x": 3 * X}, ["y"], **attributes), [formula(3 * X)])
    assert_close(op(name + "_backward", {"dy": DY, "x": 3 * X}, ["dx"], **attributes), [gradient(formula, 3 * X)], 1e-7)


def test_pointwise(op):
    a = np.abs(X).round(1) + 0.5
    b = a[0, 0]
    binary = {
        "add": a + b,
        "sub": a - b,
        "mul": a * b,
        "div": a / b,
        "pow": a**b,
        "min": np.minimum(a, b),
        "max": np.maximum(a, b),
    }
    for name, wanted in (binary | {"gt": a > b, "ge": a >= b, "lt": a < b, "le": a <= b, "eq": a == b}).items():
        assert_close(op(name, {"a": a, "b": b}, ["y"]), [wanted])
    unary = {
        "neg": -a,
        "abs": a,
        "sqrt": a**0.5,
        "rsqrt": a**-0.5,
        "reciprocal": 1 / a,
        "exp": np.exp(a),
        "log": np.log(a),
        "erf": erf(a),
        "exp2": np.exp2(a),
        "log2": np.log2(a),
        "sin": np.sin(a),
        "cos": np.cos(a),
        "round": np.round(a),
        "floor": np.floor(a),
        "ceil": np.ceil(a),
    }
    for name, wanted in unary.items():
        assert_close(op(name, {"x": -a if name == "abs" else a}, ["y"]), [wanted])
    assert_close(op("clamp", {"x": X, "min": -0.5, "max": ROW}, ["y"]), [np.clip(X, -0.5, ROW)])
    assert_close(op("where", {"condition": X > 0, "a": DY, "b": ROW}, ["y"]), [np.where(X > 0, DY, ROW)])


def test_reductions_and_views(op):
    for name in ["sum", "mean", "max", "min"]:
        assert_close(op("reduce_" + name, {"x": X}, ["y"], axes=[0, -1]), [getattr(X, name)((0, 2))])
    assert_close(op("reshape", {"x": X}, ["y"], shape=[10, -1]), [X.reshape(10, 6)])
    assert_close(op("transpose", {"x": X}, ["y"], perm=[2, 0, 1]), [X.transpose(2, 0, 1)])


def test_moments(op):
    ports = ["mean", "variance"]
    assert_close(op("moments", {"x": X}, ports), [X.mean(), X.var()])
    mean, variance = op("moments", {"x": X}, ports, axes=[0, -1], keepdims=False, correction=1)
    assert mean.shape == variance.shape == (4,)
    assert_close([mean, variance], [X.mean((0, 2)), X.var((0, 2), ddof=1)])
    assert_close(op("moments", {"x": X}, ["variance"], axes=[0], correction=4), [np.full((4, 5), np.inf)])
    assert_close(op("moments", {"x": X[:0]}, ports, axes=[0], correction=1), np.zeros((2, 4, 5)))


def test_a_negative_correction_is_refused(normrun, graph):
    graph["nodes"][1] = {"op": "moments", "inputs": ["h"], "outputs": ["y"], "correction": -1}
    assert '(moments), "correction": -1 is negative' in normrun.refusal("check", normrun.write("g.json", graph))


def test_ne_and_size(op):
    assert_close(op("ne", {"a": [1, 2, np.nan, 0], "b": [1, 3, np.nan, -0.0]}, ["y"]), [[0, 1, 1, 0]])
    (along,) = op("size", {"x": X}, ["y"], axes=[0, -1])
    assert (along.shape, along) == ((), 15)
    assert op("size", {"x": X}, ["y"]) == [60]


def test_dbn_weight_gives_the_gradients_of_batchnorm(op):
    inputs = {"dy": DY, "x": X, "scale": CHANNEL, "mean": X.mean((0, 2)), "inv_variance": X.std((0, 2)) ** -1}
    ports = ["dscale", "dbias", "eq_scale_dy", "eq_scale_x", "eq_bias"]
    dscale, dbias, of_dy, of_x, bias = op("dbn_weight", inputs, ports)
    assert dscale.shape == dbias.shape == (4,)
    assert_close([of_dy * DY + of_x * X + bias, dscale, dbias], op("dbn", inputs, ["dx", "dscale", "dbias"]))
    assert_close(op("dbn_weight", inputs | {"dy": DY[:0], "x": X[:0]}, ["eq_scale_x", "eq_bias"]), np.zeros((2, 4)))


def test_softplus_keeps_its_relative_accuracy(op):
    x = np.array([-np.inf, -700, -40, -1, 0, 1, 40, 1000, np.inf])
    np.testing.assert_allclose(op("softplus", {"x": x}, ["y"])[0], np.logaddexp(x, 0), rtol=1e-14)
    assert np.isnan(op("softplus", {"x": np.nan}, ["y"])[0])
