import json

import jsonschema
import numpy as np
import pytest
from conftest import ROOT
from safetensors.numpy import load_file, save_file

X = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
H = np.maximum(X, 0).astype(np.float64)
Y = (2 * H / np.sqrt((H * H).mean(-1, keepdims=True) + 1e-5)).astype(np.float32)


@pytest.mark.parametrize("saved", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64)])
def test_npy_in_any_order_and_width(normrun, graph, tmp_path, saved):
    np.save(tmp_path / "data.npy", saved)
    done = normrun("run", normrun.write("g.json", graph), "--input", "x=data.npy", "--output", "y.npy")
    assert "precision" not in done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), Y, rtol=1e-5)


def test_safetensors_by_name_or_key(normrun, graph, tmp_path):
    save_file({"x": X, "other": np.zeros(2, np.int8)}, tmp_path / "a.safetensors", metadata={"k": "v"})
    save_file({"h.0:w": X, "b": X + 1}, tmp_path / "b.safetensors")
    for spec in ["a.safetensors", "x=b.safetensors:h.0:w"]:
        normrun("run", normrun.write("g.json", graph), f"--input={spec}", "--output", "y.safetensors")
        np.testing.assert_allclose(load_file(tmp_path / "y.safetensors")["y"], Y, rtol=1e-5)


def test_lost_precision_is_a_warning(normrun, graph, tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.float64) / 3)
    assert "loses precision" in normrun("run", normrun.write("g.json", graph), "--input", "x.npy").stderr


def test_bad_inputs_are_refused_and_leave_the_output(normrun, graph, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "turned.npy", X.T)
    np.save(tmp_path / "complex.npy", X.astype(np.complex64))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    save_file({"scale": X[0]}, tmp_path / "scale.safetensors")
    (tmp_path / "y.npy").write_text("old")
    for words, cause in [
        (["--input", "x=turned.npy"], "[8, 5]"),
        (["--input", "x=complex.npy"], "<c8"),
        (["--input", "x=cut.npy"], "cut short"),
        (["--input", "x=g.json"], "neither a tensor file"),
        (["--input", "x=y.npy"], "not a .safetensors"),
        (["--input", "x=absent.npy"], "absent.npy"),
        (["--input", "scael=x.npy"], 'did you mean "scale"'),
        (["--input", "scale.safetensors"], "no --input gives it"),
        (["--input", "x.npy", "--dim", "rows=4"], "--dim says 4"),
        (["--dim", "row=4"], 'did you mean "rows"'),
        (["--dim", "rows"], "NAME=SIZE"),
        (["--dim", "rows=100000000000"], "is free"),
        (["--device", "gpu"], "unknown device"),
        (["--steps", "0"], "--steps"),
    ]:
        assert cause in normrun.refusal("run", normrun.write("g.json", graph), "--output", "y.npy", *words)
    assert (tmp_path / "y.npy").read_text() == "old"
    assert not list(tmp_path.glob(".normrun-*"))


@pytest.mark.parametrize(("name", "size", "is_warned"), [("Scales", 2, True), ("gamma", 8, True), ("labels", 2, False)])
def test_an_input_is_not_drawn_in_silence_beside_its_misnamed_tensor(normrun, graph, tmp_path, name, size, is_warned):
    np.savez(tmp_path / "in.npz", x=X, **{name: np.ones(size)})
    said = normrun("run", normrun.write("g.json", graph), "--input=in.npz").stderr
    assert ('"scale" is drawn' in said and name in said) == is_warned


def test_a_missing_gpu_is_no_fallback(normrun, graph):
    assert "cuda:99" in normrun("run", normrun.write("g.json", graph), "--device", "cuda:99", status=3).stderr


def test_expect_names_the_worst_element(normrun, graph, tmp_path):
    np.save(tmp_path / "x.npy", X)
    run = ["run", normrun.write("g.json", graph), "--input", "x.npy", "--expect", "y.npy"]
    np.save(tmp_path / "y.npy", Y)
    assert normrun.json(*run, "--verify")["passed"]
    for planted in [Y[3, 2] + 1e-3, np.nan]:
        wrong = Y.copy()
        wrong[3, 2] = planted
        np.save(tmp_path / "y.npy", wrong)
        assert "at [3, 2]" in normrun(*run, status=1).stdout


def test_draws_follow_the_seed(normrun, graph):
    name = normrun.write("g.json", graph)
    first, again, other = (normrun.json("run", name, "--seed", seed)["outputs"] for seed in (1, 1, 2))
    assert first == again != other


def test_steps_carry_updates(normrun):
    example = ROOT / "graphs/examples/sgd_step.json"
    first, later = (normrun.json("run", example, "--steps", steps)["outputs"]["loss"]["mean"] for steps in (1, 30))
    assert 0.9 < later < 1.1 < 2 < first


def test_check_and_bench(normrun, graph):
    name = normrun.write("g.json", graph)
    assert normrun.json("check", name, "--dim", "rows=7")["tensors"]["h"]["shape"] == [7, 8]
    figures = normrun.json("bench", name)
    assert figures["bytes"] == (24 + 8 + 24) * 4
    assert {"median_us", "copy_us"} <= figures.keys()


def test_the_examples_fit_the_schema_and_run(normrun):
    schema = json.loads((ROOT / "graphs/schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    for file in (ROOT / "graphs/examples").rglob("*.json"):
        document = json.loads(file.read_text())
        validator.validate(document)
        assert all(output["nans"] == 0 for output in normrun.json("run", file)["outputs"].values())
        document["nodes"][0]["no_attribute"] = 1
        assert not validator.is_valid(document)


def test_a_range_needs_the_memory_of_the_run_alone(normrun, graph, tmp_path):
    """At the top of the range, x alone would take 2 TiB, and so would h between its two kernels."""
    np.save(tmp_path / "x.npy", X)
    run = ["run", normrun.write("g.json", graph), "--device=cpu", "--input=x.npy", f"--dim=rows=1..{2**36}"]
    for words in [], ["--no-fuse"], ["--verify", "--paranoid", "--check-finite"]:
        normrun(*run, *words, "--output=y.npy")
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), Y, rtol=1e-5)


def test_verifying_an_empty_tensor_with_many_rows(normrun, graph):
    graph["inputs"]["x"]["shape"], graph["inputs"]["scale"]["shape"] = [2**39, 0], [0]
    assert normrun.json("run", normrun.write("g.json", graph), "--verify")["outputs"]["y"]["shape"] == [2**39, 0]


def test_an_epsilon_in_the_place_of_the_bias_is_a_warning(normrun, graph):
    for ports, is_warned in ([1e-6], True), ([None, 1e-6], False), ([1e-6, 1e-6], False), ([1], False):
        graph["nodes"][1]["inputs"][2:] = ports
        assert ("taken as the bias" in normrun("check", normrun.write("g.json", graph)).stderr) == is_warned


def test_control_characters_are_escaped(normrun, graph):
    renamed = json.loads(json.dumps(graph).replace('"h"', json.dumps("\x1b[2J\x9b2J\x7f")))
    text = normrun("check", normrun.write("g.json", renamed)).stdout
    assert "2J" in text and text.replace("\n", "").isprintable()
