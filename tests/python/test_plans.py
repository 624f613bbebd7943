import inspect
import json
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import normrun
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(12, 16)).astype(np.float32)
SCALE = np.linspace(1, 2, 8, dtype=np.float32)


def assert_layernorm(y, x):
    wanted = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-3) * SCALE
    np.testing.assert_allclose(y, wanted, atol=1e-5)


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.array = np.from_dlpack(array)

    def __dlpack__(self, **keys):
        return self.array.__dlpack__(**keys)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return type("Library", (), {"from_dlpack": Foreign})


def test_compile_takes_graphs_dicts_and_files(graph, tmp_path):
    graph.save(tmp_path / "g.json")
    normrun.compile(graph, dims={"rows": (1, 20)}).save(tmp_path / "g.plan")
    x = X[:, :8].copy()
    for source in (graph, graph.to_dict(), tmp_path / "g.json", str(tmp_path / "g.plan")):
        outputs = normrun.compile(source)(x=x, scale=SCALE)
        assert outputs.keys() == {"y", "mean"} and outputs["mean"].shape == (12, 1)
        assert_layernorm(outputs["y"], x)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_any_strides_and_sizes(graph, device):
    plan = normrun.compile(graph, device)
    for x in (
        X[:, :8],
        X[:5, ::2],
        X[:8].T,
        X[::-1, 8:],
        np.frombuffer(b"!" + X.tobytes(), np.float32, offset=1).reshape(-1, 8),
        X[:0, :8],
        np.broadcast_to(X[0, :8], (3, 8)),
        X[:, :8].astype(">f4"),
    ):
        y = plan({"x": x}, scale=SCALE)["y"]
        assert_layernorm(y, x)
        assert y.flags.c_contiguous and y.flags.writeable


def test_other_libraries_get_their_own_kind_back(graph):
    y = normrun.compile(graph)(x=Foreign(X[:, :8]), scale=SCALE)["y"]
    assert isinstance(y, Foreign)
    assert_layernorm(y.array, X[:, :8])


def test_updates_are_written_in_place_with_no_copy():
    graph = normrun.Graph()
    total = graph.input("total", [3], ml_dtypes.bfloat16)
    graph.output("next", total + graph.input("step", [], np.float32, host=True), "bfloat16", updates=total)
    plan, memory = normrun.compile(graph), np.zeros(6, ml_dtypes.bfloat16)
    view = memory[::2]
    for step in (1, 0.5, np.float32(2)):
        assert plan(total=view, step=step)["next"] is view
    assert memory.tolist() == [3.5, 0] * 3
    view.flags.writeable = False
    with pytest.raises(normrun.BadInput, match='"total".*writable'):
        plan(total=view, step=1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X, "scale": SCALE}, r'"x".*\[12, 16\].*\[rows, 8\]'),
        ({"x": X[0, :8], "scale": SCALE}, r'"x".*\[8\]'),
        ({"x": X[:, :8], "scale": SCALE.astype(np.float64)}, '"scale".*float64.*float32'),
        ({"x": X[:, :8]}, '"scale".*not given'),
        ({"x": X[:, :8], "scale": SCALE, "bias": SCALE}, 'unknown input "bias"'),
        ({"x": [1.0], "scale": SCALE}, '"x".*list'),
        ({"x": X[:1, :8], "scale": SCALE}, r'"x".*rows 1.*2\.\.20'),
    ],
)
def test_errors_name_the_tensor(graph, inputs, message):
    with pytest.raises(normrun.BadInput, match=message):
        normrun.compile(graph, dims={"rows": (2, 20)})(**inputs)


def test_errors_of_the_library_keep_their_kind(graph):
    with pytest.raises(ValueError, match="missing.json"):
        normrun.compile("missing.json")
    with pytest.raises(normrun.ResourceError, match="cuda:99"):
        normrun.compile(graph, "cuda:99")
    with pytest.raises(normrun.BadInput, match="another graph"):
        normrun.Graph().relu(graph.tensor("x"))


def test_a_numpy_scalar_is_an_array_of_rank_0():
    graph = normrun.Graph()
    graph.output("y", -graph.input("x", [], "float32"), "float32")
    assert normrun.compile(graph)(x=np.float32(2))["y"] == -2


def test_threads_share_a_plan(graph):
    plan = normrun.compile(graph)
    xs = [np.tile(X[:, :8], (500, 1)) * factor for factor in range(1, 33)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(xs, pool.map(lambda x: plan(x=x, scale=SCALE), xs), strict=True):
            assert_layernorm(outputs["y"], x)


def test_there_is_a_method_for_every_op_with_its_ports_in_order():
    rows = re.findall(r"^\| `(\w+)`[^|]*\| ([^|]*)\|", (ROOT / "docs/ops.md").read_text(), re.MULTILINE)
    assert len(rows) > 50
    for op, ports in rows:
        names = [re.match(r"\w+", port).group() for port in ports.strip().split(", ") if port]
        graph = normrun.Graph()
        method = getattr(graph, op)
        assert list(inspect.signature(method).parameters)[: len(names)] == names, op
        extra = {"groups": 1, "shape": [1], "perm": [0], "axis": 0, "dtype": "int8", "p": 0.5}
        extra |= {"kernel": [1]} | ({"scale": [1]} if op == "upsample" else {})
        tensors = [graph.tensor(name) for name in names]
        method(
            *([tensors] if "(an array)" in ports else tensors),
            **{key: extra[key] for key in extra if key in inspect.signature(method).parameters},
        )
        (node,) = json.loads(json.dumps(graph.to_dict()))["nodes"]
        assert (node["op"], node["inputs"]) == (op, names)


def test_the_readme_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL).group(1), {})
    assert capsys.readouterr().out == "(32, 768) float32\n"


@pytest.mark.parametrize("op", ["layernorm", "rmsnorm", "batchnorm", "instancenorm"])
def test_an_epsilon_in_the_place_of_the_bias_is_a_warning(op):
    graph = normrun.Graph()
    norm, x = getattr(graph, op), graph.input("x", [2, 2, 2], "float32")
    for epsilon in 1e-6, np.float32(1e-6):
        with pytest.warns(UserWarning, match="taken as the bias; write epsilon=") as caught:
            norm(x, None, epsilon)
        assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        norm(x, None, 0.5), norm(x, None, 1e-6, 1e-5), norm(x, epsilon=1e-6)


def test_many_outputs_keep_their_names_and_readers():
    graph = normrun.Graph()
    chain = [graph.input("x", [1], "float32")]
    for _ in range(1000):
        chain.append(chain[-1] + 1)
    for index in range(1000, -1, -1):
        graph.output(f"y{index}", chain[index], "float32")
    got = normrun.compile(graph, "reference")(x=np.zeros(1, np.float32))
    assert {name: array.item() for name, array in got.items()} == {f"y{index}": index for index in range(1001)}


def test_a_tuned_plan_and_its_pickle_give_the_results(graph):
    inputs = {"x": np.arange(32, dtype=np.float32).reshape(4, 8), "scale": np.ones(8, np.float32)}
    plan = normrun.compile(graph, "cpu", tune=True)
    for tuned in plan, pickle.loads(pickle.dumps(plan)):
        np.testing.assert_array_equal(tuned(inputs)["y"], normrun.compile(graph, "cpu")(inputs)["y"])


def test_a_gpu_plan_is_tuned_once(graph, tmp_path, caplog):
    if normrun.compile(graph).device == "cpu":
        pytest.skip("there is no GPU")
    with caplog.at_level("INFO", "normrun"):
        for _ in range(2):
            normrun.compile(graph, "cuda", tune=True, cache_dir=tmp_path / "cache")
    assert sum(message.startswith("tuning ") for message in caplog.messages) == 1


def test_a_built_graph_calls_another():
    layer = normrun.Graph.from_dict(
        {
            "version": 1,
            "defines": {"shift": 1},
            "inputs": {name: {"shape": [2], "dtype": "float32"} for name in ("x", "weight")},
            "nodes": [
                {"op": "mul", "inputs": ["x", "weight"], "outputs": ["scaled"]},
                {"op": "add", "inputs": ["scaled", "{shift}"], "outputs": ["y"]},
            ],
            "outputs": {"y": {"dtype": "float32"}},
        }
    )
    graph = normrun.Graph()
    results = graph.call(layer, {"x": graph.input("x", [2], "float32")}, repeat=2, prefix="{i}.", carry={"x": "y"})
    graph.output("y", results["y"], "float32")
    graph.define("shift", 10)
    assert graph.hash() == graph.expanded().hash() and "graphs" not in graph.expanded().to_dict()
    inputs = {name: np.float32([1, 2]) for name in ("x", "0.weight", "1.weight")}
    assert normrun.compile(graph, "cpu")(inputs)["y"].tolist() == [21, 38]


def test_a_pickled_plan_holds_the_files_that_it_calls(tmp_path):
    layer = normrun.Graph()
    layer.output("y", -layer.input("x", [1], "float32"), "float32")
    layer.save(tmp_path / "layer.json")
    call = {"op": "call", "graph": "layer", "outputs": {"y": "y"}}
    model = {"version": 1, "graphs": {"layer": "layer.json"}, "nodes": [call], "outputs": {"y": {"dtype": "float32"}}}
    (tmp_path / "model.json").write_text(json.dumps(model))
    stored = pickle.dumps(normrun.compile(tmp_path / "model.json", "cpu"))
    (tmp_path / "layer.json").unlink()
    assert pickle.loads(stored)(x=np.float32([2]))["y"] == -2
