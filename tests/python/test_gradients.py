"""Every op's derived gradient against central differences in float64."""

import re
from pathlib import Path

import normrun
import numpy as np
import pytest

RANDOM = np.random.default_rng(2)
X, ROW, CHANNEL = (3, 4, 5), (5,), (4,)
BINARY = ["add", "sub", "mul", "div", "pow", "min", "max", "mod", "floor_div"]
ACTIVATIONS = ["relu", "leaky_relu", "gelu", "silu", "sigmoid", "tanh", "hardswish"]
POSITIVE = ["sqrt", "rsqrt", "reciprocal", "log", "log2"]
RUNNING = {"running_mean": CHANNEL, "running_variance": CHANNEL}
NORMS = [
    ("layernorm", {"x": X, "scale": ROW, "bias": ROW}, {}),
    ("layernorm", {"x": X, "scale": (3, 1, 5), "bias": (4, 1)}, {}),
    ("layernorm", {"x": X, "scale": (4, 5), "bias": ()}, {"axes": [1, 2]}),
    ("rmsnorm", {"x": X, "scale": ROW, "bias": (3, 1, 1)}, {}),
    ("batchnorm", {"x": X, "scale": CHANNEL, "bias": (1, 4, 1)}, {}),
    ("batchnorm", {"x": X, "scale": CHANNEL, "bias": CHANNEL}, {"sync": True}),
    ("batchnorm_inference", {"x": X, "scale": CHANNEL, "bias": CHANNEL, "mean": CHANNEL, "variance": CHANNEL}, {}),
    ("instancenorm", {"x": X, "scale": CHANNEL, "bias": CHANNEL}, {}),
    ("groupnorm", {"x": X, "scale": CHANNEL, "bias": CHANNEL}, {"groups": 2}),
]
CASES = [
    *NORMS,
    ("layernorm", {"x": X, "epsilon": ()}, {}),
    ("batchnorm", {"x": X, "momentum": (), **RUNNING}, {}),
    ("genstats", {"x": X}, {}),
    ("bn_finalize", {"sum": CHANNEL, "sq_sum": CHANNEL, "scale": CHANNEL, "bias": CHANNEL, **RUNNING}, {"count": 15}),
    ("layernorm_backward", {"dy": X, "x": X, "scale": ROW}, {}),
    ("rmsnorm_backward", {"dy": X, "x": X, "scale": ROW, "inv_variance": (3, 4)}, {}),
    ("batchnorm_backward", {"dy": X, "x": X, "scale": CHANNEL}, {}),
    ("dbn_weight", {"dy": X, "x": X, "scale": CHANNEL, "mean": CHANNEL, "inv_variance": CHANNEL}, {}),
    ("instancenorm_backward", {"dy": X, "x": X, "scale": CHANNEL}, {}),
    ("groupnorm_backward", {"dy": X, "x": X, "scale": CHANNEL}, {"groups": 2}),
    ("matmul", {"a": (4, 5), "b": (5, 2), "c": (2,), "alpha": (), "beta": ()}, {}),
    ("matmul", {"a": X, "b": (5, 2)}, {}),
    ("matmul", {"a": (4, 5), "b": (3, 5, 2), "c": (3, 1, 1)}, {}),
    ("matmul", {"a": (2, 1, 4, 5), "b": (3, 5, 2)}, {}),
    *((op, {"a": a, "b": b}, {}) for op in BINARY for a, b in ((X, X), ((3, 1, 5), (4, 1)), ((), ROW))),
    *((op, {"x": X}, {}) for op in [*ACTIVATIONS, *POSITIVE, "identity", "neg", "abs", "exp", "erf", "all_reduce"]),
    *((op + "_backward", {"dy": X, "x": X}, {}) for op in ACTIVATIONS),
    *((op, {"x": X}, {}) for op in ["softplus", "exp2", "sin", "cos", "round", "floor", "ceil"]),
    ("gelu", {"x": X}, {"approximate": "tanh"}),
    ("clamp", {"x": X, "min": ROW, "max": (4, 1)}, {}),
    ("where", {"condition": X, "a": ROW, "b": (4, 1)}, {}),
    *(
        (f"reduce_{kind}", {"x": X}, keys)
        for kind in ("sum", "mean", "max", "min")
        for keys in ({}, {"axes": [0, 2], "keepdims": False})
    ),
    ("moments", {"x": X}, {}),
    ("moments", {"x": X}, {"axes": [0, 2], "keepdims": False, "correction": 1}),
    ("size", {"x": X}, {"axes": [1]}),
    *((op, {"x": X}, {"axis": axis}) for op in ("softmax", "log_softmax") for axis in (1, -1)),
    *(
        (op, {"x": (2, 1, 5, 11)}, keys)
        for op in ("max_pool", "avg_pool")
        for keys in ({"kernel": [2, 5]}, {"kernel": [3, 2], "stride": [2, 3], "padding": [1, 1]})
    ),
    ("upsample", {"x": X}, {"scale": [3]}),
    ("pad", {"x": X}, {"axis": 1, "before": -1, "after": 2, "value": 3}),
    ("reshape", {"x": X}, {"shape": [10, -1]}),
    ("transpose", {"x": X}, {"perm": [2, 0, 1]}),
]


def draw(op, port, shape):
    # A small divisor would put a jump of `mod` between the two points of a difference.
    if op in (*POSITIVE, "pow") or (op, port) == ("mod", "b") or "variance" in port or port in ("epsilon", "sq_sum"):
        return RANDOM.uniform(2, 3, shape)
    return np.array(RANDOM.normal(size=shape) * (1 if port == "sum" else 2))


def check(build, inputs, only_first=False, constant=()):
    graph = normrun.Graph()
    results = build(graph, {name: graph.input(name, array.shape, "float64") for name, array in inputs.items()})
    results = [result for result in (results if isinstance(results, tuple) else [results]) if result][
        : 1 if only_first else None
    ]
    of = [f"out{index}" for index in range(len(results))]
    for name, result in zip(of, results, strict=True):
        graph.output(name, result, "float64")
    forward = normrun.compile(graph, "reference")
    seeds = {name: np.array(RANDOM.normal(size=array.shape)) for name, array in forward(inputs).items()}
    wrt = [name for name in inputs if name not in constant]

    def slope(name, step):
        up, down = (forward(inputs | {name: np.array(inputs[name] + sign * step)}) for sign in (1, -1))
        return sum(((up[key] - down[key]) * seed).sum() for key, seed in seeds.items()) / 2e-6

    backward = graph.grad(of, wrt, backward_only=True)
    for device in ("reference", "cpu"):
        got = normrun.compile(backward, device)(inputs | {"grad_" + name: seed for name, seed in seeds.items()})
        for name in wrt:
            steps = 1e-6 * np.eye(inputs[name].size).reshape(-1, *inputs[name].shape)
            wanted = np.reshape([slope(name, step) for step in steps], inputs[name].shape)
            np.testing.assert_allclose(got["grad_" + name], wanted, rtol=1e-6, atol=1e-6, err_msg=name, strict=True)
    return backward


@pytest.mark.parametrize(("op", "shapes", "keys"), CASES, ids=lambda value: value if isinstance(value, str) else "")
@pytest.mark.filterwarnings("ignore:.*no gradient reaches")
def test_ops(op, shapes, keys):
    inputs = {port: np.array(draw(op, port, shape)) for port, shape in shapes.items()}
    check(lambda graph, ports: getattr(graph, op)(**ports, **keys), inputs, only_first="sync" in keys)


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize(("op", "shapes", "keys"), NORMS, ids=lambda value: value if isinstance(value, str) else "")
def test_norms_use_their_backward_ops(op, shapes, keys, scale):
    inputs = {port: draw(op, port, shape) for port, shape in shapes.items()}
    inputs["scale"] *= scale
    backward = check(lambda graph, ports: getattr(graph, op)(**ports, **keys), inputs, True, ("mean", "variance"))
    assert op.removesuffix("_inference") + "_backward" in [node["op"] for node in backward.to_dict()["nodes"]]


def test_the_genstats_pipeline():
    def build(graph, ports):
        sums = graph.genstats(ports["x"])
        found = graph.bn_finalize(sums.sum, sums.sq_sum, ports["scale"], ports["bias"], count=sums.count)
        return ports["x"] * found.eq_scale + found.eq_bias

    check(build, {"x": draw("", "", X), "scale": np.array([0.0, 1, 2, -1]), "bias": draw("", "", CHANNEL)})


def indices(graph, values):
    """Computed, since a constant index may not lie outside its axis."""
    return graph.input(f"at_{len(values)}", [len(values)], "int64", value=[value + 1 for value in values]) - 1


def generator(graph):
    return [graph.input(name, [1], "int64", value=value) for name, value in (("seed", 11), ("offset", 3))]


def losses(graph, x):
    target = graph.expand(indices(graph, [4, -100, 0, 2]), [3, 4])
    return tuple(graph.cross_entropy(x, target, label_smoothing=0.2, reduction=way) for way in ("mean", "sum", "none"))


INDEXING = {
    "slice": lambda g, x, w: (g.slice(x, axis=1, start=1, stop=3), g.slice(w, axis=2, start=1, step=2)),
    "concat": lambda g, x, w: g.tanh(g.concat([w, x, w], axis=1)),
    "expand": lambda g, x, w: g.expand(w, X) * x,
    "gather": lambda g, x, w: g.gather(x * w, indices(g, [3, -1, 0, 3]), axis=1),
    "scatter": lambda g, x, w: (
        g.scatter(x, indices(g, [2, 7, 0]), w, unique=True),
        g.scatter(x, indices(g, [2, 0, 2, 0]), g.concat([w, g.slice(w, axis=0, stop=1)], axis=0)),
    ),
    "scatter_add": lambda g, x, w: g.tanh(g.scatter_add(x, indices(g, [2, -1, 2]), w)),
    "iota": lambda g, x, w: x * g.iota(shape=[4, 5], axis=0) * w,
    "rope": lambda g, x, w: tuple(
        g.rope(x, g.slice(w, axis=2, stop=2), g.slice(w, axis=2, start=3), interleaved=flag) for flag in (False, True)
    ),
    "dropout": lambda g, x, w: g.dropout(x * w, *generator(g), p=0.4).y,
    "uniform": lambda g, x, w: g.uniform(*generator(g), X).y * x * w,
    "cross_entropy": lambda g, x, w: losses(g, x * w),
    "take_along": lambda g, x, w: g.take_along(x * w, g.reshape(indices(g, [3, -1, 3]), [1, 3, 1]), axis=1),
    "argmax": lambda g, x, w: g.take_along(x, g.argmax(w)) * w,
    "argmin": lambda g, x, w: g.take_along(x, g.argmin(w)) * w,
    "dequantize": lambda g, x, w: g.dequantize(x, g.concat([w, w * w], axis=1), 2, axis=1),
}


@pytest.mark.parametrize("op", INDEXING)
def test_indexing(op):
    inputs = {"x": draw("", "", X), "w": draw("", "", (3, 1, 5))}
    check(lambda graph, ports: INDEXING[op](graph, **ports), inputs)


def test_slices_of_symbolic_axes_keep_their_symbols():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("length", 3), 2], "float32")
    used = graph.slice(graph.input("table", [6, 2], "float32"), axis=0, stop="length")
    graph.output("y", used * graph.slice(x, axis=0, stop=1), "float32")
    backward = normrun.compile(graph.grad("y", ["x", "table"], backward_only=True), "cpu")
    x, table = np.full((5, 2), 2, np.float32), np.ones((6, 2), np.float32)
    got = backward({"x": x, "table": table, "grad_y": np.ones_like(x)})
    assert got["grad_table"][:, 0].tolist() == [2, 2, 2, 2, 2, 0]
    assert got["grad_x"][:, 0].tolist() == [5, 0, 0, 0, 0]


def test_quantize_is_refused_by_name():
    graph = normrun.Graph()
    graph.output("y", graph.dequantize(*graph.quantize(graph.input("x", [4], "float32"), dtype="int8")), "float32")
    with pytest.raises(normrun.Error, match="quantize has no gradient"):
        graph.grad("y", ["x"])


def test_no_op_is_left_out():
    ops = set(re.findall(r"^\| `(\w+)`", (Path(__file__).parents[2] / "docs/ops.md").read_text(), re.MULTILINE))
    assert ops - {case[0] for case in CASES} - set(INDEXING) == {"gt", "ge", "lt", "le", "eq", "ne", "quantize"}


def test_a_scalar_needs_no_gradient_input_and_sizes_stay_free(graph):
    graph.output("loss", graph.reduce_mean(graph.tensor("x") * graph.tensor("x")), "float32")
    x = np.ones((7, 8), np.float32)
    got = normrun.compile(graph.grad("loss", "x"))(x=x, scale=x[0])
    np.testing.assert_allclose(got["grad_x"], 2 * x / 56)


def test_the_slope_of_softplus_at_zero_and_far_out():
    graph = normrun.Graph()
    graph.output("y", graph.softplus(graph.input("x", [3], "float32")), "float32")
    plan = normrun.compile(graph.grad("y", "x"), "cpu")
    got = plan(x=np.array([-1000, 0, 1000], np.float32), grad_y=np.ones(3, np.float32))
    assert got["grad_x"].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_gradient_that_holds_a_symbol_refuses_other_sizes(device):
    graph = normrun.Graph()
    x, gain = graph.input("x", [graph.symbol("length", 6)], "float32"), graph.input("gain", [], "float32")
    graph.output("loss", graph.reduce_mean(graph.reshape(x, [3, -1]) * gain, keepdims=False), "float32")
    with pytest.warns(UserWarning, match="hold only for length = 6"):
        plan = normrun.compile(graph.grad("loss", "gain"), device)
    assert plan.inputs == ["gain", "x"]
    assert plan(x=np.arange(6, dtype=np.float32), gain=np.float32(2))["grad_gain"] == 2.5
    with pytest.raises(normrun.BadInput, match="only for length = 6"):
        plan(x=np.arange(12, dtype=np.float32), gain=np.float32(2))


@pytest.mark.filterwarnings("ignore:.*the gradients hold only")
def test_a_gradient_is_never_of_another_shape_than_its_input():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("rows", 1), 2], "float32")
    shift = graph.input("shift", [graph.symbol("shifts", 1), 2], "float32")
    graph.output("loss", graph.reduce_sum(x + shift, keepdims=False), "float32")
    plan, one = normrun.compile(graph.grad("loss", "shift"), "cpu"), np.ones((1, 2), np.float32)
    three = np.ones((3, 2), np.float32)
    assert plan(x=three, shift=one)["grad_shift"].tolist() == [[3, 3]]
    with pytest.raises(normrun.BadInput, match="hold only for shifts = 1"):
        plan(x=three, shift=three)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("op", ["batchnorm", "instancenorm", "layernorm", "rmsnorm"])
@pytest.mark.parametrize("rows", ["rows", 0])
@pytest.mark.filterwarnings("ignore:.*no gradient reaches")
def test_an_empty_batch_gives_gradients_of_zero(op, rows, device):
    graph = normrun.Graph()
    graph.symbol("rows", 3)
    x, scale = graph.input("x", [rows, 4, 4], "float32"), graph.input("scale", [4], "float32")
    y, statistic, *_ = getattr(graph, op)(x, scale, epsilon=graph.input("epsilon", [], "float32"))
    graph.output("loss", graph.reduce_sum(y * y) + graph.reduce_sum(statistic), "float32")
    plan = normrun.compile(graph.grad("loss", ["x", "scale", "epsilon"]), device)
    got = plan(x=np.empty((0, 4, 4), np.float32), scale=np.ones(4, np.float32), epsilon=np.float32(0.5))
    assert got["grad_x"].shape == (0, 4, 4) and got["grad_scale"].tolist() == [0] * 4 and got["grad_epsilon"] == 0


@pytest.mark.parametrize("op", ["groupnorm", "instancenorm", "batchnorm", "layernorm"])
def test_norms_of_the_highest_rank(op):
    keys = {"groups": 2} if op == "groupnorm" else {}
    inputs = {"x": draw(op, "x", (1, 4, 1, 2, 1, 1, 2, 3)), "epsilon": np.array(0.3)}
    check(lambda graph, ports: getattr(graph, op)(**ports, **keys), inputs)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("op", ["batchnorm_backward", "layernorm_backward"])
def test_a_backward_op_over_an_empty_batch_has_a_gradient_of_zero(op, device):
    graph = normrun.Graph()
    rows = graph.symbol("rows", 3)
    x, dy = (graph.input(name, [rows, 4], "float32") for name in ("x", "dy"))
    dx = getattr(graph, op)(dy, x, graph.input("scale", [4], "float32")).dx
    graph.output("loss", graph.reduce_sum(dx * dx), "float32")
    empty = np.empty((0, 4), np.float32)
    got = normrun.compile(graph.grad("loss", "scale"), device)(x=empty, dy=empty, scale=np.ones(4, np.float32))
    assert got["grad_scale"].tolist() == [0] * 4


def test_the_gradient_of_a_flattened_batch_serves_every_size():
    graph = normrun.Graph()
    x = graph.input("x", [graph.symbol("batch", 2), 3, 4], "float32")
    graph.output("y", graph.reshape(x, [-1, 4]) * 2, "float32")
    plan = normrun.compile(graph.grad("y", "x", backward_only=True), "cpu")
    dy = draw("", "", (15, 4)).astype(np.float32)
    given = {"x": np.ones((5, 3, 4), np.float32), "grad_y": dy}
    np.testing.assert_array_equal(plan(given)["grad_x"], 2 * dy.reshape(5, 3, 4))
    with pytest.raises(normrun.BadInput, match=r"batch\*3"):
        plan(given | {"grad_y": dy[:14]})


def test_an_infinite_gradient_of_a_lookup_stays_in_its_row():
    graph = normrun.Graph()
    table = graph.input("table", [graph.symbol("rows", 1), 2], "float32")
    graph.output("y", graph.gather(table, graph.input("ids", [3], "int64")), "float32")
    plan = normrun.compile(graph.grad("y", "table"), "cpu")
    dy = np.float32([[1, 2], [np.inf, 3], [4, 5]])
    got = plan(table=np.ones((4, 2), np.float32), ids=np.array([3, 1, 3]), grad_y=dy)
    assert got["grad_table"].tolist() == [[0, 0], [np.inf, 3], [0, 0], [5, 7]]


@pytest.mark.parametrize("most", [0.5, 1e3])
def test_clipping_takes_the_norm_of_all_gradients(most):
    graph = normrun.Graph()
    a, b = graph.input("a", [2], "float64"), graph.input("b", [], "float64")
    graph.output("loss", graph.reduce_sum(a * a) * 0.5 + b * 12, "float64")
    got = normrun.compile(graph.grad("loss", ["a", "b"], clip_norm=most))(a=np.array([3.0, 4]), b=np.array(1.0))
    factor = min(most / (13 + 1e-6), 1)
    np.testing.assert_allclose([*got["grad_a"], got["grad_b"]], np.array([3, 4, 12]) * factor)
