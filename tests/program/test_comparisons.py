"""A comparison passes right results, and only those."""

import ml_dtypes
import numpy as np
import pytest
from conftest import graph_of, node

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(64, 64)).astype(np.float32)


@pytest.fixture
def compare(normrun, tmp_path):
    def run(graph, inputs, expected, *words, status):
        np.savez(tmp_path / "in.npz", **inputs)
        np.savez(tmp_path / "want.npz", **expected)
        command = "run", normrun.write("g.json", graph), "--device=cpu", "--input=in.npz", "--expect=want.npz"
        return normrun.json(*command, *words, status=status)

    return run


def copy_of(x):
    return graph_of({"x": (x.shape, x.dtype.name)}, [node("identity", ["x"], "y")], {"y": x.dtype.name})


def to_bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float64)


HUGE = {
    "fill of -100": np.full(X.shape, -100),
    "fill of -1e9": np.full(X.shape, -1e9),
    "lowest float": np.full(X.shape, np.finfo("float32").min),
    "added mask": X - 1e4,
    "scattered": 1e9 * (2 + np.tanh(X)),
    "two fills": np.where(X > 0, -1e4, -1e30),
}


@pytest.mark.parametrize("huge", HUGE)
@pytest.mark.parametrize("kept", [3, 64, 2048, 4095])
def test_huge_elements_do_not_excuse_the_others(compare, huge, kept):
    x = np.where(np.arange(X.size).reshape(X.shape) < kept, X, HUGE[huge]).astype(np.float32)
    compare(copy_of(x), {"x": x}, {"y": x * np.float32(1 - 1e-5)}, status=0)
    wrong = x.copy()
    wrong.flat[np.abs(x.flat[:kept]).argmax()] += 1e-3
    compare(copy_of(x), {"x": x}, {"y": wrong}, status=1)


@pytest.mark.parametrize("huge", [[-1e9] * 4000, [1e9, 3e9], 3.0 ** np.arange(40)], ids=["mask", "pair", "ladder"])
@pytest.mark.parametrize("rest", [0 * X, X], ids=["zeros", "numbers"])
def test_outliers_do_not_excuse_the_others(compare, huge, rest):
    x = rest.copy()
    x.flat[-len(huge) :] = huge
    wrong = x.copy()
    wrong[0, 0] += 1e-2
    compare(copy_of(x), {"x": wrong}, {"y": x}, status=1)


def test_sums_that_cancel_may_err_as_their_peers_do(compare):
    a, b = 1e3 * X, 1e3 * X.T[::-1]
    graph = graph_of({"a": a.shape, "b": b.shape}, [node("matmul", ["a", "b"], "y")], {"y": "float32"})
    compare(graph, {"a": a, "b": b}, {"y": a.astype(np.float64) @ b}, status=0)


@pytest.mark.parametrize("words", [[], ["--rtol=1e-3", "--atol=1e-3"]])
@pytest.mark.parametrize("saved", [np.int64, np.uint64, np.float64])
def test_integers_are_compared_exactly(compare, words, saved):
    want = np.array([2**60, 5], saved)
    for first, status in (2**60, 0), (2**60 + 1, 1):
        x = np.array([first, 5])
        report = compare(copy_of(x), {"x": x}, {"y": want}, *words, status=status)
    assert str(2**60 + 1) in report["comparisons"][0]["failure"]


def test_every_expected_tensor_and_every_output_is_compared(compare):
    nodes = [node("neg", ["x"], "y"), node("layernorm", ["x"], "size")]
    graph = graph_of({"x": X.shape}, nodes, {"y": "float32", "size": "float32"})
    failures = [one["failure"] for one in compare(graph, {"x": X}, {"y": -X, "Size": X}, status=1)["comparisons"]]
    assert failures == ["", 'no output has this name; did you mean "size"?', ""]
    for words, status in ([], 0), (["--rtol=0", "--atol=0"], 1):
        comparisons = compare(graph, {"x": X}, {"y": -X}, *words, status=status)["comparisons"]
        assert [(one["output"], one["against"]) for one in comparisons] == [
            ("y", "want.npz"),
            ("size", "the reference"),
        ]


def test_comparing_nothing_fails(normrun, compare):
    nan = np.full(4, np.nan, np.float32)
    assert "NaN" in compare(copy_of(nan), {"x": nan}, {"y": nan}, status=1)["failures"][0]
    assert "NaN" in normrun("run", "g.json", "--device=cpu", "--input=in.npz", "--verify", status=1).stdout
    assert "nothing was compared" in normrun("run", "g.json", "--device=reference", "--verify", status=1).stdout


def rounded_sum(rows):
    nodes = [node("mul", ["x", 1 / 0.9], "p"), node("add", ["p", "skip"], "h"), node("layernorm", ["h"], "y")]
    inputs = dict.fromkeys(("x", "skip"), ([rows, 512], "bfloat16"))
    return graph_of(inputs, nodes, {"y": "float32"}, intermediates={"h": {"dtype": "bfloat16"}})


def test_an_intermediate_may_round_either_way_at_a_boundary_alone(compare):
    x, skip = (to_bfloat16(RANDOM.normal(size=(256, 512))) for _ in range(2))
    h = x * (1 / 0.9) + skip

    def judge(h, *words, status):
        y = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
        return compare(rounded_sum(256), {"x": x, "skip": skip}, {"y": y}, *words, status=status)

    assert all(one["excused"] > 0 for one in judge(to_bfloat16(h * (1 + 1e-7)), "--verify", status=0)["comparisons"])
    judge(h, status=1)
    judge(to_bfloat16(h * (1 + 1e-4)), status=1)
    one_step_off = to_bfloat16(h)
    one_step_off.flat[np.flatnonzero((np.abs(h - one_step_off) < 1e-3) & (h > 1) & (h < 1.9))[0]] += 2**-7
    judge(one_step_off, status=1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_roundings_between_layers_pass_verification(normrun, dtype):
    nodes = [node("layernorm", ["x"], "a"), node("matmul", ["a", "w"], "b"), node("rmsnorm", ["b"], "c")]
    nodes.append(node("sub", ["c", "a"], "y"))
    declared = {"a": {"dtype": "bfloat16"}, "b": {"dtype": dtype}, "c": {"dtype": dtype}}
    graph = graph_of({"x": [2048, 64], "w": ([64, 64], "bfloat16")}, nodes, {"y": "float32"}, intermediates=declared)
    assert normrun.json("run", normrun.write("g.json", graph), "--device=cpu", "--verify")["passed"]


def quantized(nodes, shape, dtype, scale_dtype):
    nodes = [*nodes, node("quantize", ["h"], ["q", "scale"], dtype=dtype, block=32, scale_dtype=scale_dtype)]
    return graph_of({"x": (shape, "bfloat16")}, nodes, {"q": dtype, "scale": scale_dtype})


@pytest.mark.parametrize("dtypes", [("int8", "float32"), ("float4_e2m1fn", "float8_e4m3fn")])
def test_quantized_values_and_scales_pass_verification(normrun, dtypes):
    """Quotients of bfloat16 values often lie on ties, and the inexact factor moves them by a last bit."""
    graph = quantized([node("mul", ["x", 0.7], "h")], [512, 512], *dtypes)
    report = normrun.json("run", normrun.write("g.json", graph), "--device=cpu", "--verify")
    assert sum(comparison["excused"] for comparison in report["comparisons"]) > 0


def test_a_scale_at_a_boundary_may_fall_either_way_with_its_values(compare):
    """0.7 * 640 is the largest float8, but for the last bit of 0.7. 0.7 * 600 is well below it."""
    graph = quantized([node("mul", ["x", 0.7], "h")], [1, 32], "float8_e4m3fn", "float8_e8m0fnu")
    for top, scale, status in (640, 1, 0), (640, 2, 0), (640, 4, 1), (600, 1, 0), (600, 2, 1):
        x = np.append(np.arange(31.0), top)[None]
        q = (0.7 * x / scale).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        compare(graph, {"x": x}, {"q": q, "scale": np.full((1, 1), scale, np.float32)}, status=status)


def test_a_wrong_rule_of_rounding_fails(compare):
    graph = quantized([node("identity", ["x"], "h")], [1, 32], "int8", "float32")
    x = np.append(np.arange(31) + 0.5, 127)[None]
    for rounded, status in (np.rint(x), 0), (np.floor(x + 0.5), 1), (np.trunc(x), 1):
        compare(graph, {"x": x}, {"q": rounded, "scale": np.ones((1, 1))}, status=status)


def test_a_block_of_small_values_has_the_error_of_their_larger_neighbours(compare):
    """Subtracting the mean leaves some blocks tiny, with an error that their scales then magnify."""
    nodes = [node("moments", ["x"], ["mean"]), node("sub", ["x", "mean"], "h")]
    nodes.append(node("quantize", ["h"], ["q"], dtype="int8", block=2))
    x = np.random.default_rng(0).normal(size=(1 << 17, 2)).astype(np.float32)
    for error, status in (1e-6, 0), (1e-4, 1):
        h = x - x.astype(np.float64).mean() + error
        q = np.rint(127 * h / np.abs(h).max(1, keepdims=True))
        compare(graph_of({"x": list(x.shape)}, nodes, {"q": "int8"}), {"x": x}, {"q": q}, status=status)
