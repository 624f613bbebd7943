"""Graphs that call graphs, and defines."""

import json

import numpy as np
import pytest
from conftest import graph_of, node
from safetensors.numpy import load_file, save_file


def call(inputs=None, outputs=None, graph="layer", **keys):
    return {"op": "call", "graph": graph, "inputs": inputs or {"x": "x"}, "outputs": outputs or {"y": "y"}, **keys}


@pytest.fixture
def layer():
    """y = x * weight, and `total` adds up y."""
    nodes = [node("mul", ["x", "weight"], "y"), node("add", ["total", "y"], "next_total")]
    inputs = {name: (["n"], "float32") for name in ("x", "weight", "total")}
    graph = graph_of(inputs, nodes, {"y": "float32", "next_total": "float32"}, symbols={"n": 7})
    graph["inputs"]["total"]["init"] = {"constant": 0}
    graph["outputs"]["next_total"]["updates"] = "total"
    return graph


def stack(layer, *nodes, **keys):
    nodes = list(nodes) or [call(repeat=3, prefix="layers.{i}.", carry={"x": "y"})]
    return graph_of(
        {"x": (["n"], "float32")}, nodes, {"y": "float32"}, symbols={"n": 2}, graphs={"layer": layer}, **keys
    )


def outputs_of(normrun, graph, *words):
    normrun(
        "run", normrun.write("g.json", graph) if isinstance(graph, dict) else graph, "--output=out.safetensors", *words
    )
    return {name: tensor.tolist() for name, tensor in load_file(normrun.folder / "out.safetensors").items()}


WEIGHTS = [f"--set=layers.{i}.weight={i + 2}" for i in range(3)]


def test_each_round_has_its_own_weights_and_state(normrun, layer):
    assert outputs_of(normrun, stack(layer), "--set=x=1,10", *WEIGHTS, "--steps=2") == {
        "y": [24, 240],
        "layers.0.next_total": [4, 40],
        "layers.1.next_total": [12, 120],
        "layers.2.next_total": [48, 480],
    }


def test_rounds_without_a_prefix_of_their_own_share_weights_but_no_state(normrun, layer):
    shared = call(repeat=3, carry={"x": "y"})
    assert "prefix" in normrun.refusal("check", normrun.write("g.json", stack(layer, shared)))
    shared["inputs"]["total"] = 0
    assert outputs_of(normrun, stack(layer, shared), "--set=x=1", "--set=weight=2,3") == {"y": [8, 27]}


def test_a_port_rounds_and_checks_what_it_is_given(normrun, layer):
    layer["inputs"]["x"]["dtype"] = "bfloat16"
    assert outputs_of(normrun, stack(layer, call()), "--set=x=257", "--set=weight=1")["y"] == [256, 256]
    graph = stack(layer)
    graph["inputs"]["x"]["shape"] = [3]
    message = normrun.refusal("check", normrun.write("g.json", graph))
    assert 'node #0 (call), round 0, graph "layer", "inputs", "x"' in message and "[3]" in message


def test_files_are_found_beside_the_file_that_names_them(normrun, layer, tmp_path):
    (tmp_path / "parts").mkdir()
    text = json.dumps(layer, indent=1).replace("\n", " // note\r\n")
    (tmp_path / "parts/layer.json").write_text(text, encoding="utf-16")
    normrun.write("parts/stack.json", stack("layer.json"))
    outer = normrun.write("outer.json", stack("parts/stack.json", call(prefix="model.")))
    inline = normrun.write("inline.json", stack(stack(layer), call(prefix="model.")))
    assert normrun.json("check", outer)["hash"] == normrun.json("check", inline)["hash"]

    assert "not overwritten" in normrun.refusal("import", outer, "--output=parts/layer.json")
    normrun("compile", outer, "--device=cpu", "--output=outer.plan")
    normrun("import", outer, "--output=whole.json")
    (tmp_path / "parts/layer.json").unlink()
    assert "there is no file parts/layer.json" in normrun.refusal("check", outer)
    for file in "outer.plan", "whole.json":
        weights = [word.replace("layers", "model.layers") for word in WEIGHTS]
        assert outputs_of(normrun, file, "--set=x=1", *weights)["y"] == [24, 24]


def test_the_hash_ignores_the_order_and_the_names_of_calls(normrun, layer):
    nodes = [call(outputs={"y": "h"}, prefix="a."), call({"x": "h"}, prefix="b.")]
    other = [nodes[1] | {"name": "second"}, nodes[0]]
    assert (
        len({normrun.json("check", normrun.write("g.json", stack(layer, *one)))["hash"] for one in (nodes, other)}) == 1
    )


def test_an_error_names_the_file_the_call_and_the_round(normrun, layer):
    layer["nodes"][0] = node("concat", ["x", "x"], "y", axis=0)
    layer["outputs"] = {"y": {"dtype": "float32"}}
    del layer["nodes"][1]
    normrun.write("layer.json", layer)
    graph = stack("layer.json", call(repeat=2, carry={"x": "y"}, name="stack"))
    assert 'node "stack" (call), round 1, layer.json' in normrun.refusal("check", normrun.write("g.json", graph))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"graph": "layre"}, 'did you mean "layer"'),
        ({"inputs": {"z": "x"}}, 'unknown input "z"'),
        ({"inputs": ["x"]}, "expected an object"),
        ({"inputs": {"x": True}}, "expected a number"),
        ({"outputs": {"z": "y"}}, 'unknown output "z"'),
        ({"carry": {"x": "z"}}, 'unknown output "z"'),
        ({"repeat": 0}, "1 or more"),
        ({"repeat": 2**62}, "100,000 nodes"),
        ({"repeat": 9000, "prefix": "{i}" + "p" * 9000}, "64 MiB"),
        ({"axis": 0}, 'unknown key "axis"'),
    ],
)
def test_a_bad_call_is_refused(normrun, layer, keys, words):
    message = normrun.refusal("check", normrun.write("g.json", stack(layer, call() | keys)))
    assert "node #0 (call)" in message and words in message


def test_cycles_and_endless_files_are_refused(normrun, layer):
    normrun.write("a.json", stack("b.json"))
    normrun.write("b.json", stack("./a.json"))
    assert "calls itself" in normrun.refusal("check", "a.json")
    for level in range(12):
        normrun.write(
            f"{level}.json", layer | {"graphs": dict.fromkeys("abc", f"{level + 1}.json") if level < 11 else {}}
        )
    assert "more than 1000" in normrun.refusal("check", "0.json")


def test_defines_reach_called_graphs(normrun, layer):
    layer["defines"] = {"dtype": "float32", "factor": 2}
    layer["nodes"][0]["inputs"][1] = "{factor}"
    layer["outputs"]["y"]["dtype"] = "{dtype}"
    repeated = call(repeat="{layers}", prefix="{root}{i}.", carry={"x": "y"})
    graph = stack(layer, repeated, defines={"layers": 2, "root": "net.", "factor": 3})
    assert outputs_of(normrun, graph, "--set=x=1") == {
        "y": [9, 9],
        "net.0.next_total": [3, 3],
        "net.1.next_total": [9, 9],
    }
    changed = "--define=layers=1", "--define=factor=257", "--define=dtype=bf16"
    assert outputs_of(normrun, graph, "--set=x=1", *changed)["y"] == [256, 256]
    assert 'did you mean "layers"' in normrun.refusal("check", "g.json", "--define=layer=1")
    assert "expected a number" in normrun.refusal("check", "g.json", "--define=layers=many")
    graph["defines"]["facter"] = 5
    assert "no graph uses" in normrun.refusal("check", normrun.write("g.json", graph))


def test_weights_that_no_round_takes_get_a_warning(normrun, layer, tmp_path):
    weights = {f"layers.{i}.weight": np.ones(2, np.float32) for i in range(4)}
    save_file(weights, tmp_path / "weights.safetensors")
    run = "run", normrun.write("g.json", stack(layer)), "--input=weights.safetensors", "--set=x=1"
    assert 'unused: "layers.3.weight"' in normrun(*run).stderr
    del weights["layers.1.weight"]
    save_file(weights, tmp_path / "weights.safetensors")
    assert 'gives "layers.1.weight"' in normrun.refusal(*run)


def test_gradients_pass_through_calls(normrun, layer):
    graph = normrun.write("stack.json", stack(layer))
    normrun("grad", graph, "--of=y", "--wrt=*s.*.w*t,layers.0.weight", "--output=grad.json")
    got = outputs_of(normrun, "grad.json", "--set=x=1", "--set=grad_y=1", *WEIGHTS)
    assert {name: values[0] for name, values in got.items() if "grad" in name} == {
        f"grad_layers.{i}.weight": 24 / (i + 2) for i in range(3)
    }
    assert "matches no input" in normrun.refusal("grad", graph, "--of=y", "--wrt=net.*", "--output=grad.json")
